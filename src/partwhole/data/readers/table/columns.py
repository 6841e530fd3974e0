"""Which columns of a table are the paths, the labels and the splits."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from partwhole.data.dataset import SplitName
from partwhole.data.readers.files import is_image, short_list
from partwhole.data.readers.split_names import SPLIT_WORDS, exact_split, mentioned_split, paired_splits
from partwhole.data.readers.table.cells import NoLabelsError, Row, read_cells
from partwhole.data.readers.table.labels import flag, read_labels
from partwhole.errors import InputError

# Patterns for headings, in lower case without punctuation. The second of a pair is a fallback for the first.
_PATHS = (r"(image|img|photo|picture|file)(file)?(path|name)?s?|paths?", r"(image|img|file)?id|name")
_LABEL = r"labels?|class(es)?|categor(y|ies)|tags?|targets?"
_LABELS = (rf"({_LABEL})(names?|\d*)", rf"({_LABEL})(ids?|index|idx)")
_SEVERAL = r"labels|tags|classes|categories"
_SPLIT = r"split|set|subset|partition"
_INDEX = r"(image|img|file)?(id|index)|unnamed\d+"
# Columns to ignore, unless they hold 0 and 1: a date is also a fruit.
_DETAILS = r"(image|img|file)?(width|height|size)|notes?|comments?|remarks?|date|source|url"
_CAPTIONS = r"text|captions?|description|prompt"
_SUMMARY = re.compile(r"((grand|sub)[- ]?)?(totals?|sums?|count|average|mean|summe|gesamt)\b[^/\\]*|Σ", re.IGNORECASE)
_HEADING = re.compile("|".join((*_PATHS, *_LABELS, _SPLIT)))
_SPLIT_FLAG = rf"(is|in|for)({'|'.join(SPLIT_WORDS)})(set)?"
_ID = re.compile(r"(?<![A-Za-z])(?i:id)(?![a-z])|[a-z]U?I[dD]$")  # as a word of a heading: id_code, StudyID


class Entry(NamedTuple):
    line: int
    path: str
    labels: tuple[str, ...] | None  # None where the cell is empty, which is not the same as a row of zeros
    split: SplitName | None


@dataclass(frozen=True, eq=False)
class _Column:
    place: int
    title: str  # for messages
    heading: str
    cells: list[str]

    def is_named(self, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, _plain(self.heading)))

    @cached_property
    def flags(self) -> list[bool | None]:
        """None for a cell that is neither a yes nor a no."""
        meanings = {cell: flag(cell) for cell in set(self.cells)}
        return [meanings[cell] for cell in self.cells]

    @property
    def looks_like_flags(self) -> bool:
        """Whether most of its filled cells are a yes or a no."""
        return 2 * self.flags.count(None) < len(self.cells) - self.cells.count("")


def read_entries(table: Path, notes: list[str]) -> tuple[list[Entry], bool]:
    """An entry for each row, with its path as written, and whether the column of labels had to be guessed."""
    header, rows, separator = read_cells(table, lambda cell: bool(_HEADING.fullmatch(_plain(cell)) or _ID.search(cell)))
    columns = _columns(header, rows)
    place = _path_column(table, columns).place
    if _is_summary(rows[-1], place) and len(rows) > 1:
        while _is_summary(rows[-1], place) and len(rows) > 1:
            notes.append(f"Line {rows.pop().line} of {table} is passed over, as a row of totals.")
        columns = _columns(header, rows)
    try:
        return _entries(table, columns, place, [row.line for row in rows], separator, notes)
    except InputError as error:
        # A row of units, a remark or an unrecognised total makes every column look wrong, so report that row.
        strays = [row for row in rows if row.cells[place] and "." not in row.cells[place]]
        if strays and 2 * len(strays) < len(rows):
            raise InputError(
                f"Line {strays[0].line} of {table} has '{strays[0].cells[place]}' in place of an image file; delete "
                "the row if it is a total or a remark."
            ) from error
        raise


def _columns(header: list[str], rows: list[Row]) -> list[_Column]:
    columns = [
        _Column(k, repr(heading) if heading else f"column {k + 1}", heading, [row.cells[k] for row in rows])
        for k, heading in enumerate(header)
    ]
    # A column without a heading, among some that have one, is the index that pandas and R write.
    return [column for column in columns if (column.heading if any(header) else any(column.cells))]


def _is_summary(row: Row, path_place: int) -> bool:
    """Such as `Total,4,4`, where the word stands in place of the path, or in the first cell of a row with none."""
    first = next(filter(None, row.cells), "")
    return not any(map(is_image, row.cells)) and bool(_SUMMARY.fullmatch(row.cells[path_place] or first))


def _entries(
    table: Path, columns: list[_Column], path_place: int, lines: list[int], separator: str, notes: list[str]
) -> tuple[list[Entry], bool]:
    paths = next(column for column in columns if column.place == path_place)
    if "" in paths.cells:
        raise InputError(f"Line {lines[paths.cells.index('')]} of {table} has no path; add one, or delete the row.")
    columns = [column for column in columns if column is not paths and not _is_index(column)]
    if totals := [column for column in columns if _is_row_total(column, columns)]:
        notes.append(f"The column {totals[0].title} of {table} is not used, since it adds up the others.")
        columns = [column for column in columns if column not in totals]
    if _are_all_classes(table, columns):  # Then even `label` and `split` are classes.
        split, chosen, are_flags = None, columns, True
    else:
        split = _one(table, [column for column in columns if _holds_splits(column)], "split")
        columns = [column for column in columns if column is not split]
        has_flags = sum(column.looks_like_flags for column in columns) > 1
        columns = [c for c in columns if not c.is_named(_DETAILS) or (has_flags and c.looks_like_flags)]
        chosen, are_flags = _label_columns(table, columns, lines, notes)
    if unused := [column.title for column in columns if column not in chosen and any(column.cells)]:
        advice = "" if split else "; to divide the rows into splits, write train, val or test under the heading 'split'"
        notes.append(f"These columns of {table} are not used: {short_list(unused)}{advice}.")
    if are_flags:
        notes += _blank_flags(table, chosen, lines)
        labels: list[tuple[str, ...] | None] = [
            tuple(c.heading for c in chosen if c.flags[k]) for k in range(len(lines))
        ]
    else:
        labels = [None] * len(lines)
        for column in chosen:
            first_lines = dict(zip(column.cells[::-1], lines[::-1], strict=True))
            meanings = read_labels(table, first_lines, separator, notes, column.is_named(_SEVERAL))
            labels = [
                old if (new := meanings[cell]) is None else (old or ()) + new
                for old, cell in zip(labels, column.cells, strict=True)
            ]
    splits = _splits(table, lines, split.cells) if split else [None] * len(lines)
    return list(map(Entry, lines, paths.cells, labels, splits)), not (are_flags or _named(chosen, _LABELS))


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _named(columns: list[_Column], patterns: tuple[str, str]) -> list[_Column]:
    first, second = ([column for column in columns if column.is_named(pattern)] for pattern in patterns)
    return first or second


def _one(table: Path, columns: list[_Column], role: str) -> _Column | None:
    if len(columns) > 1:
        raise (InputError if role == "split" else NoLabelsError)(
            f"In {table}, {short_list(column.title for column in columns)} could each be the {role}s; give the right "
            f"one the heading '{role}', and rename or delete the others."
        )
    return columns[0] if columns else None


def _path_column(table: Path, columns: list[_Column]) -> _Column:
    files = [column for column in columns if 2 * sum(map(is_image, column.cells)) > len(column.cells)]
    ids = [column for column in columns if _ID.search(column.heading) and not _named([column], _LABELS)]
    if column := _one(table, _named(files or columns, _PATHS) or files or ids, "path"):
        return column
    raise NoLabelsError(
        f"{table} has no column of images among {short_list(column.title for column in columns)}; list the image files "
        "under the heading 'path'."
    )


def _holds_splits(column: _Column) -> bool:
    if column.is_named(_SPLIT) or _named([column], _LABELS):
        return column.is_named(_SPLIT)
    splits = set(_split_meanings(column.cells).values())
    return "train" in splits and splits != {"train", None}  # A column of vehicles has trains, too.


def _split_meanings(cells: list[str]) -> dict[str, SplitName | None]:
    words = set(cells) - {""}
    paired = paired_splits(word for word in words if word.isalpha())
    return {word: exact_split(word) or paired.get(word) for word in words}


def _splits(table: Path, lines: list[int], cells: list[str]) -> list[SplitName | None]:
    meanings = _split_meanings(cells)
    for line, cell in zip(lines, cells, strict=True):
        if cell and not meanings[cell]:
            raise InputError(
                f"Line {line} of {table} has the split {cell!r}; write train, val or test, or rename that column."
            )
    return [meanings.get(cell) for cell in cells]


def _blank_flags(table: Path, columns: list[_Column], lines: list[int]) -> list[str]:
    """In a column that writes its zeros out, an empty cell may mean that nobody has looked."""
    for column in columns:
        if 0 < column.cells.count("") < column.flags.count(False):
            line = lines[column.cells.index("")]
            return [f"Empty cells of {table} are read as 0, such as that under {column.title} on line {line}."]
    return []


def _is_row_total(column: _Column, columns: list[_Column]) -> bool:
    """Whether it is headed like a total, and counts each row's ones in the 0/1 columns."""
    if not _SUMMARY.fullmatch(column.heading):
        return False
    flags = [other.flags for other in columns if other is not column and other.looks_like_flags]
    return len(flags) > 1 and column.cells == [str(row.count(True)) for row in zip(*flags, strict=True)]


def _is_index(column: _Column) -> bool:
    return column.is_named(_INDEX) and not (column.looks_like_flags and len(set(column.cells)) < len(column.cells))


def _are_all_classes(table: Path, columns: list[_Column]) -> bool:
    """Whether all are columns of 0 and 1, either in Roboflow's table, or three or more with one 1 in every row."""
    if len(columns) < 2 or not all(c.heading and c.looks_like_flags and None not in c.flags for c in columns):
        return False
    if table.stem == "_classes":
        return True
    return len(columns) > 2 and all(
        row.count(True) == 1 for row in zip(*(column.flags for column in columns), strict=True)
    )


def _hints_at_splits(column: _Column) -> bool:
    """Such as `is_valid`, or a column of `Training` and `PublicTest`."""
    splits = {mentioned_split(cell) for cell in set(column.cells) if cell}
    return column.is_named(_SPLIT_FLAG) or ("train" in splits and len(splits) > 1 and None not in splits)


def _holds_captions(column: _Column) -> bool:
    return column.is_named(_CAPTIONS) and any(len(cell.split()) > 2 for cell in column.cells)


def _label_columns(
    table: Path, columns: list[_Column], lines: list[int], notes: list[str]
) -> tuple[list[_Column], bool]:
    """The columns that give the labels, and whether each is one class, marked with 0 and 1."""
    named = _named(columns, _LABELS)
    chosen = named or [column for column in columns if not (_hints_at_splits(column) or _holds_captions(column))]
    numbered = {_plain(column.heading) for column in named if column.is_named(r".*\d")}
    are_numbered = bool(numbered) and len(numbered) >= len(named) - 1  # Such as label, label2 and label3.
    if len(chosen) > 1 and chosen[0].heading and (are_numbered or not named):
        if not (others := [column for column in chosen if None in column.flags]):
            return chosen, True
        if not named and any(any(column.flags) and None not in column.flags for column in chosen):
            k = others[0].flags.index(None)
            raise (InputError if others[0].looks_like_flags or len(others) == 1 else NoLabelsError)(
                f"Line {lines[k]} of {table} has {others[0].cells[k]!r} under {others[0].title}, beside columns of 0 "
                "and 1; keep only a 0/1 column for each class, or give the column of labels the heading 'label'."
            )
    chosen = [column for column in chosen if any(column.cells)]
    if not are_numbered and (column := _one(table, chosen, "label")) and not named and column.heading:
        notes.append(f"The labels are read from the column {column.title} of {table}.")
    return chosen, False
