"""Redrawing a user's image in a new pose."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from partwhole.data.readers.images import read_header
from partwhole.data.transforms.motions import MOTIONS, motion_of, trained_ranges
from partwhole.drawing.sheets import plain
from partwhole.errors import InputError
from partwhole.models.abilities import Transforms
from partwhole.models.base import Model
from partwhole.tasks import require_task

_MAX_AMOUNT = 1000


@torch.no_grad()
def transformed(
    model: Model,
    image: Path,
    amounts: Mapping[str, float],
    from_elevation: float,
    capsule: int | None,
    warn: Callable[[str], object],
) -> bytes:
    """A PNG file, in which a stereo pair is side by side. `amounts` are named as in `MOTIONS`."""
    require_task(model, "transform")
    assert isinstance(model, Transforms)
    channels, height, width = model.config.image_shape
    known, ranges = MOTIONS[model.config.motion], trained_ranges(model.config)
    for name, value in amounts.items():
        if value and (name not in known or not abs(value) <= _MAX_AMOUNT):
            flags = ", ".join(f"--{each}" for each in known)
            raise InputError(f"This run cannot apply that --{name}; give it numbers up to {_MAX_AMOUNT} for {flags}.")
        if abs(value) > ranges[name]:
            warn(f"That --{name} is more than any in training, so the result may be poor.")
    if capsule not in (None, *range(model.config.capsules)):
        raise InputError(f"There is no capsule {capsule}; choose one from 0 to {model.config.capsules - 1}.")

    (rows, columns), _ = read_header(image)
    is_side_by_side = channels == 2 and columns / rows > 1.5 * width / height
    shape = (1, height, 2 * width) if is_side_by_side else (channels, height, width)
    pixels, _, warning = model.preprocessing.preprocess(image, shape)
    if warning:
        warn(f"{image} {warning}.")

    motion = motion_of(model.config.motion, {**amounts, "from_elevation": from_elevation})
    presences, poses = model.recognise((torch.cat(pixels.chunk(2, 2)) if is_side_by_side else pixels)[None])
    chosen = slice(None) if capsule is None else slice(capsule, capsule + 1)
    poses[:, chosen] = model.move(poses[:, chosen], motion)
    drawn = model.generate(presences, poses)[0]
    return plain(torch.cat(drawn.split(1), 2) if channels == 2 else drawn)
