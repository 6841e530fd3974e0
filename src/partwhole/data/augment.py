"""Random changes of pose for training images."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Augmentation:
    """Each is the largest change, drawn uniformly for each image. The image's edge fills what is uncovered."""

    shift: int = 0  # whole pixels
    rotation: float = 0.0  # degrees
    scale: float = 0.0  # of each axis apart, as a natural logarithm
    shear: float = 0.0

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Changes images (batch, channels, height, width) on their device. `generator` is on the CPU."""
        if self == Augmentation():
            return images
        batch, _, height, width = images.shape
        angle, x_scale, y_scale, shear = 2 * torch.rand(4, batch, generator=generator) - 1
        shift = torch.randint(-self.shift, self.shift + 1, (batch, 2, 1), generator=generator)
        cos, sin = (angle * math.radians(self.rotation)).cos(), (angle * math.radians(self.rotation)).sin()
        linear = torch.stack([cos, self.shear * shear - sin, sin, cos], 1).view(batch, 2, 2)
        linear = linear * (self.scale * torch.stack([x_scale, y_scale], 1)).exp().unsqueeze(1)

        # From pixels to the sampler's coordinates, in which each axis runs from -1 to 1.
        half = torch.tensor([width / 2, height / 2])
        maps = torch.cat([linear * half, shift], 2) / half.unsqueeze(1)
        grid = functional.affine_grid(maps.to(images), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
