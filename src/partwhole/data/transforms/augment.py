"""Random changes of pose and lighting for training images."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import ConfigDict, Field
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.resampling import sample
from partwhole.fields import Share
from partwhole.runtime.transfer import beside


@dataclass(frozen=True)
class Augmentation:
    """Each number is the largest change, drawn uniformly for each image. Each mirror applies to half of them."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    shift: Annotated[int, Field(ge=0, le=65_536)] = 0  # whole pixels
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees
    scale: Share = 0.0  # of each axis apart, as a natural logarithm
    shear: Share = 0.0
    zoom: Share = 0.0  # of both axes together, as a natural logarithm
    sharp: Share = 0.0  # the share of images that is spared those four changes, which blur
    mirror: bool = False  # left for right
    flip: bool = False  # top for bottom
    transpose: bool = False  # rows for columns
    brightness: Share = 0.0  # added
    contrast: Share = 0.0  # about the image's mean, as a natural logarithm
    erase: Share = 0.0  # the side of a patch that is blanked in half of the images, as a share of the image's
    fill: Literal["border", "reflection"] = "border"  # what covers the ground that a move lays bare

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Changes images (batch, channels, height, width) on their device. `generator` is on the CPU."""
        if any((self.shift, self.rotation, self.scale, self.shear, self.zoom, self.mirror, self.flip, self.transpose)):
            images = self._moved(images, generator)
        if self.brightness or self.contrast:
            brightness, contrast = beside(_uniform((2, len(images), 1, 1, 1), generator), images)
            mean = images.mean((1, 2, 3), keepdim=True)
            images = mean.lerp(images, (self.contrast * contrast).exp()).add_(self.brightness * brightness).clamp_(0, 1)
        return self._erased(images, generator) if self.erase else images

    def _moved(self, images: Tensor, generator: torch.Generator) -> Tensor:
        batch, _, height, width = images.shape
        is_warped = torch.rand(batch, generator=generator) >= self.sharp
        angle, x_scale, y_scale, shear, zoom = _uniform((5, batch), generator) * is_warped
        shift = torch.randint(-self.shift, self.shift + 1, (batch, 2, 1), generator=generator)
        cos, sin = (angle * math.radians(self.rotation)).cos(), (angle * math.radians(self.rotation)).sin()
        linear = torch.stack([cos, self.shear * shear - sin, sin, cos], 1).view(batch, 2, 2)
        linear = linear * (self.scale * torch.stack([x_scale, y_scale], 1) + self.zoom * zoom[:, None]).exp()[:, None]
        chosen = (_uniform((batch, 3), generator) > 0) & torch.tensor([self.mirror, self.flip, self.transpose])
        linear = linear * torch.where(chosen[:, None, :2], -1, 1)
        linear = torch.where(chosen[:, 2, None, None], linear.flip(2), linear)

        # From pixels to the sampler's coordinates, in which each axis runs from -1 to 1.
        half = torch.tensor([width / 2, height / 2])
        maps = torch.cat([linear * half, shift], 2) / half.unsqueeze(1)
        grid = functional.affine_grid(beside(maps, images), list(images.shape), align_corners=False)
        if self.fill == "border":
            return sample(images, grid)
        return functional.grid_sample(images, grid, padding_mode=self.fill, align_corners=False)

    def _erased(self, images: Tensor, generator: torch.Generator) -> Tensor:
        batch, _, height, width = images.shape
        row, column, chance = beside(_uniform((3, batch, 1, 1, 1), generator), images)
        rows, columns = (torch.linspace(-1, 1, size, device=images.device) for size in (height, width))
        hidden = ((rows[:, None] - row).abs() < self.erase) & ((columns - column).abs() < self.erase) & (chance > 0)
        return torch.where(hidden, images.mean((2, 3), keepdim=True), images)


def _uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return 2 * torch.rand(shape, generator=generator) - 1
