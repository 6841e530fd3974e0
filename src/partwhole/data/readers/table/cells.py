"""From a CSV, TSV or JSON Lines file, as people and spreadsheets save one, to its header and rows."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from partwhole.data.readers.files import is_image, suffix
from partwhole.errors import InputError

MAX_BYTES = 64 * 2**20
_SEPARATORS = "\t,;|"
_FILE_OR_NOTHING = re.compile(r"(.*\.\w+)?")
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)
_MAX_KEYS = 1000
_HEAD_ROWS = 50  # how many rows are searched for the header


class NoLabelsError(InputError):
    """The table has no labels, or it is not clear which column holds them. Class folders may be read instead."""


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_cells(path: Path, is_heading: Callable[[str], bool]) -> tuple[list[str], list[Row], str]:
    """The header, whose cells are empty if the file has none, the rows that are not empty, and the separator."""
    if suffix(path.name) == ".parquet":
        raise NoLabelsError(f"{path} is a Parquet file, which partwhole does not read; save it as CSV or JSON Lines.")
    text = _text(path)
    if suffix(path.name) == ".jsonl":
        return (*_json_cells(path, text), ",")
    text = _CODE_FENCE.sub("", text)
    heads = {separator: list(islice(_rows(path, text, separator), _HEAD_ROWS)) for separator in _SEPARATORS}
    starts = {separator: start for separator, head in heads.items() if (start := _start(head, is_heading))}
    if not starts:
        raise NoLabelsError(
            f"{path} has no column of images beside one of labels; start it with the header path,label and add a "
            "row such as cats/1.png,cat for each image."
        )
    separator = max(starts, key=lambda separator: starts[separator].fit)
    _, first, has_header = starts[separator]
    # Only the separator that was chosen is held to the rules of quoting, which allow no space after a quote.
    text = re.sub(rf'" +(?=[{separator}\n]|\Z)', '"', text)
    rows = [row for row in _rows(path, text, separator, strict=True) if row.line >= first.line]
    if has_header:
        width = _filled_width(first.cells)
        header = first.cells[:width]
        rows = [row for row in rows if row.cells[:width] != header]  # Concatenated files repeat the header.
    else:
        width = len(first.cells)
        header = [""] * width
    for row in rows:
        if _filled_width(row.cells) > width:
            raise InputError(
                f"Line {row.line} of {path} has {len(row.cells)} cells, more than the {width} of line {first.line}; "
                f"give every column a heading, and put quotes around a cell that holds {separator!r}."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    if not rows:
        raise InputError(f"{path} has a header but no rows; add a row for each image.")
    return header, rows, separator


def _json_cells(path: Path, text: str) -> tuple[list[str], list[Row]]:
    """Each line is an object. A list becomes the text that a CSV file would have, and nested objects are left out."""
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InputError(
                f"Line {number} of {path} is not valid JSON ({reason}); write one object on each line."
            ) from error
        if not isinstance(record, dict):
            raise InputError(f'Line {number} of {path} is no object; write {{"file_name": "1.png", "label": "cat"}}.')
        records[number] = {key.strip(): _json_cell(value) for key, value in record.items()}
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    if not header:
        raise NoLabelsError(f"{path} is empty; add a line for each image.")
    if len(header) > _MAX_KEYS:
        raise InputError(f"{path} has over {_MAX_KEYS:,} different keys; keep only its paths and labels.")
    return header, [Row(line, [record.get(key, "") for key in header]) for line, record in records.items()]


def _json_cell(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if value is None or any(isinstance(item, dict | list) for item in items):
        return ""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else str(value).strip()


class _Start(NamedTuple):
    fit: tuple[bool, int, int]  # a sort key, which is larger for a likelier separator
    row: Row
    is_header: bool


def _start(head: list[Row], is_heading: Callable[[str], bool]) -> _Start | None:
    """Where the table starts, below any title."""

    def headings(row: Row) -> int:
        return sum(map(is_heading, row.cells))

    wide = [row for row in head if sum(map(bool, row.cells)) > 1]
    data = next((row for row in head if len(row.cells) > 1 and any(map(is_image, row.cells))), None)
    above = [row for row in wide if data is None or row.line < data.line]
    header = max(filter(headings, above), key=headings, default=None)
    if data is None:
        if not wide and head and is_heading(head[0].cells[0]):
            return _Start((False, -1, 0), head[0], True)  # A list of test images has one column.
        return header and _Start((False, headings(header), 0), header, True)
    # The header is the last row that fits the data, unless that is data too, with a faulty path.
    place = next(k for k, cell in enumerate(data.cells) if is_image(cell))
    fitting = [row for row in above if len(row.cells) >= _filled_width(data.cells)]
    fitting = [row for row in fitting if not _FILE_OR_NOTHING.fullmatch(row.cells[place])]
    if fitting and (headings(fitting[-1]) or not header or headings(header) < 2):
        header = fitting[-1]
    # The wrong separator leaves other cells stuck to the path.
    shortness = -min(len(cell) for cell in data.cells if is_image(cell))
    return _Start((True, headings(header) if header else 0, shortness), header or data, header is not None)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB; keep only its paths and labels.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check it and its permissions.") from error
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 ('CSV UTF-8' in Excel).")
    return text


def _rows(path: Path, text: str, separator: str, strict: bool = False) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cells := [unquoted(cell) for cell in cells]):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"Line {line} of {path} is not valid CSV ({error}); check its quotes.") from error


def unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] + text[-1] in ("''", '""', "“”") else text


def _filled_width(cells: list[str]) -> int:
    return len(cells) if cells[-1] else max(place for place, cell in enumerate(cells, 1) if cell)
