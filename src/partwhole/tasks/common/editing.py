"""The edits that the explorer's page applies to an image before a model sees it."""

import torch
from torch import Tensor

from partwhole.data.transforms.background import border
from partwhole.data.transforms.motions import apply_motion, flat_motion
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.tasks.common.messages import Input


def edited(given: Input) -> Tensor:
    image = given.image.tensor()
    background = border(image).median(1).values.view(-1, 1, 1)
    motion = flat_motion((given.right, given.down), given.rotation, given.scale)
    motion = motion @ torch.tensor([[1, -given.shear, 0], [0, 1, 0], [0, 0, 1.0]])
    if not torch.equal(motion, torch.eye(3)):
        image = apply_motion(image[None], motion)[0]
    if given.second:
        if given.second.shape != given.image.shape:
            raise InputError("The second image has another size than the first; choose another.")
        second = apply_motion(given.second.tensor()[None], flat_motion((given.apart, given.apart)))[0]
        image = image.where((image - background).abs().amax(0) >= (second - background).abs().amax(0), second)
    if given.cover:
        top, left, bottom, right = given.cover
        image[:, top:bottom, left:right] = background
    return image


def slider_ranges(model: Model) -> dict[str, tuple[float, float]]:
    """The range of each of the page's sliders."""
    _, height, width = model.config.image_shape
    shifts = {"right": (-(width // 3), width // 3), "down": (-(height // 3), height // 3)}
    return {**shifts, "rotation": (-180, 180), "scale": (0.5, 1.5), "shear": (-0.8, 0.8)}
