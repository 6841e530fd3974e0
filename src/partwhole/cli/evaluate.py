"""`evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

import partwhole
from partwhole.console.arguments import (
    DATA_HELP,
    DeviceOption,
    GoodOption,
    IncludeOption,
    JsonFlag,
    RunArgument,
    StepsOption,
    ThresholdOption,
    expand_path,
)
from partwhole.console.printing import print_json, tell
from partwhole.tasks import task_of


def evaluate(
    run: RunArgument,
    data: Annotated[
        str | None,
        typer.Argument(metavar="[DATA]", callback=expand_path, help=f"{DATA_HELP} By default the run's own."),
    ] = None,
    as_json: JsonFlag = False,
    split: Annotated[
        str | None, typer.Option(help="train, validation or test. By default test, or else validation, or else all.")
    ] = None,
    include: IncludeOption = None,
    steps: StepsOption = None,
    masks: Annotated[
        Path | None,
        typer.Option(metavar="SOURCE", help="A COCO file or a folder of PNG masks. By default those beside the data."),
    ] = None,
    good: GoodOption = None,
    threshold: ThresholdOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where to draw the pictures. By default the run folder.")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Score a run, and draw pictures of its results, such as a classifier's worst mistakes."""
    from partwhole.models import model_class
    from partwhole.storage.run_folder import read_config

    report = partwhole.evaluate(
        run,
        data,
        split=split,
        include=include or (),
        steps=steps,
        masks=masks,
        good=good,
        threshold=threshold,
        out=out,
        device=device,
    )
    if as_json:
        print_json(report)
    else:
        task_of(model_class(read_config(run).model)).print_report(report)
    for picture in report["pictures"]:
        tell(picture, "Picture")
