"""`transform`."""

from pathlib import Path
from typing import Annotated

import typer

import partwhole
from partwhole.cli.printing import RunArgument, complain, shown

_LARGEST = 1000


def transform(
    run: RunArgument,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="An image file. A stereo pair is side by side.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The PNG file to write.")],
    right: Annotated[float, typer.Option(help="Pixels of the model's input.")] = 0,
    down: Annotated[float, typer.Option(help="Pixels of the model's input.")] = 0,
    rotation: Annotated[float, typer.Option(help="Degrees, clockwise.")] = 0,
    scale: Annotated[float, typer.Option(min=0.1, help="A factor.")] = 1,
    azimuth: Annotated[float, typer.Option(help="Degrees by which the camera goes round, to its right.")] = 0,
    elevation: Annotated[float, typer.Option(help="Degrees by which the camera rises.")] = 0,
    from_elevation: Annotated[
        float, typer.Option(min=-90, max=90, help="Degrees from which the image was taken.")
    ] = 50,
    capsule: Annotated[int | None, typer.Option(help="Move only this capsule's pose, counted from 0.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a file that is there.")] = False,
) -> None:
    """Move an image, or one capsule of it, with a transforming auto-encoder."""
    import torch

    from partwhole import pictures
    from partwhole.data.images import glance
    from partwhole.data.motions import MOTIONS, motion_of, trained_ranges
    from partwhole.models import require
    from partwhole.models.abilities import Transforms
    from partwhole.training.run_folder import write_file

    model = partwhole.load(run)
    require(model, Transforms)
    assert isinstance(model, Transforms)
    given = {
        "right": right,
        "down": down,
        "rotation": rotation,
        "scale": scale - 1,
        "azimuth": azimuth,
        "elevation": elevation,
    }
    known = MOTIONS[model.config.motion]
    ranges = trained_ranges(min(model.config.image_shape[1:]))
    for name, value in given.items():
        if value and (name not in known or not abs(value) <= _LARGEST):
            flags = ", ".join(f"--{each}" for each in known)
            raise partwhole.InputError(
                f"{run} cannot apply that --{name}; give it numbers up to {_LARGEST} for {flags}."
            )
        if abs(value) > ranges[name]:
            complain(f"That --{name} is more than any in training, so the result may be poor.", "Warning")
    if capsule not in (None, *range(model.config.capsules)):
        raise partwhole.InputError(f"There is no capsule {capsule}; choose one from 0 to {model.config.capsules - 1}.")
    if out.suffix.lower() != ".png":
        raise partwhole.InputError(f"{out} would be a PNG file; give a name that ends in .png.")
    if out.exists() and not overwrite:
        raise partwhole.InputError(f"{out} exists; choose another name, or give --overwrite.")
    channels, height, width = model.config.image_shape
    (rows, columns), _ = glance(image)
    is_side_by_side = channels == 2 and columns / rows > 1.5 * width / height
    shape = (1, height, 2 * width) if is_side_by_side else (channels, height, width)
    pixels, oddity = model.preprocessing.read_stranger(image, shape)
    if oddity:
        complain(f"{shown(str(image))} {oddity}.", "Warning")

    motion = motion_of(model.config.motion, given | {"from_elevation": from_elevation})
    with torch.no_grad():
        presences, poses = model.recognise((torch.cat(pixels.chunk(2, 2)) if is_side_by_side else pixels)[None])
        chosen = slice(None) if capsule is None else slice(capsule, capsule + 1)
        poses[:, chosen] = model.move(poses[:, chosen], motion)
        drawn = model.generate(presences, poses)[0]
    write_file(out, pictures.plain(torch.cat(drawn.split(1), 2) if channels == 2 else drawn))
    print(out)
