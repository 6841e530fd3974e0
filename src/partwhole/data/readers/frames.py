"""Reading frames.csv, which has a row for each object in a folder of scenes."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from partwhole.data.readers.files import Folder, Include, matching, require_match
from partwhole.data.readers.labels import class_key
from partwhole.data.readers.table.cells import Row, read_cells
from partwhole.data.readers.table.columns import Entry
from partwhole.data.readers.table.paths import locate
from partwhole.errors import InputError
from partwhole.geometry import Frame

_TABLE_NAMES = ("frames.csv", "frames.tsv", "frames.jsonl")
_COLUMNS = {
    "file_name": r"(image|img|file|scene)(name|path|file)?|path",
    "label": r"label|class|category",
    "x": r"(centre|center|c)?x(px|pixels)?",
    "y": r"(centre|center|c)?y(px|pixels)?",
    "angle": r"angle(deg|degrees)?",
    "scale": r"scale",
}
_NUMBERS = ("x", "y", "angle", "scale")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def find_frames_table(path: Path) -> Path | None:
    """`path` itself if it is a file with such a name, or the one in that folder."""
    files = [path] if path.is_file() else map(Path, Folder(path).files) if path.is_dir() else []
    return next((file for file in files if file.name.lower() in _TABLE_NAMES), None)


def read_frames(table: Path, classes: Sequence[str], include: Include = ()) -> dict[Path, list[tuple[str, Frame]]]:
    """Each scene's labels and frames. An image beside the listed ones that has no row is a scene without objects."""
    header, rows, separator = read_cells(table, lambda text: _column_of(text) is not None)
    places = _places(table, header, len(classes))
    files = locate(table, [Entry(row.line, row.cells[places["file_name"]], None, None) for row in rows], "test")
    beside = [
        file for folder in dict.fromkeys(Path(file).parent for file in files) for file in Folder(folder).own_images
    ]
    scenes: dict[str, dict[tuple[str, Frame], int]] = {file: {} for file in (*beside, *files)}
    # A comma in a number is a decimal comma, unless every one of them could as well separate thousands.
    commas = [cell for row in rows for name in _NUMBERS if "," in (cell := row.cells[places[name]])]
    has_decimal_commas = separator == ";" or not all(map(_THOUSANDS.fullmatch, commas))
    known = {class_key(name): name for name in classes}
    for row, file in zip(rows, files, strict=True):
        label = row.cells[places["label"]] if "label" in places else ""
        if not label and not any(row.cells[places[name]] for name in _NUMBERS):
            continue
        if (name := known.get(class_key(label)) if label or len(classes) > 1 else classes[0]) is None:
            raise InputError(
                f"Line {row.line} of {table} has the label {label!r}, which the model does not know; use one of "
                f"{', '.join(classes)}."
            )
        x, y, angle, scale = (_number(table, row, key, places[key], has_decimal_commas) for key in _NUMBERS)
        if scale <= 0:
            raise InputError(
                f"Line {row.line} of {table} has the scale {scale:g}; give 1 for the training photo's size."
            )
        if (first := scenes[file].setdefault((name, Frame(x, y, angle, scale)), row.line)) != row.line:
            raise InputError(f"Line {row.line} of {table} repeats line {first}; delete one of them.")
    frames = [frame for objects in scenes.values() for _, frame in objects]
    if frames and all(max(frame.x, frame.y) <= 1 for frame in frames):
        raise InputError(f"No x or y in {table} is over 1; give them in pixels, and not as shares of the image.")
    require_match(list(scenes), include, table.parent)
    return {Path(file): list(scenes[file]) for file in matching(list(scenes), include)}


def _column_of(heading: str) -> str | None:
    plain = re.sub(r"[\W_]", "", heading.lower())
    return next((name for name, pattern in _COLUMNS.items() if re.fullmatch(pattern, plain)), None)


def _places(table: Path, header: list[str], classes: int) -> dict[str, int]:
    """Where each column is. With one class, the label may be left out."""
    names = [_column_of(heading) for heading in header]
    for name in _COLUMNS:
        if names.count(name) > 1:
            raise InputError(f"{table} has two columns that could be {name}; keep one of them.")
        if name not in names and (name != "label" or classes > 1):
            raise InputError(f"{table} has no column {name}; start it with the header {','.join(_COLUMNS)}.")
    return {name: place for place, name in enumerate(names) if name}


def _number(table: Path, row: Row, name: str, place: int, has_decimal_commas: bool) -> float:
    text = row.cells[place].replace("−", "-").removesuffix("°" if name == "angle" else "")
    try:
        value = float(text.replace(",", ".") if has_decimal_commas else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(
            f"Line {row.line} of {table} has {row.cells[place]!r} for {name}; give a plain number, such as 1250.5."
        )
    return value
