"""Arguments and output that all commands share. Nothing here imports PyTorch."""
