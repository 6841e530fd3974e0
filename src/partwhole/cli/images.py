"""`predict` and `parse`."""

import csv
import itertools
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

import partwhole
from partwhole.cli.paths import expand_paths
from partwhole.cli.printing import (
    DeviceOption,
    IncludeOption,
    JsonFlag,
    RunArgument,
    StepsOption,
    print_json,
    shown,
    tell,
    warn,
)

if TYPE_CHECKING:
    from partwhole.evaluation.prediction import Prediction, Reading

T = TypeVar("T", "Prediction", "Reading")
PathsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="PATH...", callback=expand_paths, help="Images, or folders to search at every depth."),
]


def predict(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a column for each class's score.")] = False,
    include: IncludeOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Name the class of each image, and flag those that are unlike the training images as unfamiliar."""
    from partwhole.data.readers.files import find_images
    from partwhole.evaluation.prediction import predict_each

    if as_json and as_csv:
        raise partwhole.InputError("Both --json and --csv are set; give only one of them.")
    model, files = partwhole.load(run, device=device), find_images(paths, include or ())
    predictions = _readable(predict_each(model, files))
    if as_json:
        for prediction in predictions:
            print_json({name: value for name, value in vars(prediction).items() if name != "error"})
    elif as_csv:
        _print_csv(predictions, model.classes)
    else:
        widths = [
            max(len(shown(str(text))) for text in texts) for texts in (["path", *files], ["label", *model.classes])
        ]
        _print_table(predictions, *widths)


def parse(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Also draw each tree, as NAME.parse.png.")] = None,
    include: IncludeOption = None,
    steps: StepsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Show which parts make which wholes in each image."""
    from partwhole.data.readers.files import find_images
    from partwhole.evaluation.parses import PICTURE_NAMES, parse_pictures
    from partwhole.evaluation.prediction import read_batches
    from partwhole.models import require
    from partwhole.models.abilities import Parses, Settles
    from partwhole.storage.outputs import OutputFolder

    model, files = partwhole.load(run, device=device), find_images(paths, include or ())
    require(model, Parses if steps is None else Settles)
    assert isinstance(model, Parses)
    folder = None if out is None else OutputFolder(out, files, PICTURE_NAMES)
    files = folder.inputs if folder else files
    for path, image, *_ in _readable(itertools.chain.from_iterable(read_batches(model, files))):
        assert path is not None and image is not None
        tree = model.parse(image, steps=steps) if isinstance(model, Settles) else model.parse(image)
        if tree.warning:
            warn(f"{path}: {tree.warning}")
        pictures = folder.write(Path(path), parse_pictures(model, image, tree, steps)) if folder else []
        if as_json:
            print_json({"path": path, **tree.to_dict(), **({"pictures": list(map(str, pictures))} if folder else {})})
        else:
            print(f"{shown(path)}\n{textwrap.indent(str(tree), '  ')}")
        for picture in pictures:
            tell(picture, "Picture")


def _readable(results: Iterable[T]) -> Iterator[T]:
    """An unreadable file is named and passed over, and sets the exit status once the rest are done."""
    total = failures = 0
    for result in results:
        total += 1
        if result.error:
            failures += 1
            tell(result.error)
            continue
        if result.warning:
            warn(result.warning)
        yield result
    if failures and total > 1:
        tell(f"{failures:,} of {total:,} images could not be read.")
    if failures:
        raise typer.Exit(2)


def _print_table(predictions: Iterable["Prediction"], path_width: int, label_width: int) -> None:
    """Aligned under a header on a terminal, and between tabs for other programs."""

    def print_row(path: str, label: str, *rest: str) -> None:
        aligned = "  ".join([path.ljust(path_width), label.ljust(label_width), *rest])
        print(aligned if sys.stdout.isatty() else "\t".join([path, label, *rest]))

    if sys.stdout.isatty():
        print_row("path", "label", "score")
    for each in predictions:
        flag = ["unfamiliar"] if each.unfamiliar else []
        print_row(shown(str(each.path)), shown(";".join(each.labels)), f"{max(each.scores.values()):.3f}", *flag)


def _print_csv(predictions: Iterable["Prediction"], classes: Iterable[str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    columns = ["path", "label", "score", "unfamiliar", "reconstruction_error"]
    writer.writerow([*columns, *(f"score_{shown(name)}" for name in classes)])
    for each in predictions:
        scores = [f"{score:.4f}" for score in (max(each.scores.values()), *each.scores.values())]
        flag = "" if each.unfamiliar is None else str(each.unfamiliar).lower()
        texts = _inert(str(each.path)), _inert(";".join(each.labels))
        error = "" if each.reconstruction_error is None else f"{each.reconstruction_error:.4g}"
        writer.writerow([*texts, scores[0], flag, error, *scores[1:]])


def _inert(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    text = shown(text)
    return f"'{text}" if re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"[+-][\d.]+", text) else text
