"""Results go to standard output, and everything else to standard error."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Protocol, TypeVar

import typer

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
    """A user's text on one line, with control characters escaped so that a terminal does not interpret them."""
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


def format_number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def describe_data(report: dict[str, Any]) -> str:
    """Which images an evaluation report is about."""
    which = "images" if report["split"] == "all" else f"{shown(report['split'])} images"
    return f"{shown(report['data'])}, {report['images']:,} {which}"


def csv_text(text: str) -> str:
    """A user's text as a CSV cell. Spreadsheets run a cell that starts like a formula, unless it has an apostrophe."""
    text = shown(text)
    return f"'{text}" if re.match(r"\s*[=+@-]", text) and not re.fullmatch(r"[+-][\d.]+", text) else text


class _Result(Protocol):
    @property
    def error(self) -> str | None: ...
    @property
    def warning(self) -> str | None: ...


R = TypeVar("R", bound=_Result)


def readable(results: Iterable[R]) -> Iterator[R]:
    """Report and skip the results of unreadable files. If there were any, exit with status 2 after the last."""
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
