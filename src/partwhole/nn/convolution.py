"""A convolutional layer on the native kernels, and the normalisation and pooling that follow it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.ops.convolution import Geometry, Pair, conv2d


class FastConv2d(nn.Conv2d):
    """`nn.Conv2d` without groups or dilation, and with an optional ReLU."""

    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        *,
        bias: bool = True,
        rectify: bool = False,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, bias=bias)
        self.rectify = rectify

    def forward(self, images: Tensor) -> Tensor:
        return conv2d(images, self.weight, self.bias, self.stride, self.padding, rectify=self.rectify)  # type: ignore[arg-type]

    def output_size(self, height: int, width: int) -> Pair:
        y, x = map(Geometry, (height, width), self.kernel_size, self.stride, self.padding)
        return y.output_size, x.output_size

    def extra_repr(self) -> str:
        return super().extra_repr() + (", rectify=True" if self.rectify else "")


class ChannelNorm(nn.BatchNorm2d):
    """`BatchNorm2d` that uses its running statistics for a batch with one value per channel, instead of failing."""

    def forward(self, channels: Tensor) -> Tensor:
        if self.training and channels.numel() == self.num_features:
            return functional.batch_norm(channels, self.running_mean, self.running_var, self.weight, self.bias)
        return super().forward(channels)


class GlobalAvgMaxPool(nn.Module):
    """Global average and max pooling, concatenated: (batch, channels, height, width) to (batch, 2 * channels, 1, 1)."""

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features.mean((2, 3), keepdim=True), features.amax((2, 3), keepdim=True)], 1)
