"""An inspected image with its heat map and findings, the parts that training found, and a test set's results."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.input_transform import size_of
from partwhole.drawing.canvas import literal, png, rgb, show
from partwhole.models.inspector.findings import Areas, usual_count
from partwhole.models.inspector.model import Inspector, Outputs
from partwhole.models.inspector.results import Inspection
from partwhole.models.inspector.thresholds import format_threshold
from partwhole.parsing.island_pictures import PALETTE
from partwhole.tasks.common.editing import preview

PARTS, SCORES, MISTAKES = "parts.png", "scores.png", "mistakes.png"
_SIDE = 640  # the longest, of an image in a picture
_INCHES = 3.8
_PART_EXAMPLES = 4
_HEAT = "YlOrRd"
_BOX_COLOR = "cyan"
_TAG_ROOM = 0.06  # of the image's height
_MIN_BOX = 0.1  # of the image's height. A smaller box would hide the defect that it marks.


def inspection_picture(model: Inspector, image: Tensor, result: Inspection, outputs: Outputs) -> bytes:
    """The image with its findings, its heat map, and the nearest good piece turned to lie as this one does."""
    small = shrunk_for_picture(image)
    width, height = _panel(small)
    lines = [textwrap.shorten(f"{k}. {each.message}", 120) for k, each in enumerate(result.findings, 1)]
    figure = Figure(figsize=(max(3 * width + 0.9, 6), height + 1), layout="constrained")
    own, heat, good = figure.subplots(1, 3)
    verdict = "Defective" if result.defective else "Good"
    title = f"{verdict}: score {result.score:.3f}, threshold {format_threshold(result.threshold)}"
    figure.suptitle(f"{literal(path_ending(result.path, 70))}\n{title}" if result.path else title, fontweight="bold")
    figure.text(0.01, -0.01, "\n".join(map(literal, lines)), va="top")
    for axes in (own, heat):
        show(axes, rgb(small))
    own.set_title("Findings")
    _draw_findings(own, result, small.shape[2] / image.shape[2])
    heat.set_title("Heat map")
    figure.colorbar(_draw_heat(heat, small, result), ax=heat, label="Score", shrink=0.8, fraction=0.05)
    if result.nearest is None:
        good.set_axis_off()
        return png(figure)
    show(good, rgb(model.nearest_good_piece(image, outputs, size_of(small))))
    good.set_title(f"Nearest good piece\n{literal(result.nearest, 30)}")
    return png(figure)


def parts_picture(model: Inspector) -> bytes:
    """The map of the parts over one good piece, and the parts as they are found in a few that differ."""
    head = model.head
    previews = head.previews.cpu() / 255
    chosen = torch.linspace(0, len(previews) - 1, min(len(previews), _PART_EXAMPLES)).round().long()
    probs = head.example_parts.cpu().float().movedim(3, 1)
    width, height = _panel(previews[0])
    figure = Figure(figsize=(0.8 * len(chosen) * width + 2.5, 1.6 * height + 0.5), layout="constrained")
    plain, tinted = figure.subplots(2, len(chosen), squeeze=False)
    for index, above, below in zip(chosen.tolist(), plain, tinted, strict=True):
        show(above, pixels := rgb(previews[index]))
        above.set_title(literal(model.task_state["examples"][index], 20), fontsize=9)
        labels = _labels(probs[index, None], size_of(previews))[0]
        grey = pixels.mean(2, keepdims=True)
        show(below, np.where(labels[..., None] > 0, 0.45 * grey + 0.55 * PALETTE[(labels - 1) % len(PALETTE)], grey))
        for part in range(1, probs.shape[1]):
            _number(below, labels == part, part)
    keys = [
        Patch(color=PALETTE[k % len(PALETTE)], label=f"{_numbered(k + 1, name)}{_times(each)}")
        for k, (name, each) in enumerate(zip(model.part_names, model.good_areas(), strict=True))
    ]
    figure.legend(handles=keys, loc="outside right upper", frameon=False, title="Parts")
    return png(figure)


def scores_picture(scores: Mapping[str, Sequence[float]], threshold: float) -> bytes:
    """A row of dots for each kind of image."""
    figure = Figure(figsize=(7, 1.2 + 0.4 * len(scores)), layout="constrained")
    axes, jitter = figure.subplots(), np.random.default_rng(0)
    for row, values in enumerate(scores.values()):
        axes.plot(values, row + jitter.uniform(-0.25, 0.25, len(values)), ".", alpha=0.7)
    axes.axvline(threshold, color="black", linestyle="--", label=f"threshold {format_threshold(threshold)}")
    axes.set(xscale="log", xlabel="Anomaly score, on a log scale. Each dot is a photo", ylim=(len(scores) - 0.5, -0.5))
    axes.set_yticks(range(len(scores)), [literal(name, 48) for name in scores])
    low, high = axes.get_xlim()
    ticks = [each for each in (0.5, 0.7, 1, 1.2, 1.5, 2, 3, 5, 10, 20, 50, 100) if low <= each <= high]
    axes.set_xticks(ticks, [f"{each:g}" for each in ticks])
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", frameon=False)
    return png(figure)


def mistakes_picture(mistakes: Sequence[tuple[str, Tensor, Inspection]]) -> bytes:
    """Heat maps under their titles, over images that are already shrunk."""
    columns = min(len(mistakes), 4)
    rows, (width, height) = math.ceil(len(mistakes) / columns), _panel(mistakes[0][1])
    size = max(columns * max(0.7 * width, 2), 4), rows * (0.7 * height + 0.5) + 0.4
    figure, threshold = Figure(figsize=size, layout="constrained"), format_threshold(mistakes[0][2].threshold)
    key = f"Yellow to red: a higher score than in good pieces.\nWhite outline: above the threshold of {threshold}."
    figure.supxlabel(key, fontsize=9)
    for number, (title, image, result) in enumerate(mistakes, 1):
        show(axes := figure.add_subplot(rows, columns, number), rgb(image))
        _draw_heat(axes, image, result)
        axes.set_title(literal(title), fontsize=9)
    return png(figure)


def path_ending(path: str, longest: int) -> str:
    """The end of a path tells photos apart, where its start is the same for all."""
    return path if len(path) <= longest else "…" + path[1 - longest :]


def shrunk_for_picture(image: Tensor) -> Tensor:
    return preview(image, _SIDE)


def _panel(image: Tensor) -> tuple[float, float]:
    """Its width and height in inches."""
    height, width = (max(_INCHES * side / max(image.shape[1:]), 1.2) for side in image.shape[1:])
    return width, height


def _draw_findings(axes: Axes, result: Inspection, zoom: float) -> None:
    height = axes.get_ylim()[0]
    for number, finding in enumerate(result.findings, 1):
        top, left, bottom, right = (zoom * edge - 0.5 for edge in finding.region)
        rows, columns = (max(_MIN_BOX * height - side, 0) / 2 for side in (bottom - top, right - left))
        top, left, bottom, right = top - rows, left - columns, bottom + rows, right + columns
        axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=_BOX_COLOR))
        axes.plot(*(zoom * each - 0.5 for each in finding.peak), "+", color=_BOX_COLOR, scalex=False, scaley=False)
        # Outside the box, since a tag can be larger than a small defect. At the top it would run into the title.
        corner, side = (bottom, "top") if top < _TAG_ROOM * height else (top, "bottom")
        axes.text(left, corner, str(number), va=side, fontsize=9, bbox={"color": _BOX_COLOR, "pad": 1})


def _draw_heat(axes: Axes, image: Tensor, result: Inspection) -> ScalarMappable:
    """It is clear up to what is usual in good pieces, and outlined above the threshold."""
    low = min(1.0, 0.8 * result.threshold)
    scale = ScalarMappable(
        Normalize(low, max(result.score * (result.frame is not None), 1.3 * result.threshold)), _HEAT
    )
    if result.heat_map is not None:
        heat = functional.interpolate(result.heat_map[None, None], size_of(image), mode="bilinear")[0, 0].numpy()
        colors = colormaps[_HEAT](shares := np.asarray(scale.norm(heat)).clip(0, 1))
        colors[..., 3] = 0.8 * np.sqrt(shares)
        axes.imshow(colors)
        if heat.max() > result.threshold > heat.min() and min(heat.shape) > 1:
            axes.contour(heat, [result.threshold], colors="white", linewidths=0.8)
    return scale


def _labels(probs: Tensor, size: Sequence[int]) -> np.ndarray:
    return functional.interpolate(probs, list(size), mode="bicubic").argmax(1).numpy()


def _number(axes: Axes, mask: np.ndarray, number: int) -> None:
    """At the deepest point of the part."""
    if mask.any():
        row, column = np.unravel_index(ndimage.distance_transform_edt(np.pad(mask, 1)).argmax(), np.add(mask.shape, 2))
        box = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.8}
        axes.text(float(column) - 1, float(row) - 1, str(number), ha="center", va="center", fontsize=8, bbox=box)


def _numbered(number: int, name: str) -> str:
    return name if name == f"part {number}" else f"{number}: {literal(name, 24)}"


def _times(areas: Areas) -> str:
    """The count of a part that has several instances, and nearly always as many."""
    usual = usual_count(areas)
    return f" ×{usual}" if usual and usual > 1 else ""
