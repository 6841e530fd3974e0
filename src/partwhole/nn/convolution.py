"""A convolutional layer on the native kernels."""

from torch import Tensor, nn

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
        return y.results, x.results

    def extra_repr(self) -> str:
        return super().extra_repr() + (", rectify=True" if self.rectify else "")
