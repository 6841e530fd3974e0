"""`predict` and `parse`."""

import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from partwhole.cli.printing import DeviceOption, JsonFlag, RunArgument, complain, print_json

if TYPE_CHECKING:
    from torch import Tensor

    from partwhole.training.prediction import Predictor

PathsArgument = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Images, or folders to search at every depth.")
]


def predict(run: RunArgument, paths: PathsArgument, as_json: JsonFlag = False, device: DeviceOption = "auto") -> None:
    """Name the class of each image."""
    from partwhole.data import find_images
    from partwhole.training.prediction import Predictor

    predictor = Predictor(run, device)
    for files, images in _batches(predictor, find_images(paths)):
        for path, scores in zip(files, predictor.scores(images), strict=True):
            label = max(scores, key=scores.__getitem__)
            if as_json:
                print_json({"path": str(path), "label": label, "scores": scores})
            else:
                print(f"{typer.format_filename(path)}\t{label}\t{scores[label]:.3f}")


def parse(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also draw each tree, as NAME.parse.png.")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Show which parts make which wholes in each image."""
    from partwhole.data import find_images
    from partwhole.training.prediction import Predictor, TreeDrawer

    predictor = Predictor(run, device)
    found = find_images(paths)
    drawer = None if out is None else TreeDrawer(out)
    for files, images in _batches(predictor, [path for path in found if not (drawer and drawer.drew(path))]):
        for path, image in zip(files, images, strict=True):
            tree = predictor.parse(image)
            if as_json:
                print_json({"path": str(path), **tree.to_dict()})
            else:
                print(f"{typer.format_filename(path)}\n{textwrap.indent(str(tree), '  ')}")
            if drawer:
                complain(drawer.draw(path, image, tree), "Picture")


def _batches(predictor: "Predictor", paths: list[Path]) -> Iterator[tuple[list[Path], "Tensor"]]:
    """An unreadable file is named and passed over, and sets the exit status once the rest are done."""
    failures = 0
    for batch in predictor.read(paths):
        for error in batch.errors:
            complain(error)
        for warning in batch.warnings:
            complain(warning, "Warning")
        failures += len(batch.errors)
        if batch.paths:
            yield batch.paths, batch.images
    if failures:
        raise typer.Exit(2)
