"""`export`."""

from pathlib import Path
from typing import Annotated

import typer

import partwhole
from partwhole.cli.printing import JsonFlag, RunArgument, print_fields, print_json


def export(
    run: RunArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The ONNX file to write.")] = Path("model.onnx"),
    as_json: JsonFlag = False,
) -> None:
    """Write a model as ONNX, and check it in ONNX Runtime."""
    report = partwhole.export(run, out)
    if as_json:
        print_json(report)
        return
    difference = "not measured, without onnxruntime" if report["difference"] is None else f"{report['difference']:.1e}"
    print_fields(
        report | {name: ", ".join(report[name]) for name in ("inputs", "outputs")} | {"difference": difference}
    )
