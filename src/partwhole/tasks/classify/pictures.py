"""Pictures of a classifier's mistakes and reconstructions."""

import math
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from partwhole.data import Split
from partwhole.data.readers.labels import label_text
from partwhole.drawing.canvas import literal, png, rgb, show
from partwhole.drawing.sheets import thumbnails
from partwhole.models.abilities import Classification, Reconstructs, decisions
from partwhole.models.base import Model
from partwhole.tasks.common.batches import batch_size, batches

_MAX_NAMED = 60
_MAX_COUNTED = 20
_COLUMNS = 6
_CELL_INCHES = 0.6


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
    if len(classes) <= _MAX_NAMED:
        names = [literal(name, 24) for name in classes]
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 2 else {}
        axes.set_xticks(range(len(names)), names, **slanted)  # type: ignore[arg-type]
        axes.set_yticks(range(len(names)), names)
    if len(classes) <= _MAX_COUNTED:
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


def reconstructions(images: Tensor, drawn: Tensor, labels: Sequence[str], predictions: Sequence[str]) -> bytes:
    figure, axes = _sheet(torch.stack([images, drawn]), ["input", "drawn"], labels, 1.5 * _CELL_INCHES)
    axes.xaxis.tick_top()
    below = axes.secondary_xaxis("bottom")
    below.set_xticks(axes.get_xticks(), [literal(name, 14) for name in predictions])
    below.tick_params(length=0, labelsize=9)
    below.spines[:].set_visible(False)
    axes.set(title="True class above, and below the class whose capsule drew the image")
    return png(figure)


def perturbations(sheet: Tensor, offsets: Sequence[float], name: str) -> bytes:
    """`sheet` is (dimensions, offsets, channels, height, width)."""
    columns = [f"{round(offset, 2) + 0:+.2f}" for offset in offsets]
    figure, axes = _sheet(sheet, [str(row) for row in range(len(sheet))], columns, _CELL_INCHES)
    axes.set(title=f"The capsule for {literal(name)}, one dimension at a time", xlabel="Change", ylabel="Dimension")
    return png(figure)


def _sheet(grid: Tensor, rows: Sequence[str], columns: Sequence[str], inches: float) -> tuple[Figure, Axes]:
    padding = (
        max(0, grid.shape[4] // 3 - grid.shape[3]) // 2
    )  # rows of very wide images still need the height of a label
    cells = functional.pad(grid, (1, 1, 1 + padding, 1 + padding), value=1)
    height, width = cells.shape[3:]
    figure = Figure(figsize=(inches * len(columns) + 1, inches * len(rows) + 1))
    axes = figure.subplots()
    show(axes, rgb(cells.permute(2, 0, 3, 1, 4).flatten(3, 4).flatten(1, 2)))
    axes.set_xticks((np.arange(len(columns)) + 0.5) * width, [literal(name, 14) for name in columns])
    axes.set_yticks((np.arange(len(rows)) + 0.5) * height, rows)
    axes.tick_params(length=0, labelsize=9)
    return figure, axes


def _thumbnails(split: Split) -> Tensor:
    each = [thumbnails(split.batch(slice(index, index + 1))[0]) for index in range(len(split))]
    return torch.cat(each) if each else torch.empty(0)


def decoder_pictures(model: Model, split: Split, examples: Tensor) -> dict[str, bytes]:
    if not isinstance(model, Reconstructs):
        return {}
    # Large images pass through the model a few at a time, and only their thumbnails are kept.
    shown, size = split.take(examples), batch_size(model)
    output = Classification(
        *map(torch.cat, zip(*(model(images)[:2] for images, _ in batches(model, shown)), strict=True))
    )
    assert output.capsules is not None

    def decoded(capsules: Tensor, targets: Tensor) -> Tensor:
        chunks = zip(capsules.split(size), targets.split(size), strict=True)
        return torch.cat([thumbnails(model.decode(*chunk)) for chunk in chunks])

    decided = decisions(output.scores, model.multi_label)
    names = [[label_text(label, model.classes) for label in row] for row in (shown.labels, decided)]

    # The paper's figure 4: each dimension of one capsule in turn, moved from -0.25 to 0.25.
    capsules, chosen = output.capsules[0], output.scores[0].argmax()
    offsets = torch.linspace(-0.25, 0.25, 11, device=model.device)
    moves = torch.eye(capsules.shape[1], device=model.device)[:32, None] * offsets[:, None]
    moved = capsules + moves.flatten(0, 1).unsqueeze(1).to(capsules.dtype)
    sheet = decoded(moved, chosen.expand(len(moved))).unflatten(0, moves.shape[:2])
    return {
        "reconstructions.png": reconstructions(_thumbnails(shown), decoded(output.capsules, decided), *names),
        "perturbations.png": perturbations(sheet, offsets.tolist(), model.classes[int(chosen)]),
    }


def error_pictures(
    worst: Split, scores: Tensor, counts: list[list[int]] | None, classes: Sequence[str]
) -> dict[str, bytes]:
    captions = [
        f"is {label_text(label, classes)}\nsaid {label_text(said, classes)} ({float(row.max()):.2f})"
        for label, said, row in zip(worst.labels, decisions(scores, worst.is_multi_label), scores, strict=True)
    ]
    if worst.names:
        captions = [f"{PurePath(name).name}\n{caption}" for name, caption in zip(worst.names, captions, strict=True)]
    drawn = {"mistakes.png": mistakes(_thumbnails(worst), captions)}
    if counts:
        drawn["confusion.png"] = confusion(counts, classes)
    return drawn
