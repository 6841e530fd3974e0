"""Finding a piece's frame: a search over angles and places for a template, and then Gauss-Newton refinement.

A pose is (x, y, angle, scale), as in `Frame`. There are no loops over data, so the whole of it exports to ONNX.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.transforms.input_transform import Size, size_of
from partwhole.geometry import similarity_matrix, transform_points

ANGLES = 48
_CANDIDATES = 4  # a square piece fits its outline in four ways
_SEARCH_CELLS, _MAX_SEARCH_CELLS = 18, 128  # across the piece, and across the image
_REFINING_CELLS = (32, 80)  # across the piece, coarse and then fine
_ITERATIONS = 4
_MIN_CONTRAST = 0.2  # relative to the template's. Below it the correlation fades, since noise would match by chance.
_MAX_RESIDUAL = 1.0  # in standard deviations of the template. Clipping keeps a defect from dragging the frame.
_USUAL_ANGLE_BONUS = 0.1


class Box(NamedTuple):
    """A rectangle about a frame's origin, in pixels of the model's input."""

    height: float
    width: float

    @property
    def side(self) -> float:
        """That of a square with the same area."""
        return math.sqrt(self.height * self.width)

    def cells(self, across: float) -> Size:
        """A grid of about `across`² nearly square cells."""
        return max(round(across * self.height / self.side), 3), max(round(across * self.width / self.side), 3)

    def points(self, size: Sequence[int]) -> Tensor:
        """The (x, y) of the centres of a grid of cells that fills the box: (rows, columns, 2)."""
        y, x = (((torch.arange(cells) + 0.5) / cells - 0.5) * side for cells, side in zip(size, self, strict=True))
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), 2)


def shrunk(images: Tensor, step: float) -> Tensor:
    """Antialiased, so that they can be sampled every `step` pixels."""
    if step < 1.25:
        return images
    size = [max(round(side / step), 1) for side in size_of(images)]
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


def crop(images: Tensor, poses: Tensor, box: Box, size: Size, mode: str = "bilinear") -> Tensor:
    """The box in each image's frame (batch, 4), upright and of this size."""
    step, basis = box.side / math.sqrt(math.prod(size)), _basis(box.points(size).to(poses), size_of(images))
    return _sample(shrunk(images, step), _linear(poses)[:, None], basis, mode)[:, 0]


def _linear(poses: Tensor) -> Tensor:
    """(x, y, scale × cos, scale × sin), in which the points of a frame are linear."""
    radians = poses[..., 2:3].deg2rad()
    return torch.cat([poses[..., :2], poses[..., 3:] * radians.cos(), poses[..., 3:] * radians.sin()], -1)


def _basis(points: Tensor, size: Size) -> Tensor:
    """(4, rows, columns, 2): from a linear pose to those points, from 0 to 2 across an image of this size."""
    (x, y), (zero, one) = points.unbind(2), (torch.full_like(points[..., 0], value) for value in (0, 1))
    basis = torch.stack([torch.stack(pair, 2) for pair in ((one, zero), (zero, one), (x, y), (y, -x))])
    return basis * points.new_tensor([2 / size[1], 2 / size[0]])


def _sample(images: Tensor, linear: Tensor, basis: Tensor, mode: str = "bilinear") -> Tensor:
    """Each image in each of its linear poses (batch, poses, 4): (batch, poses, channels, rows, columns)."""
    grid = (linear[..., None, None, None] * basis).sum(2).flatten(1, 2) - 1
    samples = functional.grid_sample(images, grid, mode, "border", align_corners=False)
    return samples.unflatten(2, (linear.shape[1], basis.shape[1])).transpose(1, 2)


class Registration(nn.Module):
    template: Tensor
    weights: Tensor
    usual_angles: Tensor
    scales: Tensor

    def __init__(self, image_shape: Sequence[int], box: Box) -> None:
        super().__init__()
        self.size, self.box = (image_shape[1], image_shape[2]), box
        self.step = max(box.side / _SEARCH_CELLS, math.sqrt(math.prod(self.size)) / _MAX_SEARCH_CELLS)
        size = box.cells(_REFINING_CELLS[-1])
        self.register_buffer("template", torch.zeros(image_shape[0], *size))
        self.register_buffer("weights", torch.ones(1, *size))  # 0 where the template shows a changing background
        self.register_buffer("usual_angles", torch.zeros(ANGLES))  # 1 for those that win a near tie
        self.register_buffer("scales", torch.ones(2))  # the least and the greatest

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's best pose (batch, 4), and its correlation with the template there."""
        poses, bonuses = self._search(images)
        linear, matches = _linear(poses), []
        for cells in _REFINING_CELLS:
            linear, match = self._refine(images, linear, cells)
            matches.append(match)
        best = (torch.stack(matches).mean(0) + bonuses).argmax(1, keepdim=True)
        x, y, cos, sin = linear.gather(1, best[..., None].expand(-1, 1, 4))[:, 0].unbind(1)
        scale = self._allowed((cos**2 + sin**2).sqrt())
        return torch.stack([x, y, torch.atan2(sin, cos) * (180 / math.pi), scale], 1), matches[0].gather(1, best)[:, 0]

    def _allowed(self, scales: Tensor) -> Tensor:
        return scales.maximum(self.scales[0]).minimum(self.scales[1])

    def _search(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The best place for each of the best few angles, by weighted, normalised cross-correlation."""
        small = functional.interpolate(
            images, [max(round(side / self.step), 1) for side in self.size], mode="bilinear", antialias=True
        )
        template, weights = self._rotated_templates()
        # The piece's centre stays far enough inside the image for most of the piece to be in view.
        inset = min(int(min(self.box) / 4 / self.step), (min(size_of(small)) - 1) // 2)
        padded = functional.pad(
            small - small.mean((2, 3), keepdim=True), [template.shape[2] // 2 - inset] * 4, "replicate"
        )
        means = [functional.conv2d(channel, weights) for channel in padded.split(1, 1)]
        variances = functional.conv2d(padded.square().sum(1, keepdim=True), weights) - sum(each**2 for each in means)
        own = (weights * template.square()).sum((1, 2, 3)).view(-1, 1, 1) + 1e-8
        scores = (
            functional.conv2d(padded, weights * template) / (own * variances.maximum(_MIN_CONTRAST**2 * own)).sqrt()
        )

        best, places = scores.flatten(2).max(2)
        best = best + _USUAL_ANGLE_BONUS * self.usual_angles
        is_peak = (best >= best.roll(1, 1)) & (best >= best.roll(-1, 1))
        angles = (best + 4 * is_peak).topk(_CANDIDATES).indices
        places, columns = places.gather(1, angles), scores.shape[3]
        x = (places % columns + inset + 0.5) * (self.size[1] / small.shape[3])
        y = (places // columns + inset + 0.5) * (self.size[0] / small.shape[2])
        poses = torch.stack([x, y, angles * (360 / ANGLES), torch.ones_like(x) * self.scales.prod().sqrt()], 2)
        return poses, _USUAL_ANGLE_BONUS * self.usual_angles[angles]

    def _rotated_templates(self) -> tuple[Tensor, Tensor]:
        """Square filters, (angles, channels, side, side) with a weighted mean of 0, and weights that sum to 1."""
        side = 2 * math.ceil(math.hypot(*self.box) / 2 / self.step) + 1
        points = Box(side * self.step, side * self.step).points((side, side)).to(self.template)
        angles = torch.arange(ANGLES).to(points) * (-360 / ANGLES)
        matrices = similarity_matrix(angle=angles, scale=self.scales.prod().rsqrt())[:, None, None]
        grid = transform_points(points, matrices) / points.new_tensor([self.box.width / 2, self.box.height / 2])
        layers = torch.cat(self._resized(self.box.side / self.step))[None]
        rotated = functional.grid_sample(layers, grid.flatten(0, 1)[None], padding_mode="border", align_corners=False)
        rotated = rotated[0].unflatten(1, (ANGLES, side)).transpose(0, 1)
        template, weights = rotated[:, :-1], rotated[:, -1:] * (grid.abs().amax(3) < 1)[:, None]
        weights = weights / (weights.sum((2, 3), keepdim=True) + 1e-8)
        return template - (weights * template).sum((2, 3), keepdim=True), weights

    def _resized(self, cells: float) -> list[Tensor]:
        size = self.box.cells(cells)
        return [
            functional.interpolate(each[None], size, mode="bilinear", antialias=True)[0]
            for each in (self.template, self.weights)
        ]

    def _refine(self, images: Tensor, linear: Tensor, cells: int) -> tuple[Tensor, Tensor]:
        """The inverse compositional algorithm (Baker and Matthews 2004), for linear poses (batch, candidates, 4)."""
        template, weights = self._resized(cells)
        points, step = self.box.points(size_of(template)).to(images), self.box.side / cells
        images, weights = shrunk(images, step), weights / (weights.sum() + 1e-8)

        def centred(crops: Tensor) -> tuple[Tensor, Tensor]:
            crops = crops - (weights * crops).sum((-2, -1), keepdim=True)
            return crops, ((weights * crops.square()).mean(-3, keepdim=True).sum((-2, -1), keepdim=True) + 1e-8).sqrt()

        template, contrast = centred(template)
        template, basis = template / contrast, _basis(points, self.size)

        def normalised(linear: Tensor) -> Tensor:
            crops, own = centred(_sample(images, linear, basis))
            return crops / own.maximum(_MIN_CONTRAST * contrast)

        directions = _descent_directions(template, weights, points / step)
        for _ in range(_ITERATIONS):
            residuals = (template - normalised(linear)).clamp(-_MAX_RESIDUAL, _MAX_RESIDUAL)
            right, down, turn, growth = (residuals.flatten(2) @ directions).split(1, 2)
            centres, cos, sin = linear.split([2, 1, 1], 2)
            centres = centres + step * torch.cat([cos * right + sin * down, cos * down - sin * right], 2)
            axes = torch.cat([cos - turn * sin, sin + turn * cos], 2)
            scales = self._allowed((cos**2 + sin**2).sqrt() * (1 + growth))
            linear = torch.cat([centres, axes * scales / axes.norm(dim=2, keepdim=True)], 2)
        return linear, (weights * normalised(linear) * template).mean(2).sum((2, 3))


def _descent_directions(template: Tensor, weights: Tensor, points: Tensor) -> Tensor:
    """(values, 4): from residuals to the least-squares shift in cells, turn in radians and relative growth.

    The normal equations are solved by Gauss-Jordan elimination, since ONNX has no linear solver.
    """
    padded = functional.pad(template, (1, 1, 1, 1), "replicate")
    along_x, along_y = (
        (padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]) / 2,
        (padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]) / 2,
    )
    radius = points.square().sum(2).mean().sqrt()
    x, y = (points / radius).unbind(2)
    jacobian = torch.stack([along_x, along_y, along_x * y - along_y * x, along_x * x + along_y * y])
    weighted, jacobian = (weights * jacobian).flatten(1), jacobian.flatten(1)
    hessian = weighted @ jacobian.T
    # Damping, for a round piece, whose turn changes nothing.
    rows = list(torch.cat([hessian + (0.01 * hessian.max() + 1e-8) * torch.eye(4).to(hessian), weighted], 1))
    for k in range(4):
        pivot = rows[k] / rows[k][k]
        rows = [pivot if index == k else row - row[k] * pivot for index, row in enumerate(rows)]
    return torch.stack([rows[0], rows[1], rows[2] / radius, rows[3] / radius], 1)[4:]
