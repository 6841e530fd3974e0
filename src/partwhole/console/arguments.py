"""Arguments and options that several commands take.

Windows shells leave `*`, `?` and `~` for the program to expand. Typer would expand them in every argument, turning
`--include "*.png"` into file names, so only the arguments that are paths do it, through a callback.
"""

import glob
import os
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from partwhole.errors import InputError

P = TypeVar("P", str, Path)


def expand_paths(paths: list[P] | None) -> list[P]:
    """The callback of an argument that takes several paths. One that exists, or matches nothing, stays as it is."""
    return [type(path)(match) for path in paths or () for match in _matches(os.fspath(path))]


def expand_path(path: P | None) -> P | None:
    """The callback of an argument that takes one path."""
    if path is None:
        return None
    first, *others = expand_paths([path])
    if others:
        raise InputError(f"{path} matches both {first} and {others[0]}; give just one.")
    return first


def _matches(text: str) -> list[str]:
    if os.path.lexists(text):
        return [text]
    text = os.path.expanduser(text)  # noqa: PTH111 (a Path would turn hf://NAME into hf:/NAME)
    pattern = text.replace("[", "[[]")  # on Windows, brackets are part of a name
    return sorted(glob.glob(pattern, recursive=True)) or [text]  # noqa: PTH207


JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunArgument = Annotated[
    str,
    typer.Argument(
        metavar="RUN", callback=expand_path, help="A run folder, shipped weights such as mnist, or hf://OWNER/NAME."
    ),
]
PathsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", callback=expand_paths, help="Images, or folders to search at every depth."),
]
DeviceOption = Annotated[
    str, typer.Option(help="auto (CUDA, or else the CPU), cpu, gpu, or a name such as cuda:1 or mps.")
]
IncludeOption = Annotated[
    list[str] | None, typer.Option(metavar="GLOB", help="Use only image files with such names, as in '*.jpg'.")
]
StepsOption = Annotated[int | None, typer.Option(help="Settling steps, for glom. By default the run's own number.")]
GoodOption = Annotated[
    str | None, typer.Option(metavar="CLASS", help="The class of good pieces. Every other is a kind of defect.")
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(metavar="SCORE", help="The defect score above which an image is defective. For a classifier, 0.5."),
]
DATA_HELP = (
    "Class folders, a CSV of paths and labels, an .npz or other array files; or figures, solids, mnist, "
    "fashion-mnist, cifar10, multi-mnist, affine-mnist. "
    "Without labels, also any folder of images, glyph-scenes, figure-scenes or digit-pairs."
)
