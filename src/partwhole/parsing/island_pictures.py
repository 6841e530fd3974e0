"""Islands of agreement: at each level, as a tree, and while they form."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import matplotlib
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from partwhole.drawing.canvas import png, rgb, show
from partwhole.drawing.encoding import encode_gif
from partwhole.parsing.tree import Node, ParseTree

PALETTE = np.array(
    [matplotlib.color_sequences["tab20"][k] for k in (*range(0, 20, 2), *range(1, 20, 2)) if k // 2 != 7]
)
_MAX_LEAVES = 18
_PANEL, _MARGIN, _CAPTION = 240, 8, 22  # pixels of the animation
_UNDECIDED = 0.3  # the grey of a column that agrees with no final island


def painted(image: Tensor, labels: Tensor) -> NDArray[np.floating]:
    """The image, dimmed, with each id of `labels` (height, width) from 0 up in a colour."""
    first = int(labels[labels >= 0].min()) if (labels >= 0).any() else 0
    colours = PALETTE[(labels.numpy() - first) % len(PALETTE)]
    return np.where((labels >= 0).numpy()[..., None], colours, 0.3 * rgb(image))


def islands_and_tree(image: Tensor, tree: ParseTree) -> bytes:
    """The input and each level's islands, over the tree of the largest."""
    panels = len(tree.levels) + 1
    figure = Figure(figsize=(11, 11 / max(panels, 3) + 1.15 * len(tree.levels)))
    grid = figure.add_gridspec(2, panels, height_ratios=(11 / max(panels, 3), 1.15 * len(tree.levels)), hspace=0.08)
    show(axes := figure.add_subplot(grid[0, 0]), rgb(image))
    axes.set_title("input")
    colours = [painted(image, level.labels) for level in tree.levels]
    for number, level in enumerate(tree.levels):
        show(axes := figure.add_subplot(grid[0, number + 1]), colours[number])
        axes.set_title(f"{level.name}: {sum(node.level == number for node in tree.nodes)}")
    _draw_tree(figure.add_subplot(grid[1, :]), rgb(image), tree, colours)
    return png(figure)


def island_sheet(images: Tensor, rows: Mapping[str, Sequence[Tensor]]) -> bytes:
    """A column for each image, and a titled row for each way of labelling its pixels, with -1 for none."""
    figure = Figure(figsize=(1.5 * len(images), 1.5 * (len(rows) + 1)), layout="constrained")
    grid = figure.subplots(len(rows) + 1, len(images), squeeze=False)
    for column, image in enumerate(images):
        show(grid[0, column], rgb(image))
        for axes, labels in zip(grid[1:, column], rows.values(), strict=True):
            show(axes, painted(image, labels[column]))
    for axes, title in zip(grid[:, 0], ("input", *rows), strict=True):
        axes.set_ylabel(title, fontsize=9)
    return png(figure)


def settling(image: Tensor, tree: ParseTree, history: Iterable[Tensor], steps: Iterable[int] | None = None) -> bytes:
    """A GIF with a frame for each of `history`'s states (levels, rows, columns, dim), in the final islands' colours.

    `steps` number the frames, by default from 1.
    """
    size = tuple(max(1, round(_PANEL * side / max(image.shape[1:]))) for side in (image.shape[2], image.shape[1]))
    frames = []
    for step, states in zip(steps or itertools.count(1), history, strict=False):
        frame = Image.new(
            "RGB", ((size[0] + _MARGIN) * (len(states) + 1) + _MARGIN, size[1] + _CAPTION + _MARGIN), "white"
        )
        panels = {f"step {step}": rgb(image)}
        for number, (level, vectors) in enumerate(zip(tree.levels, states.float().cpu(), strict=True)):
            panels[level.name] = _agreement(vectors, [node for node in tree.nodes if node.level == number])
        for place, (title, pixels) in enumerate(panels.items()):
            left = _MARGIN + place * (size[0] + _MARGIN)
            panel = Image.fromarray((255 * pixels).astype(np.uint8)).resize(
                (size[0], size[1]), Image.Resampling.NEAREST
            )
            frame.paste(panel, (left, _CAPTION))
            ImageDraw.Draw(frame).text((left, 4), title, fill="black", font_size=13)
        frames.append(frame)
    return encode_gif(frames, [450] * (len(frames) - 1) + [2000])


def _agreement(vectors: Tensor, nodes: list[Node]) -> NDArray[np.floating]:
    if not nodes:
        return np.zeros((*vectors.shape[:2], 3))
    cosines, nearest = (vectors @ torch.stack([node.pose for node in nodes]).T).max(2)
    strength = ((cosines - 0.3) / 0.6).clamp(0, 1).numpy()[..., None]
    colours = strength * PALETTE[nearest.numpy() % len(PALETTE)] + (1 - strength) * _UNDECIDED
    return colours * vectors.any(2).numpy()[..., None]


def _draw_tree(axes: Axes, pixels: NDArray[np.floating], tree: ParseTree, colours: list[NDArray[np.floating]]) -> None:
    """Each node is the image with only its island in colour."""
    sizes = (
        torch.stack([level.labels for level in tree.levels]).flatten().add(1).bincount(minlength=len(tree.nodes) + 1)
    )
    leaves = sorted((node for node in tree.nodes if not node.level), key=lambda node: -sizes[node.id + 1])[:_MAX_LEAVES]

    def path_from_root(node: Node) -> list[int]:
        return [*([] if node.parent is None else path_from_root(tree.nodes[node.parent])), node.id]

    under: dict[int, list[int]] = {}
    for slot, leaf in enumerate(sorted(leaves, key=path_from_root)):
        for member in path_from_root(leaf):
            under.setdefault(member, []).append(slot)
    places = {member: (np.mean(slots), 1.5 * tree.nodes[member].level) for member, slots in under.items()}
    for member, (x, y) in places.items():
        node = tree.nodes[member]
        mask = (tree.levels[node.level].labels == member).numpy()[..., None]
        thumbnail = np.where(mask, colours[node.level], 0.3 * pixels)
        half = 0.46 * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
        axes.imshow(
            thumbnail, extent=(x - half[1], x + half[1], y - half[0], y + half[0]), interpolation="nearest", zorder=2
        )
        if node.parent is not None:
            axes.plot((x, places[node.parent][0]), (y + half[0], y + 1.5 - half[0]), color="0.4", linewidth=1)
    margin = (max(len(leaves), 12) - len(leaves)) / 2 + 0.5
    axes.set(xlim=(-margin, len(leaves) - 1 + margin), ylim=(-0.5, 1.5 * len(tree.levels) - 1))
    axes.axis("off")
    if (count := sum(not node.level for node in tree.nodes)) > len(leaves):
        axes.set_title(f"The {len(leaves)} largest of {count} {tree.levels[0].name}", y=-0.15, color="0.35", fontsize=9)
