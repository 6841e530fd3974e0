"""Turning a model's layers into one native call, for inference."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn

from partwhole._kernels import native
from partwhole._kernels.frozen import FrozenNetwork, Layer, Routing
from partwhole._kernels.frozen_gradients import SharedForward
from partwhole.nn.capsules import PrimaryCapsules
from partwhole.nn.convolution import ChannelNorm, FastConv2d, GlobalAvgMaxPool
from partwhole.nn.equivariant import GroupBatchNorm, GroupConv2d
from partwhole.nn.fusion import FusedSequential, is_observed, pooling_window
from partwhole.ops import backends

__all__ = ["FrozenNetwork", "Routing", "SharedForward", "frozen_network", "has_hooks", "takes"]


def frozen_network(
    modules: Iterable[nn.Module],
    image_shape: Sequence[int],
    mean: Sequence[float] = (0,),
    std: Sequence[float] = (1,),
    routing: Routing | None = None,
) -> FrozenNetwork | None:
    """The modules in turn on normalised images, or None if the native kernels cannot run them all."""
    layers, capsule_dim = list[Layer](), 0
    for module in _leaves(modules):
        if capsule_dim or has_hooks(module) or any(each.training for each in module.modules()):
            return None
        if type(module) is PrimaryCapsules:
            capsule_dim = module.dim
        for each in (module.conv, module.norm) if type(module) is PrimaryCapsules else (module,):
            if not _add(layers, each):
                return None
    if not layers or native.unsupported_reason(*(layer.filters for layer in layers)):
        return None
    means, stds = (torch.tensor(each, dtype=torch.float64, device="cpu").expand(image_shape[0]) for each in (mean, std))
    return FrozenNetwork(image_shape, layers, (1 / stds).tolist(), (-means / stds).tolist(), capsule_dim, routing)


def takes(images: Tensor) -> bool:
    """Whether a frozen network can stand in for its layers. It has no gradients, which a parse needs."""
    return not (images.requires_grad and torch.is_grad_enabled()) and backends.may_run_native(images)


def has_hooks(module: nn.Module) -> bool:
    """Whether it or any of its layers `is_observed`."""
    return any(map(is_observed, module.modules()))


def _leaves(modules: Iterable[nn.Module]) -> Iterator[nn.Module]:
    for module in modules:
        is_plain = type(module).forward in (nn.Sequential.forward, FusedSequential.forward) and not has_hooks(module)
        # `children` would list a layer once that is used twice.
        yield from _leaves(module) if is_plain and isinstance(module, nn.Sequential) else [module]


def _add(layers: list[Layer], module: nn.Module) -> bool:
    """Starts a new layer with the module, or folds it into the last. Returns whether it could."""
    if type(module) in (nn.Identity, nn.Dropout):
        return True
    if type(module) is FastConv2d:
        scales = torch.ones_like(module.weight[:, 0, 0, 0])
        shifts = torch.zeros_like(scales) if module.bias is None else module.bias
        stride, padding = ((each[0], each[1]) for each in (module.stride, module.padding))
        layers.append(Layer(module.weight, scales, shifts, stride, padding, rectify=module.rectify))
        return True
    if type(module) is GroupConv2d:
        ones = (filters := module.filters()).new_ones(len(filters))
        layers.append(Layer(filters, ones, torch.zeros_like(ones), (module.stride, module.stride)))
        return True
    if not layers or (last := layers[-1]).global_pool:
        return False
    if type(module) is nn.ReLU:
        layers[-1] = last._replace(rectify=True)
    elif type(module) is GlobalAvgMaxPool and not any(layer.global_pool for layer in layers):
        layers[-1] = last._replace(global_pool=True)
    elif type(module) is nn.MaxPool2d and _can_pool(last, module):
        layers[-1] = last._replace(pool=module.kernel_size)  # type: ignore[arg-type]
    elif type(module) in (nn.BatchNorm2d, ChannelNorm, GroupBatchNorm) and not last.rectify:
        assert isinstance(module, nn.BatchNorm2d)
        if module.running_var is None or module.running_mean is None or not module.affine:
            return False
        gains = module.weight * (module.running_var + module.eps).rsqrt()
        gains, offsets = (
            each.repeat(len(last.scales) // len(gains)) for each in (gains, module.bias - module.running_mean * gains)
        )
        layers[-1] = last._replace(scales=last.scales * gains, shifts=last.shifts * gains + offsets)
    else:
        return False
    return True


def _can_pool(layer: Layer, pool: nn.MaxPool2d) -> bool:
    """The kernel pools before it scales, which is the same only while no scale is negative."""
    is_small = pooling_window(pool) in ((1, 1), (1, 2), (2, 1), (2, 2))
    return is_small and layer.pool == (1, 1) and bool((layer.scales >= 0).all())
