"""Charts of a study's results."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure, SubFigure

from partwhole.drawing.canvas import png

Spread = Mapping[str, Mapping[str, Sequence[float]]]  # values for each row and column
_MARKERS = "osD^vP"


def charts(tables: Mapping[str, Spread]) -> bytes:
    """Each table with the spread of its values: as curves if its columns are numbers, or else as bars."""
    columns = [list(dict.fromkeys(column for row in table.values() for column in row)) for table in tables.values()]
    are_curves = [all(map(str.isdecimal, names)) for names in columns]
    heights = [
        4 if curves else 0.3 * len(table) + 1.1 for table, curves in zip(tables.values(), are_curves, strict=True)
    ]
    figure = Figure(figsize=(13, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(tables), squeeze=False, height_ratios=heights)[:, 0]
    for part, (title, table), names, curves in zip(parts, tables.items(), columns, are_curves, strict=True):
        part.suptitle(title, fontweight="bold")
        (_curves if curves else _bars)(part, table, names)
        for axes in part.axes:
            axes.spines[["top", "right"]].set_visible(False)
    return png(figure)


def _bars(part: SubFigure, table: Spread, columns: list[str]) -> None:
    for axes, column in zip(part.subplots(1, len(columns), sharey=True, squeeze=False)[0], columns, strict=True):
        values = [row.get(column, [np.nan]) for row in table.values()]
        axes.barh(range(len(table)), [np.mean(each) for each in values], xerr=[np.std(each) for each in values])
        axes.set(yticks=range(len(table)), yticklabels=list(table), ylim=(len(table) - 0.5, -0.5))
        axes.set_title(column, fontsize=9)


def _curves(part: SubFigure, table: Spread, columns: list[str]) -> None:
    axes, places = part.subplots(), list(map(int, columns))
    for marker, (name, row) in zip(itertools.cycle(_MARKERS), table.items()):
        means, deviations = ([measure(each) for each in row.values()] for measure in (np.mean, np.std))
        axes.errorbar(list(map(int, row)), means, deviations, marker=marker, label=name)
    axes.set_xscale("log" if min(places) else "linear")
    axes.set_xticks(places, [f"{place:,}" for place in places])
    axes.minorticks_off()
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def by_step(panels: Mapping[str, Mapping[str, Sequence[float]]], measure: str) -> bytes:
    """Named lines in each titled panel, against the step from 1."""
    figure = Figure(figsize=(3.2 * len(panels), 3), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, lines) in zip(row, panels.items(), strict=True):
        for name, values in lines.items():
            axes.plot(range(1, len(values) + 1), values, ".-", label=name)
        axes.set(title=title, xlabel="Step")
        axes.spines[["top", "right"]].set_visible(False)
    row[0].set_ylabel(measure)
    row[0].legend(frameon=False)
    return png(figure)
