"""`partwhole transform`."""

from pathlib import Path
from typing import Annotated

import typer

from partwhole.console.arguments import RunArgument, expand_path
from partwhole.console.printing import warn
from partwhole.errors import InputError


def transform(
    run: RunArgument,
    image: Annotated[
        Path,
        typer.Argument(metavar="IMAGE", callback=expand_path, help="An image file. A stereo pair is side by side."),
    ],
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
    from partwhole.runtime.files import write_file
    from partwhole.storage.run_folder import load
    from partwhole.tasks.transform.transformation import transformed

    out = out.expanduser()
    if out.suffix.lower() != ".png":
        raise InputError(f"{out} would be a PNG file; give a name that ends in .png.")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; choose another name, or give --overwrite.")
    amounts = {"right": right, "down": down, "rotation": rotation, "scale": scale - 1}
    amounts |= {"azimuth": azimuth, "elevation": elevation}
    model = load(run)
    content = transformed(model, image, amounts, from_elevation, capsule, warn)
    replaces_input = out.exists() and out.samefile(image)
    write_file(out, content)
    if replaces_input:
        warn(f"{out} was the input, and now holds the result.")
    print(out)


COMMANDS = (transform,)
