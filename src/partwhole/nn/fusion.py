"""A sequence of layers that runs its batch normalisations on a fused kernel while it trains."""

from collections.abc import Sequence

from torch import Tensor, nn

from partwhole.ops import normalization
from partwhole.ops.convolution import Pair


class FusedSequential(nn.Sequential):
    """`nn.Sequential`, in which an optional `MaxPool2d`, a `BatchNorm2d` and a `ReLU` in a row are one native call."""

    def forward(self, features: Tensor) -> Tensor:
        layers = list(self)
        while layers:
            pool = pooling_window(layers[0])
            count = 3 if pool else 2
            if (fused := _fused(features, layers[:count], pool or (1, 1))) is None:
                features, layers = layers[0](features), layers[1:]
            else:
                features, layers = fused, layers[count:]
        return features


def pooling_window(layer: nn.Module) -> Pair | None:
    """The window of a max pooling that covers every pixel once, or None for any other layer."""
    if type(layer) is not nn.MaxPool2d or not isinstance(window := layer.kernel_size, tuple):
        return None
    is_plain = (layer.stride, layer.padding, layer.dilation, layer.ceil_mode) == (window, 0, 1, True)
    return (window[0], window[1]) if is_plain and not layer.return_indices else None


def _fused(features: Tensor, layers: Sequence[nn.Module], pool: Pair) -> Tensor | None:
    """The layers' output, or None if the kernel cannot stand in for them."""
    if len(layers) < 2 or type(norm := layers[-2]) is not nn.BatchNorm2d or type(layers[-1]) is not nn.ReLU:
        return None
    if not norm.training or norm.momentum is None or norm.bias is None or any(map(is_observed, layers)):
        return None
    if norm.running_mean is None or norm.running_var is None or norm.num_batches_tracked is None:
        return None
    if not norm.track_running_stats or not normalization.can_fuse(features, norm.weight, norm.bias, pool):
        return None
    output, mean, variance = normalization.batch_norm_relu(features, norm.weight, norm.bias, pool, norm.eps)
    norm.running_mean.lerp_(mean, norm.momentum)
    norm.running_var.lerp_(variance, norm.momentum)
    norm.num_batches_tracked.add_(1)
    return output


def is_observed(layer: nn.Module) -> bool:
    """Whether it has a hook or a replaced `forward`, which a native call would skip."""
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)
    return any(hooks) or "forward" in vars(layer) or bool(nn.modules.module._has_any_global_hook())
