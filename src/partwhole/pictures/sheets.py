"""Images, alone and in grids."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn import functional

from partwhole.pictures.canvas import literal, png, rgb, show
from partwhole.pictures.encoding import encode_png

_CELL_INCHES = 0.6


def plain(image: Tensor) -> bytes:
    """One image, pixel for pixel. A second or fourth channel goes in the alpha band, where a model reads it."""
    pixels = image.detach().float().cpu().clamp(0, 1).permute(1, 2, 0).numpy() if len(image) in (2, 4) else rgb(image)
    return encode_png(Image.fromarray((pixels * 255).round().astype(np.uint8)))


def image_rows(rows: Mapping[str, Tensor]) -> bytes:
    """A titled row for each batch of images. Of a stereo pair, the left one is shown."""
    count = len(next(iter(rows.values())))
    figure = Figure(figsize=(count + 0.5, 1.05 * len(rows)), layout="constrained")
    for axes, (title, images) in zip(figure.subplots(len(rows), 1, squeeze=False)[:, 0], rows.items(), strict=True):
        spaced = functional.pad(images[:, :1] if images.shape[1] == 2 else images, (0, 1), value=1)
        show(axes, rgb(torch.cat(spaced.unbind(), 2)))
        axes.set_ylabel(title)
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
    spare = max(0, grid.shape[4] // 3 - grid.shape[3]) // 2  # a row of slivers still needs room for its label
    cells = functional.pad(grid, (1, 1, 1 + spare, 1 + spare), value=1)
    height, width = cells.shape[3:]
    figure = Figure(figsize=(inches * len(columns) + 1, inches * len(rows) + 1))
    axes = figure.subplots()
    show(axes, rgb(cells.permute(2, 0, 3, 1, 4).flatten(3, 4).flatten(1, 2)))
    axes.set_xticks((np.arange(len(columns)) + 0.5) * width, [literal(name, 14) for name in columns])
    axes.set_yticks((np.arange(len(rows)) + 0.5) * height, rows)
    axes.tick_params(length=0, labelsize=9)
    return figure, axes
