"""Random changes of pose and lighting for training images."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from pydantic import ConfigDict, Field
from torch import Tensor

from partwhole.aliases import Aliased
from partwhole.data.transforms.input_transform import InputTransform, Size, size_of
from partwhole.fields import Share
from partwhole.geometry import clockwise_rotation
from partwhole.runtime.transfer import tensor_like


@dataclass(frozen=True)
class Augmentation(Aliased):
    """Each number is the largest change, drawn uniformly for each image. Each flip applies to half of them."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    shift: Annotated[int, Field(ge=0, le=65_536)] = 0  # whole pixels
    rotation: Annotated[float, Field(ge=0, le=180)] = 0.0  # degrees
    scale: Share = 0.0  # of each axis separately, as a natural logarithm
    shear: Share = 0.0
    zoom: Share = 0.0  # of both axes together, as a natural logarithm
    skip_affine_prob: Share = 0.0  # of skipping the four changes above for an image, since interpolation blurs
    hflip: bool = False  # horizontal flip
    vflip: bool = False  # vertical flip
    transpose: bool = False  # swap rows and columns
    brightness: Share = 0.0  # added
    contrast: Share = 0.0  # about the image's mean, as a natural logarithm
    erase: Share = 0.0  # random erasing, in half of the images: the patch's side as a fraction of the image's
    fill: Literal["border", "reflection"] = "border"  # the padding mode

    def __call__(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Augment images (batch, channels, height, width) on their device. `generator` is on the CPU."""
        return self.with_transform(images, generator)[0]

    def with_transform(self, images: Tensor, generator: torch.Generator) -> tuple[Tensor, InputTransform]:
        """The augmented images, and the transform that moves their masks, points and frames in the same way."""
        size = size_of(images)
        if any((self.shift, self.rotation, self.scale, self.shear, self.zoom, self.hflip, self.vflip, self.transpose)):
            transform = self._random_transform(len(images), size, generator)
            images = transform.warp_images(images, self.fill)
        else:
            transform = InputTransform(torch.eye(2, 3, dtype=torch.float64).repeat(len(images), 1, 1), size, size)
        if self.brightness or self.contrast:
            brightness, contrast = tensor_like(_uniform((2, len(images), 1, 1, 1), generator), images)
            mean = images.mean((1, 2, 3), keepdim=True)
            images = mean.lerp(images, (self.contrast * contrast).exp()).add_(self.brightness * brightness).clamp_(0, 1)
        return self._random_erasing(images, generator) if self.erase else images, transform

    def _random_transform(self, batch: int, size: Size, generator: torch.Generator) -> InputTransform:
        is_warped = torch.rand(batch, generator=generator) >= self.skip_affine_prob
        angle, x_scale, y_scale, shear, zoom = _uniform((5, batch), generator) * is_warped
        shift = torch.randint(-self.shift, self.shift + 1, (batch, 2, 1), generator=generator)
        linear = clockwise_rotation(self.rotation * angle)
        linear[:, 0, 1] += self.shear * shear
        linear = linear * (self.scale * torch.stack([x_scale, y_scale], 1) + self.zoom * zoom[:, None]).exp()[:, None]
        chosen = (_uniform((batch, 3), generator) > 0) & torch.tensor([self.hflip, self.vflip, self.transpose])
        linear = linear * torch.where(chosen[:, None, :2], -1, 1)
        linear = torch.where(chosen[:, 2, None, None], linear.flip(2), linear)
        # These matrices say where each output pixel is sampled, which is the inverse of how the image moves.
        return InputTransform.about_centre(torch.cat([linear, shift], 2), size).inverse()

    def _random_erasing(self, images: Tensor, generator: torch.Generator) -> Tensor:
        batch, _, height, width = images.shape
        row, column, coin = tensor_like(_uniform((3, batch, 1, 1, 1), generator), images)
        rows, columns = (torch.linspace(-1, 1, size, device=images.device) for size in (height, width))
        hidden = ((rows[:, None] - row).abs() < self.erase) & ((columns - column).abs() < self.erase) & (coin > 0)
        return torch.where(hidden, images.mean((2, 3), keepdim=True), images)


def _uniform(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return 2 * torch.rand(shape, generator=generator) - 1
