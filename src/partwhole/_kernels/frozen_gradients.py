"""Many gradients with respect to one image, through a frozen network's convolutions, for one forward pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole._kernels.frozen import FrozenNetwork, Layer


class _Stage(NamedTuple):
    layer: Layer
    size: tuple[int, ...]  # of its input
    forward: FrozenNetwork  # the convolution alone
    backward: FrozenNetwork | None  # the transposed convolution, where that is a plain one


class SharedForward:
    """A network's layers, before any squash, for a batch of copies of one image. No layer may pool globally.

    They run on one copy, and the backward pass on all, through filters that are packed a second time, transposed.
    """

    def __init__(self, network: FrozenNetwork) -> None:
        layers, features = network.layers, network.layers[0].filters.new_zeros(1, *network.image_shape)
        self._gains, self._offsets = (features.new_tensor(x).view(-1, 1, 1) for x in (network.gains, network.offsets))
        self._stages = list[_Stage]()
        for layer in layers:
            forward = _convolution(features.shape[1:], layer.filters, layer.stride, layer.padding)
            outputs, backward = _run(forward, features), None
            rows, columns = (side - 1 - own for side, own in zip(layer.filters.shape[2:], layer.padding, strict=True))
            # An image has too few channels to fill the kernel's vectors, so the first layer goes back by `fold`.
            if layer.stride == (1, 1) and min(rows, columns) >= 0 and layer is not layers[0]:
                transposed = layer.filters.flip(2, 3).transpose(0, 1)
                backward = _convolution(outputs.shape[1:], transposed, (1, 1), (rows, columns))
            self._stages.append(_Stage(layer, features.shape[2:], forward, backward))
            features = functional.max_pool2d(outputs, layer.pool, ceil_mode=True)

    def __call__(self, copies: Tensor) -> Tensor:
        return _OnCopies.apply(copies, self._linearised)

    def _linearised(self, image: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The output for a batch of one image, and a function from any number of its gradients to the image's."""
        features, slopes = image * self._gains + self._offsets, []
        for layer, _, forward, _ in self._stages:
            outputs, scales = _run(forward, features), layer.scales.view(-1, 1, 1)
            pooled, indices = functional.max_pool2d(outputs, layer.pool, ceil_mode=True, return_indices=True)
            features = torch.addcmul(layer.shifts.view(-1, 1, 1), pooled, scales)
            slope = scales * (features > 0) if layer.rectify else scales.expand_as(features)
            if layer.pool != (1, 1):  # not by `max_unpool2d`, which deterministic mode refuses
                zeros = outputs.new_zeros(outputs.shape).flatten(2)
                slope = zeros.scatter_(2, indices.flatten(2), slope.flatten(2)).view(outputs.shape)
            slopes.append(slope)
            features = features.relu() if layer.rectify else features

        def backward(grads: Tensor) -> Tensor:
            for (layer, size, _, transposed), slope in zip(self._stages[::-1], slopes[::-1], strict=True):
                if layer.pool != (1, 1):
                    grads = functional.interpolate(grads, scale_factor=layer.pool)
                grads = grads[:, :, : slope.shape[2], : slope.shape[3]] * slope
                if transposed:
                    grads = _run(transposed, grads)
                else:
                    patches = layer.filters.flatten(1).T @ grads.flatten(2)
                    grads = functional.fold(patches, size, layer.filters.shape[2:], 1, layer.padding, layer.stride)
            return grads * self._gains

        return features, backward


class _OnCopies(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, copies: Tensor, linearised: Callable[[Tensor], Any]) -> Tensor:
        features, ctx.to_image = linearised(copies[:1])
        return features.repeat(len(copies), 1, 1, 1)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, None]:
        return ctx.to_image(grads), None


def _convolution(
    shape: Sequence[int], filters: Tensor, stride: tuple[int, int], padding: tuple[int, int]
) -> FrozenNetwork:
    ones = filters.new_ones(len(filters))
    return FrozenNetwork(shape, [Layer(filters, ones, 0 * ones, stride, padding)], [1] * shape[0], [0] * shape[0])


def _run(network: FrozenNetwork, images: Tensor) -> Tensor:
    return network(images)[0].movedim(3, 1)
