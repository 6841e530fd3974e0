"""Results go to standard output, and everything else to standard error."""

import io
import json
import sys
from typing import Annotated

import typer

from partwhole.cli.paths import expand_path

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunArgument = Annotated[
    str,
    typer.Argument(
        metavar="RUN", callback=expand_path, help="A run folder, shipped weights such as mnist, or hf://OWNER/NAME."
    ),
]
DeviceOption = Annotated[
    str, typer.Option(help="auto (CUDA, or else the CPU), cpu, gpu, or a name such as cuda:1 or mps.")
]
IncludeOption = Annotated[
    list[str] | None, typer.Option(metavar="GLOB", help="Use only image files with such names, as in '*.jpg'.")
]
StepsOption = Annotated[int | None, typer.Option(help="How long a glom settles. By default the run's own number.")]
DATA_HELP = (
    "Class folders, a CSV of paths and labels, an .npz or other array files; or figures, solids, mnist, "
    "fashion-mnist, cifar10, multi-mnist, affine-mnist. "
    "Without labels, also any folder of images, glyph-scenes, figure-scenes or digit-pairs."
)

_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def configure_streams() -> None:
    """Files and pipes get UTF-8. Windows would give them a legacy code page, which cannot hold most file names."""
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            if stream.isatty():
                stream.reconfigure(errors="backslashreplace")
            else:
                stream.reconfigure(encoding="utf-8", errors=errors)


def shown(text: str) -> str:
    """Users' text on one line, with nothing that a terminal would obey."""
    return typer.format_filename(text).translate(_CONTROLS)


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def print_fields(fields: dict[str, object]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name:{width}}  {value}")


def tell(message: object, kind: str = "Error") -> None:
    """One line on standard error. While a progress bar is live, Rich replaces that stream and prints above the bar."""
    line = " ".join(part.strip() for part in str(message).splitlines() if part.strip())
    print(f"{kind}: {shown(line)}", file=sys.stderr)


def warn(message: object, *_: object, **__: object) -> None:
    """Also serves as `warnings.showwarning`, leaving out the category, the file and the source line."""
    tell(message, "Warning")
