"""From the cells of a column of labels to each row's classes."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from partwhole.data.readers.labels import class_key
from partwhole.data.readers.table.cells import unquoted
from partwhole.errors import InputError

_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]*|(\.[0-9]+)?[eE][-+][0-9]+)")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_MISSING = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}
_FORMULA_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#SPILL!", "#VALUE!"}
_JOINER = re.compile(r"[ +/&]+")
_LIST_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*"|[^;|,]+)""")

Meanings = dict[str, tuple[str, ...] | None]  # None for a cell with no label, which is not the same as a row of zeros


def read_labels(table: Path, lines: Mapping[str, int], separator: str, notes: list[str], is_plural: bool) -> Meanings:
    """The classes that each cell means.

    `lines` maps each distinct cell to its first line. `is_plural` says that the heading is one such as `tags`.
    """
    if broken := min(_FORMULA_ERRORS & lines.keys(), key=lines.__getitem__, default=None):
        raise InputError(
            f"Line {lines[broken]} of {table} has the spreadsheet error {broken} as its label; fix the formula."
        )
    if masks := _multi_hot(table, lines):
        notes.append(f"The lists of 0 and 1 in {table} are read as marking the classes 0, 1 and so on by position.")
        return {cell: masks.get(cell) for cell in lines}
    commas = sorted((cell for cell in lines if "," in cell), key=lines.__getitem__)
    one_number = r"\d{1,3}(,\d{3})+|" + (r"-?\d+,\d+" if separator == ";" else r"\d+,0")
    if commas and all(re.fullmatch(one_number, cell) for cell in commas):
        raise InputError(
            f"Line {lines[commas[0]]} of {table} has the label {commas[0]!r}, which could be one number or two "
            "labels; write whole numbers or names, and separate labels with |."
        )
    points = [cell for cell in lines if re.fullmatch(r"[1-9]\d{0,2}\.000", cell)]
    if points and any(cell.isdigit() for cell in lines):
        raise InputError(
            f"Line {lines[points[0]]} of {table} has the label {points[0]!r}, which could be {_as_integer(points[0])} "
            f"or {points[0].replace('.', '')}; write whole numbers without a point."
        )

    # Commas separate labels if some item is in two different lists, as in "a, b" and "a, c". Otherwise they are
    # part of a class name, as in "Smith, John".
    names = {name for cell in lines for name in _names(cell, ";|")}
    groups = {frozenset(map(class_key, name.split(","))) for name in names}
    are_lists = max(Counter(part for group in groups for part in group).values(), default=0) > 1
    meanings = {cell: _names(cell, ";|," if are_lists else ";|") for cell in lines}
    names = {name for found in meanings.values() for name in found}
    if lists := _possible_lists(names, is_plural):
        notes.append(f"{min(lists)!r} in {table} is read as one class; if it is several, separate them with ; or |.")
    elif len(words := [name for name in names if not _NUMBER.fullmatch(name)]) == 1 and len(names) > 2:
        notes.append(f"{words[0]!r} in {table} is read as a class of its own, though all other labels are numbers.")
    return {cell: found or None for cell, found in meanings.items()}


def flag(cell: str) -> bool | None:
    """None for a cell that is neither a yes nor a no."""
    return _FLAGS.get(_as_integer(cell).lower())


def _possible_lists(names: set[str], is_plural: bool) -> list[str]:
    """Names that could be several labels joined by something else than a separator, such as `red round`."""
    joined = {name: words for name in names if len(words := set(_JOINER.split(name))) > 1}
    uses = Counter(word for words in joined.values() for word in words)
    are_common = 2 * len(joined) >= len(names)
    return [name for name in names if "," in name] + [
        name
        for name, words in joined.items()
        if is_plural or not names.isdisjoint(words) or (are_common and any(uses[word] > 1 for word in words))
    ]


def _multi_hot(table: Path, lines: Mapping[str, int]) -> Meanings:
    """The classes of multi-hot cells such as `[1, 0, 0]`, `[1. 0. 0.]` or `1 0 0`. Empty for any other column."""
    masks = {cell: list(map(flag, re.findall(r"[^][()\s,;|]+", cell))) for cell in lines if cell not in _MISSING}
    if not masks or any(None in mask for mask in masks.values()):
        return {}
    longest = max(masks, key=lambda cell: len(masks[cell]))
    length = len(masks[longest])
    odd = [cell for cell, mask in masks.items() if len(mask) != length]
    # Up to two values could as well be the classes 0 and 1.
    if length < 2 or (length == 2 and (odd or longest[0] not in "[(")):
        return {}
    if odd:
        raise InputError(
            f"Line {lines[odd[0]]} of {table} has {odd[0]!r}, beside lists of {length} zeros and ones; give every row "
            "a 0 or 1 for each class."
        )
    return {cell: tuple(str(k) for k, is_set in enumerate(mask) if is_set) for cell, mask in masks.items()}


def _names(cell: str, separators: str) -> tuple[str, ...]:
    cell = " ".join(cell.split())
    is_list = cell.startswith("[") and cell.endswith("]")  # As pandas writes one.
    parts = _LIST_ITEM.findall(cell[1:-1]) if is_list else re.split(f"[{separators}]", cell)
    return tuple(_as_integer(name) for name in map(unquoted, parts) if name not in _MISSING)


def _as_integer(text: str) -> str:
    """`1` for `1.0` and `1.00e+00`."""
    return str(int(float(text))) if _DECIMAL.fullmatch(text) and float(text).is_integer() else text
