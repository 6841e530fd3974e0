"""A study's numbers, over seeds and as text."""

import statistics
from collections.abc import Iterable

Table = dict[str, dict[str, float]]  # a value for each row and column
SeedTable = dict[str, dict[str, list[float]]]  # a list of values, one per seed


def merge_tables(results: Iterable[dict[str, Table]]) -> dict[str, SeedTable]:
    """Merge tables that have the same title, collecting each cell's values in a list."""
    tables: dict[str, SeedTable] = {}
    for title, table in (item for result in results for item in result.items()):
        for name, row in table.items():
            for column, value in row.items():
                tables.setdefault(title, {}).setdefault(name, {}).setdefault(column, []).append(value)
    return tables


def markdown(table: SeedTable) -> str:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    rows = [["", *columns]] + [[name, *(_cell(row.get(key)) for key in columns)] for name, row in table.items()]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _cell(values: list[float] | None) -> str:
    """The mean over seeds, and their standard deviation if they differ."""
    if values is None:
        return ""
    size = abs(mean := statistics.fmean(values))
    is_count = size > 100 or all(isinstance(value, int) for value in values)
    style = ",.0f" if is_count else ".2f" if size > 98 else ".1f" if size > 2 else ".3f"
    return format(mean, style) + (f" ± {statistics.stdev(values):{style}}" if len(set(values)) > 1 else "")
