"""What the page does to an input before a model sees it."""

import torch
from torch import Tensor

from partwhole.data.transforms.background import border
from partwhole.data.transforms.motions import flat_motion, moved
from partwhole.errors import InputError
from partwhole.explorer.messages import Input


def edited(given: Input) -> Tensor:
    image = given.image.tensor()
    ground = border(image).median(1).values.view(-1, 1, 1)
    motion = flat_motion((given.right, given.down), given.rotation, given.scale)
    motion = motion @ torch.tensor([[1, -given.shear, 0], [0, 1, 0], [0, 0, 1.0]])
    if not torch.equal(motion, torch.eye(3)):
        image = moved(image[None], motion)[0]
    if given.second:
        if given.second.shape != given.image.shape:
            raise InputError("The second image has another size than the first; choose another.")
        second = moved(given.second.tensor()[None], flat_motion((given.apart, given.apart)))[0]
        image = image.where((image - ground).abs().amax(0) >= (second - ground).abs().amax(0), second)
    if given.cover:
        top, left, bottom, right = given.cover
        image[:, top:bottom, left:right] = ground
    return image
