"""Frames, similarity matrices and affine warps, in one convention.

Coordinates are continuous and in pixels: x runs right and y down from the image's top-left corner. So the first
pixel's centre is (0.5, 0.5), and the centre of a W × H image is (W / 2, H / 2). Angles are in degrees,
counter-clockwise on the screen.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from partwhole.errors import InputError

_SIMILARITY_TOLERANCE = 1e-3  # relative; passes float32 rounding and a matrix printed to four digits


@dataclass(frozen=True)
class Frame:
    """A position, rotation and size: the similarity transform from an object's own coordinates to the image's.

    It scales, rotates about the object's origin, and then moves that origin to (x, y).

    Attributes:
        x: pixels to the right of the image's left edge.
        y: pixels below the image's top edge.
        angle: degrees, counter-clockwise on the screen. It is wrapped into (-180, 180].
        scale: a positive factor.
    """

    x: float = 0.0
    y: float = 0.0
    angle: float = 0.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        # Plain floats, so that a frame made from tensors or NumPy scalars compares, hashes and goes into JSON.
        values = {name: float(value) for name, value in vars(self).items()}
        if not all(map(math.isfinite, values.values())) or values["scale"] <= 0:
            raise InputError(f"{self} is not a valid frame; give finite numbers, and a scale above 0.")
        angle = math.remainder(values["angle"], 360)
        values["angle"] = 180.0 if angle == -180 else angle
        for name, value in values.items():
            object.__setattr__(self, name, value + 0.0)  # turns -0.0 into 0.0

    def __matmul__(self, other: "Frame") -> "Frame":
        """`other` and then `self`, as for matrices: `whole @ part` places a part given in the whole's coordinates."""
        if not isinstance(other, Frame):
            return NotImplemented
        x, y = self.apply((other.x, other.y)).tolist()
        return Frame(x, y, self.angle + other.angle, self.scale * other.scale)

    def inverse(self) -> "Frame":
        """The transform from the image's coordinates to the object's."""
        return Frame(angle=-self.angle, scale=1 / self.scale) @ Frame(-self.x, -self.y)

    def apply(self, points: Tensor | ArrayLike) -> Tensor:
        """Map points (..., 2), each (x, y), from the object's coordinates to the image's.

        A floating-point tensor keeps its dtype, device and gradients. Anything else gives float64.
        """
        return transform_points(points, self.matrix())

    def matrix(self) -> Tensor:
        """The float64 matrix (2, 3) that maps (x, y, 1) as `apply` does."""
        values = torch.tensor([self.x, self.y, self.angle, self.scale], dtype=torch.float64, device="cpu")
        return similarity_matrix(*values)

    @classmethod
    def from_matrix(cls, matrix: Tensor | ArrayLike) -> "Frame":
        """The frame of a (2, 3) matrix. One that shears, mirrors or stretches has none, and is refused."""
        matrix = _as_floats(matrix)
        if matrix.shape != (2, 3):
            raise ValueError(f"Expected a matrix of shape (2, 3), but received {tuple(matrix.shape)}.")
        (a, b, x), (c, d, y) = matrix.tolist()
        cos, sin = (a + d) / 2, (b - c) / 2  # each times the scale
        scale = math.hypot(cos, sin)
        if math.hypot(a - d, b + c) > _SIMILARITY_TOLERANCE * scale:
            raise InputError(f"The matrix {matrix.tolist()} shears, mirrors or stretches; give a similarity transform.")
        return cls(x, y, math.degrees(math.atan2(sin, cos)), scale)


def similarity_matrix(
    x: Tensor | float = 0.0, y: Tensor | float = 0.0, angle: Tensor | float = 0.0, scale: Tensor | float = 1.0
) -> Tensor:
    """The matrices (..., 2, 3) of a batch of frames, whose fields broadcast together. `[..., :2]` is the rotation.

    It is differentiable, and takes its dtype and device from the tensors given.
    """
    fields = (x, y, angle, scale)
    zero = sum((torch.zeros_like(field) for field in fields if isinstance(field, Tensor)), torch.zeros(()))
    x, y, angle, scale = (zero + field for field in fields)
    radians = angle.deg2rad()
    cos, sin = scale * radians.cos(), scale * radians.sin()
    # With y down, a counter-clockwise turn has the opposite signs of the textbook's matrix.
    return torch.stack([cos, sin, x, -sin, cos, y], -1).unflatten(-1, (2, 3))


def clockwise_rotation(degrees: Tensor) -> Tensor:
    """Rotation matrices (..., 2, 2) for the generated data sets and `flat_motion`, whose angles are clockwise."""
    return similarity_matrix(angle=-degrees)[..., :2]


def warp_affine(
    images: Tensor,
    matrices: Tensor,
    size: tuple[int, int] | None = None,
    *,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Tensor:
    """Move what lies at each point p of an image to `matrix @ (p, 1)`, as `Frame.apply` moves points.

    It is differentiable in both tensors. It does not antialias, so resize first to shrink by much.

    Args:
        images: (batch, channels, height, width). Masks of integers or bools need `mode="nearest"`.
        matrices: invertible affine maps (batch, 2, 3), or one (2, 3) for all images.
        size: the output's (height, width), by default the input's.
        mode: the interpolation, as in `grid_sample`.
        padding_mode: what lies outside the input, as in `grid_sample`.

    Returns:
        (batch, channels, *size), in the images' dtype.
    """
    if images.ndim != 4 or matrices.shape != ((2, 3) if matrices.ndim == 2 else (images.shape[0], 2, 3)):
        raise ValueError(
            "Expected images (batch, channels, height, width) and matrices (batch, 2, 3) or (2, 3), "
            f"but received {tuple(images.shape)} and {tuple(matrices.shape)}."
        )
    if not images.is_floating_point() and mode != "nearest":
        raise TypeError(f'Expected floating-point images, but received {images.dtype}; for masks, use mode="nearest".')
    # Half precision cannot tell a large image's pixels apart, and float32 cannot hold every 32-bit label.
    is_wide = images.dtype in (torch.float64, torch.int32, torch.int64)
    dtype = torch.float64 if is_wide else torch.float32
    height, width = size or images.shape[2:]

    inverses = invert_affine(matrices.to(images.device, dtype)).expand(images.shape[0], 2, 3)
    rows, columns = (torch.arange(side, dtype=dtype, device=images.device) + 0.5 for side in (height, width))
    # Older PyTorch releases lack border padding on MPS. Clamping to the outermost pixel centres is equivalent.
    clamps = padding_mode == "border" and mode != "bicubic"
    grid = []
    for row, side in zip(inverses[:, None, None].unbind(-2), (images.shape[3], images.shape[2]), strict=True):
        source = columns * row[..., 0] + (rows[:, None] * row[..., 1] + row[..., 2])
        # grid_sample's coordinates run from -1 to 1 between the image's edges.
        grid.append((source.clamp(0.5, side - 0.5) if clamps else source) / (side / 2) - 1)
    padding = "zeros" if clamps else padding_mode
    warped = functional.grid_sample(images.to(dtype), torch.stack(grid, -1), mode, padding, align_corners=False)
    return warped.to(images.dtype)


def transform_points(points: Tensor | ArrayLike, matrices: Tensor) -> Tensor:
    """Map points (..., 2) by affine matrices (..., 2, 3), which broadcast against them."""
    points = _as_floats(points)
    if points.shape[-1:] != (2,):
        raise ValueError(f"Expected points of shape (..., 2), but received {tuple(points.shape)}.")
    matrices = matrices.to(points)
    # Not a matrix product, which autocast and TF32 would round to about three digits.
    return points[..., :1] * matrices[..., 0] + (points[..., 1:] * matrices[..., 1] + matrices[..., 2])


def invert_affine(matrices: Tensor) -> Tensor:
    """Inverse affine maps (..., 2, 3), in closed form, since `linalg.inv` waits for a GPU and has no ONNX operator."""
    a, b, x, c, d, y = matrices.flatten(-2).unbind(-1)
    adjugate = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], -1)
    return (adjugate / (a * d - b * c)[..., None]).unflatten(-1, (2, 3))


def _as_floats(values: Tensor | ArrayLike) -> Tensor:
    if isinstance(values, Tensor):
        return values if values.is_floating_point() else values.double()
    return torch.from_numpy(np.array(values, dtype=np.float64))
