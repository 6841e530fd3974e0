"""A parse tree, drawn on its image."""

import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch, Rectangle
from numpy.typing import NDArray
from torch import Tensor

from partwhole.drawing.canvas import literal, png, rgb, show
from partwhole.parsing.island_pictures import islands_and_tree
from partwhole.parsing.photo_pictures import photograph_and_tree
from partwhole.parsing.tree import Node, ParseTree, PhotoTree

_MAX_WHOLES, _MAX_PARTS = 3, 8
_MAX_SIDE = 1300  # of a scene as it is drawn
_LEGEND = "Each colours the pixels that\nit responds to most. A line's\nwidth is the part's coupling."
_COLOURS = np.array([matplotlib.color_sequences["tab10"][index] for index in (0, 1, 2, 3, 4, 6, 8, 9)])


def parse_tree(image: Tensor, tree: ParseTree, decoded: Sequence[Tensor] = ()) -> bytes:
    """Of capsules with frames or without, or of islands, which have positions. `decoded` has an image for each root."""
    if isinstance(tree, PhotoTree):
        return photograph_and_tree(image, tree)
    if not tree.nodes or tree.nodes[0].frame is not None:
        return _frame_tree(image, tree)
    return _capsule_tree(image, tree, decoded) if tree.nodes[0].position is None else islands_and_tree(image, tree)


def _frame_tree(image: Tensor, tree: ParseTree) -> bytes:
    """A panel for each level, with its nodes tinted. A line leads from each part to its whole."""
    step = math.ceil(max(image.shape[1:]) / _MAX_SIDE)
    pixels, (height, width) = rgb(image[:, ::step, ::step]), image.shape[1:]
    figure = Figure(figsize=(12, min(max(6 * height / width, 1), 12) + 0.4), layout="constrained")
    for axes, level in zip(figure.subplots(1, len(tree.levels), squeeze=False)[0], tree.levels, strict=True):
        labels = level.labels[::step, ::step].numpy()
        tinted = np.where(labels[..., None] < 0, 0.6 * pixels, 0.55 * pixels + 0.45 * _COLOURS[labels % len(_COLOURS)])
        axes.imshow(tinted.clip(0, 1), extent=(0, width, height, 0))
        axes.set(title=level.name, xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0))
    for node in tree.nodes:
        assert node.frame is not None
        axes, place = figure.axes[node.level], (node.frame.x, node.frame.y)
        if node.parent is None:
            text = f"{literal(node.name, 32)} {node.presence:.2f}\n{node.frame.angle:.0f}°"
            axes.annotate(text, place, color="white", ha="center", va="center", fontsize=9, fontweight="bold")
        elif whole := tree.nodes[node.parent].frame:
            line = [place[0], whole.x], [place[1], whole.y]
            axes.plot(*line, "o-", color="white", markevery=[0], markersize=3, linewidth=0.3 + (node.coupling or 0))
    return png(figure)


def _capsule_tree(image: Tensor, tree: ParseTree, decoded: Sequence[Tensor]) -> bytes:
    """For each of the strongest wholes: the input, the whole's pixels coloured by part, and its main parts."""
    pixels, wholes = rgb(image), tree.roots[:_MAX_WHOLES]
    figure = Figure(figsize=(10, 4.6 * len(wholes)))
    panels = figure.add_gridspec(len(wholes), 1, hspace=0.3)
    for row, whole in enumerate(wholes):
        grid = panels[row].subgridspec(2, _MAX_PARTS, height_ratios=(2, 1), hspace=0.5, wspace=0.1)
        source, top = figure.add_subplot(grid[0, :2]), figure.add_subplot(grid[0, 4:6] if decoded else grid[0, 3:5])
        show(source, pixels)
        source.set_title("input")
        if decoded:
            show(alone := figure.add_subplot(grid[0, 2:4]), rgb(decoded[row]))
            alone.set_title("its capsule, decoded")

        # The parts that hold most pixels, from left to right.
        masks = {part.id: (tree.levels[part.level].labels == part.id).numpy() for part in tree.children(whole)}
        parts = sorted(tree.children(whole), key=lambda part: -masks[part.id].sum())[:_MAX_PARTS]
        parts.sort(key=lambda part: part.region.left + part.region.right)
        coloured = _dimmed(pixels)
        first = (_MAX_PARTS - len(parts)) // 2
        for column, (part, colour) in enumerate(zip(parts, _COLOURS, strict=False), first):
            coloured[masks[part.id]] = colour
            axes = figure.add_subplot(grid[1, column])
            _draw_part(axes, pixels, part, masks[part.id], colour)
            width = 0.5 + 4 * (part.coupling or 0)
            figure.add_artist(
                ConnectionPatch((0.5, 1), (0.5, 0), axes.transAxes, top.transAxes, color=colour, linewidth=width)
            )
        show(top, coloured)
        top.set_title(f"{literal(whole.name)}, presence {whole.presence:.2f}")
        top.text(
            1.1 if decoded else 1.5,
            0.5,
            f"{len(parts)} of its {len(masks)} strongest parts.\n{_LEGEND}",
            transform=top.transAxes,
            va="center",
            color="0.35",
        )
    return png(figure)


def _dimmed(pixels: NDArray[np.floating]) -> NDArray[np.floating]:
    return 0.4 * pixels


def _draw_part(
    axes: Axes, pixels: NDArray[np.floating], part: Node, mask: NDArray[np.bool_], colour: NDArray[np.floating]
) -> None:
    show(axes, np.where(mask[..., None], colour, _dimmed(pixels)))
    top, left, bottom, right = part.region
    axes.add_patch(Rectangle((left - 0.5, top - 0.5), right - left, bottom - top, fill=False, color=colour))
    coupling = "" if part.coupling is None else f"\ncoupling {part.coupling:.2f}"
    axes.set_xlabel(f"{literal(part.name)}{coupling}", fontsize=8)
