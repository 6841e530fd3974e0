"""Results go to standard output, and everything else to standard error."""

import json
import sys
from typing import Annotated

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]
DeviceOption = Annotated[str, typer.Option(help="auto, cpu, gpu, or a name such as cuda:1.")]


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def print_fields(fields: dict[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name:{width}}  {value}")


def complain(message: object, kind: str = "Error") -> None:
    print(f"{kind}: {message}", file=sys.stderr)
