"""Which columns of a table are the paths, the labels and the splits."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from partwhole.data.dataset import SplitName
from partwhole.data.files import few, is_image
from partwhole.data.formats.split_names import SPLIT_WORDS, exact_split, mentioned_split
from partwhole.data.formats.table.cells import read_cells
from partwhole.data.formats.table.labels import flag, read_labels
from partwhole.errors import InputError

# Headings in lower case without punctuation. The second of a pair counts only where the first is absent.
_PATHS = (r"(image|img|photo|picture|file)(file)?(path|name)?s?|paths?", r"(image|img|file)?id|name")
_LABEL = r"labels?|class(es)?|categor(y|ies)|tags?|targets?"
_LABELS = (rf"({_LABEL})(names?|\d*)", rf"({_LABEL})(ids?|index|idx)")
_SPLIT = r"split|set|subset|partition"
_NO_LABELS = r"(image|img|file)?(id|index|width|height|size)|unnamed\d+|notes?|comments?|remarks?|date|source|url"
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


def read_entries(table: Path, notes: list[str]) -> list[Entry]:
    """One for each row, with its path as it is written."""
    header, rows, separator = read_cells(table, lambda cell: bool(_HEADING.fullmatch(_plain(cell)) or _ID.search(cell)))
    lines = [row.line for row in rows]
    columns = [
        _Column(repr(heading) if heading else f"column {k + 1}", heading, [row.cells[k] for row in rows])
        for k, heading in enumerate(header)
    ]
    # A column without a heading, among some that have one, is the index that pandas and R write.
    columns = [column for column in columns if (column.heading if any(header) else any(column.cells))]
    paths = _path_column(table, columns)
    if "" in paths.cells:
        raise InputError(f"Line {lines[paths.cells.index('')]} of {table} has no path; add one, or delete the row.")
    columns.remove(paths)
    split = _one(table, [column for column in columns if _holds_splits(column)], "split")
    columns = [column for column in columns if column is not split and not column.is_named(_NO_LABELS)]
    chosen, are_flags = _label_columns(table, columns, lines, notes)
    if unused := [column.title for column in columns if column not in chosen and any(column.cells)]:
        advice = "" if split else "; to divide the rows into splits, write train, val or test under the heading 'split'"
        notes.append(f"These columns of {table} are not used: {few(unused)}{advice}.")
    if are_flags:
        labels: list[tuple[str, ...] | None] = [
            tuple(c.heading for c in chosen if c.flags[k]) for k in range(len(lines))
        ]
    else:
        labels = [None] * len(lines)
        for column in chosen:
            first_lines = dict(zip(column.cells[::-1], lines[::-1], strict=True))
            meanings = read_labels(table, first_lines, separator, notes)
            labels = [
                old if (new := meanings[cell]) is None else (old or ()) + new
                for old, cell in zip(labels, column.cells, strict=True)
            ]
    splits = [_split(table, *pair) for pair in zip(lines, split.cells if split else [""] * len(rows), strict=True)]
    return list(map(Entry, lines, paths.cells, labels, splits))


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _named(columns: list[_Column], patterns: tuple[str, str]) -> list[_Column]:
    first, second = ([column for column in columns if column.is_named(pattern)] for pattern in patterns)
    return first or second


def _one(table: Path, columns: list[_Column], role: str) -> _Column | None:
    if len(columns) > 1:
        raise InputError(
            f"In {table}, {few(column.title for column in columns)} could each be the {role}s; give the right one "
            f"the heading '{role}', and rename or delete the others."
        )
    return columns[0] if columns else None


def _path_column(table: Path, columns: list[_Column]) -> _Column:
    files = [column for column in columns if 2 * sum(map(is_image, column.cells)) > len(column.cells)]
    ids = [column for column in columns if _ID.search(column.heading) and not _named([column], _LABELS)]
    if column := _one(table, _named(files or columns, _PATHS) or files or ids, "path"):
        return column
    raise InputError(
        f"{table} has no column of images among {few(column.title for column in columns)}; list the image files "
        "under the heading 'path'."
    )


def _holds_splits(column: _Column) -> bool:
    if column.is_named(_SPLIT) or _named([column], _LABELS):
        return column.is_named(_SPLIT)
    splits = {exact_split(cell) for cell in set(column.cells) if cell}
    return "train" in splits and splits != {"train", None}  # A column of vehicles has trains, too.


def _split(table: Path, line: int, cell: str) -> SplitName | None:
    if cell and not exact_split(cell):
        raise InputError(
            f"Line {line} of {table} has the split {cell!r}; write train, val or test, or rename that column."
        )
    return exact_split(cell)


def _hints_at_splits(column: _Column) -> bool:
    """Such as `is_valid`, or a column of `Training` and `PublicTest`."""
    splits = {mentioned_split(cell) for cell in set(column.cells) if cell}
    return column.is_named(_SPLIT_FLAG) or ("train" in splits and len(splits) > 1 and None not in splits)


def _label_columns(
    table: Path, columns: list[_Column], lines: list[int], notes: list[str]
) -> tuple[list[_Column], bool]:
    """The columns that give the labels, and whether each is one class, marked with 0 and 1."""
    named = _named(columns, _LABELS)
    chosen = named or [column for column in columns if not _hints_at_splits(column)]
    numbered = {_plain(column.heading) for column in named if column.is_named(r".*\d")}
    are_numbered = bool(numbered) and len(numbered) >= len(named) - 1  # Such as label, label2 and label3.
    if len(chosen) > 1 and chosen[0].heading and (are_numbered or not named):
        if not (others := [column for column in chosen if None in column.flags]):
            return chosen, True
        if not named and any(any(column.flags) and None not in column.flags for column in chosen):
            k = others[0].flags.index(None)
            raise InputError(
                f"Line {lines[k]} of {table} has {others[0].cells[k]!r} under {others[0].title}, beside columns of 0 "
                "and 1; keep only a 0/1 column for each class, or give the column of labels the heading 'label'."
            )
    chosen = [column for column in chosen if any(column.cells)]
    if not are_numbered and (column := _one(table, chosen, "label")) and not named and column.heading:
        notes.append(f"The labels are read from the column {column.title} of {table}.")
    return chosen, False
