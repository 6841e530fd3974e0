"""Layers that are equivariant to quarter turns: the p4 group convolutions of Cohen and Welling 2016.

A feature map has four blocks of channels. Turning the input a quarter turn counter-clockwise turns the map, and moves
each block's contents to the next block.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.ops.convolution import conv2d

ORIENTATIONS = 4


class GroupConv2d(nn.Module):
    """A convolution, without padding or bias, that applies each of its filters in four orientations.

    Args:
        in_channels: of an image if `lifting`, and otherwise of each of the input's four blocks.
        out_channels: of each of the output's four blocks.
        lifting: whether the input is an image, which has no blocks.
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, *, lifting: bool = False
    ) -> None:
        super().__init__()
        self.stride, self.block_shift = stride, 0 if lifting else in_channels
        inputs = in_channels if lifting else ORIENTATIONS * in_channels
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(out_channels, inputs, kernel_size, kernel_size)))

    def forward(self, features: Tensor) -> Tensor:
        return conv2d(features, self.filters(), stride=self.stride)

    def filters(self) -> Tensor:
        """In all four orientations, as an ordinary convolution's."""
        filters: list[Tensor] = [self.weight]
        for _ in range(ORIENTATIONS - 1):
            turned = filters[-1].flip(3).transpose(2, 3)
            filters.append(turned.roll(self.block_shift, 1) if self.block_shift else turned)
        return torch.cat(filters)

    def extra_repr(self) -> str:
        outputs, inputs, kernel_size, _ = self.weight.shape
        return f"{self.block_shift or inputs}, {outputs}, {kernel_size=}, stride={self.stride}"


class GroupBatchNorm(nn.BatchNorm2d):
    """Batch normalisation whose statistics and weights are shared by the four blocks of `num_features` channels."""

    def forward(self, features: Tensor) -> Tensor:
        if not self.training:
            mean, variance, weight, bias = (
                getattr(self, name).repeat(ORIENTATIONS) for name in ("running_mean", "running_var", "weight", "bias")
            )
            return functional.batch_norm(features, mean, variance, weight, bias, eps=self.eps)
        batch, channels, rows, columns = features.shape
        # Laying the blocks side by side needs no copy when the features are stored channels last.
        blocks = features.movedim(1, 3).reshape(batch, rows, columns * ORIENTATIONS, self.num_features)
        return super().forward(blocks.movedim(3, 1)).movedim(1, 3).reshape(batch, rows, columns, channels).movedim(3, 1)
