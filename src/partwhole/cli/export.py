"""`export`."""

from pathlib import Path
from typing import Annotated

import typer

import partwhole
from partwhole.console.arguments import JsonFlag, RunArgument
from partwhole.console.printing import print_fields, print_json


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")] = Path("model.onnx"),
    as_json: JsonFlag = False,
) -> None:
    """Write a model as ONNX, and check it in ONNX Runtime."""
    report = partwhole.export(run, out)
    if as_json:
        print_json(report)
    else:
        names = {key: ", ".join(report[key]) for key in ("inputs", "outputs")}
        print_fields(report | names | {"difference": f"{report['difference']:.1e}"})
