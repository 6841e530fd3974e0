"""`partwhole predict`."""

import csv
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from partwhole.console.arguments import (
    DeviceOption,
    GoodOption,
    IncludeOption,
    JsonFlag,
    PathsArgument,
    RunArgument,
    ThresholdOption,
)
from partwhole.console.printing import csv_text, print_json, readable, shown
from partwhole.errors import InputError

if TYPE_CHECKING:
    from partwhole.tasks.classify.prediction import Prediction

_DEFECT_FIELDS = ("defect_score", "defective")  # printed only with --good or --threshold


def predict(
    run: RunArgument,
    paths: PathsArgument,
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a column for each class's score.")] = False,
    include: IncludeOption = None,
    good: GoodOption = None,
    threshold: ThresholdOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Name the class of each image, and flag those that are unlike the training images as unfamiliar."""
    from partwhole.data.readers.files import find_images
    from partwhole.storage.run_folder import for_inference
    from partwhole.tasks.classify.prediction import predict_each

    if as_json and as_csv:
        raise InputError("Both --json and --csv are set; give only one of them.")
    model, files = for_inference(run, device), find_images(paths, include or ())
    predictions = readable(predict_each(model, files, good, threshold))
    with_defects = good is not None or threshold is not None
    if as_json:
        hidden = ("error",) if with_defects else ("error", *_DEFECT_FIELDS)
        for prediction in predictions:
            print_json({name: value for name, value in vars(prediction).items() if name not in hidden})
    elif as_csv:
        _print_csv(predictions, model.classes, with_defects)
    else:
        widths = [
            max(len(shown(str(text))) for text in texts) for texts in (["path", *files], ["label", *model.classes])
        ]
        _print_table(predictions, with_defects, *widths)


def _print_table(predictions: Iterable["Prediction"], with_defects: bool, path_width: int, label_width: int) -> None:
    """Aligned under a header on a terminal, and between tabs for other programs."""

    def print_row(path: str, label: str, *rest: str) -> None:
        aligned = "  ".join([path.ljust(path_width), label.ljust(label_width), *rest])
        print(aligned if sys.stdout.isatty() else "\t".join([path, label, *rest]))

    if sys.stdout.isatty():
        print_row("path", "label", "score", *(["defect score"] if with_defects else []))
    for each in predictions:
        flag = ["unfamiliar"] if each.unfamiliar else []
        verdict = [f"{each.defect_score:.3f}", "defective" if each.defective else "good"] if with_defects else []
        labels = sorted(each.labels, key=each.scores.__getitem__, reverse=True)
        scores = [each.scores[label] for label in labels] or [max(each.scores.values())]
        columns = shown(";".join(labels)), ";".join(f"{score:.3f}" for score in scores)
        print_row(shown(str(each.path)), *columns, *verdict, *flag)


def _print_csv(predictions: Iterable["Prediction"], classes: Iterable[str], with_defects: bool) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    columns = [
        "path",
        "label",
        "score",
        "unfamiliar",
        "reconstruction_error",
        *(_DEFECT_FIELDS if with_defects else ()),
    ]
    writer.writerow([*columns, *(f"score_{shown(name)}" for name in classes)])
    for each in predictions:
        scores = [f"{score:.4f}" for score in (max(each.scores.values()), *each.scores.values())]
        flag = "" if each.unfamiliar is None else str(each.unfamiliar).lower()
        texts = csv_text(str(each.path)), csv_text(";".join(each.labels))
        error = "" if each.reconstruction_error is None else f"{each.reconstruction_error:.4g}"
        verdict = [f"{each.defect_score:.4f}", str(each.defective).lower()] if with_defects else []
        writer.writerow([*texts, scores[0], flag, error, *verdict, *scores[1:]])


COMMANDS = (predict,)
