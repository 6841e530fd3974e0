"""The invertible map from the pixels of a user's image to those of a model's input.

Coordinates are those of `partwhole.geometry`. Sizes are (height, width), and points are (x, y).
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from partwhole.geometry import Frame, invert_affine, transform_points, warp_affine
from partwhole.runtime.transfer import to_device

Size = tuple[int, int]


@dataclass(frozen=True, eq=False)
class InputTransform:
    """An affine map between two pixel grids, which moves points, frames, images and masks alike.

    Preprocessing returns one for an image, and augmentation one with a matrix for each image of a batch.
    `second @ first` applies both, and `inverse()` leads back to the user's pixels.
    """

    matrix: Tensor  # float64 (2, 3) or (batch, 2, 3), on the CPU
    input_size: Size
    output_size: Size

    @classmethod
    def axis_aligned(
        cls,
        input_size: Size,
        output_size: Size,
        scale: tuple[float, float] = (1, 1),
        offset: tuple[float, float] = (0, 0),
    ) -> "InputTransform":
        """Multiply (x, y) by `scale` and add `offset`. With an offset alone, it crops or pads."""
        matrix = torch.tensor([[scale[0], 0, offset[0]], [0, scale[1], offset[1]]], dtype=torch.float64, device="cpu")
        return cls(matrix, input_size, output_size)

    @classmethod
    def resize(cls, input_size: Size, output_size: Size) -> "InputTransform":
        scale = output_size[1] / input_size[1], output_size[0] / input_size[0]
        return cls.axis_aligned(input_size, output_size, scale)

    @classmethod
    def about_centre(cls, matrix: Tensor, size: Size) -> "InputTransform":
        """From matrices (..., 2, 3) whose coordinates have their origin at the image's centre."""
        centring = cls.axis_aligned(size, size, offset=(-size[1] / 2, -size[0] / 2))
        return centring.inverse() @ cls(matrix.to("cpu", torch.float64), size, size) @ centring

    def __getitem__(self, index: int) -> "InputTransform":
        """The transform of one image of the batch."""
        return replace(self, matrix=self.matrix.view(-1, 2, 3)[index])

    def __matmul__(self, first: "InputTransform") -> "InputTransform":
        if first.output_size != self.input_size:
            raise ValueError(f"Expected a transform to the size {self.input_size}, but it gives {first.output_size}.")
        matrix = self.matrix[..., :2] @ first.matrix
        matrix[..., 2] += self.matrix[..., 2]
        return InputTransform(matrix, first.input_size, self.output_size)

    def inverse(self) -> "InputTransform":
        return InputTransform(invert_affine(self.matrix), self.output_size, self.input_size)

    def map_points(self, points: Tensor | ArrayLike) -> Tensor:
        """Points (..., 2), or (batch, count, 2) for a batch of matrices."""
        return transform_points(points, self.matrix if self.matrix.ndim == 2 else self.matrix[:, None])

    def map_frame(self, frame: Frame) -> Frame:
        """The frame in the output. Under a stretch, its angle follows its x axis and its scale keeps its area."""
        if self.matrix.ndim != 2:
            raise ValueError("Expected the transform of one image, but this is a batch's; index it first.")
        (a, b, _), (c, d, _) = self.matrix.tolist()
        if (determinant := a * d - b * c) < 0:
            raise ValueError("This transform mirrors, which a frame cannot express; map points instead.")
        origin, tip = self.map_points(frame.apply([(0, 0), (1, 0)]))
        right, down = (tip - origin).tolist()
        x, y = origin.tolist()
        return Frame(x, y, math.degrees(math.atan2(-down, right)), frame.scale * math.sqrt(determinant))

    def warp_images(self, images: Tensor, padding_mode: Literal["zeros", "border", "reflection"] = "border") -> Tensor:
        """Images or heat maps (batch, channels, height, width), interpolated bilinearly and not antialiased."""
        return warp_affine(images, self._matrix_for(images), self.output_size, padding_mode=padding_mode)

    def warp_masks(self, masks: Tensor, padding_mode: Literal["zeros", "border", "reflection"] = "zeros") -> Tensor:
        """Masks (batch, height, width) of any dtype. Each pixel takes the nearest one's value, so ids never mix."""
        matrix = self._matrix_for(masks)
        return warp_affine(masks[:, None], matrix, self.output_size, mode="nearest", padding_mode=padding_mode)[:, 0]

    def _matrix_for(self, pixels: Tensor) -> Tensor:
        if pixels.shape[-2:] != self.input_size:
            raise ValueError(f"Expected the size {self.input_size}, but received the shape {tuple(pixels.shape)}.")
        return self.matrix if pixels.is_cpu else to_device(self.matrix.float(), pixels.device)


def size_of(pixels: Tensor) -> Size:
    return pixels.shape[-2], pixels.shape[-1]
