"""The native kernels, wrapped for autograd."""
