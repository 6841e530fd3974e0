"""Where a classifier goes wrong."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from partwhole.pictures.canvas import literal, png, rgb, show

_MOST_NAMED = 60
_MOST_COUNTED = 20
_COLUMNS = 6


def confusion(counts: Sequence[Sequence[int]], classes: Sequence[str]) -> bytes:
    """`counts` has a row for each true class. Colour is the share of a row, so that rare classes show too."""
    matrix = np.array(counts)
    shares = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    inches = min(3.5 + 0.3 * len(classes), 13)
    figure = Figure(figsize=(inches + 1, inches))
    axes = figure.subplots()
    cells = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    figure.colorbar(cells, shrink=0.7, label="Share of the true class")
    axes.set(xlabel="Predicted class", ylabel="True class")
    if len(classes) <= _MOST_NAMED:
        names = [literal(name, 24) for name in classes]
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 2 else {}
        axes.set_xticks(range(len(names)), names, **slanted)  # type: ignore[arg-type]
        axes.set_yticks(range(len(names)), names)
    if len(classes) <= _MOST_COUNTED:
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{matrix[row, column]:,}", ha="center", va="center", color=colour, size=8)
    return png(figure)


def mistakes(images: Tensor, captions: Sequence[str]) -> bytes:
    rows = math.ceil(len(images) / _COLUMNS)
    figure = Figure(figsize=(1.9 * _COLUMNS, 2.2 * rows + 0.6), layout="constrained")
    figure.suptitle("The worst mistakes, as the model saw them" if rows else "No mistakes")
    for place, (image, caption) in enumerate(zip(images, captions, strict=True)):
        axes = figure.add_subplot(rows, _COLUMNS, place + 1)
        show(axes, rgb(image))
        axes.set_title("\n".join(literal(line, 30) for line in caption.splitlines()), size=8)
    return png(figure)
