"""What a transforming auto-encoder has learned."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.drawing.canvas import png
from partwhole.drawing.sheets import image_rows
from partwhole.models.abilities import Transforms
from partwhole.models.base import Model
from partwhole.tasks.transform.metrics import BATCH_SIZE, seeded_pairs, track_poses

_MAX_CAPSULES, _MAX_UNITS, _MAX_PLOTS = 32, 20, 10
_SHOWN_PAIRS = 12


def generative_fields(fields: Tensor, numbers: Sequence[int]) -> bytes:
    """A row for each capsule of `fields` (capsules, units, channels, height, width). Red adds ink, blue removes it."""
    shown = fields[:_MAX_CAPSULES, :_MAX_UNITS].float().mean(2).cpu()
    shown = torch.nn.functional.pad(shown / shown.abs().amax((1, 2, 3), keepdim=True), (0, 1, 0, 1), value=torch.nan)
    capsules, units, height, _ = shown.shape
    figure = Figure(figsize=(0.5 * units + 1, 0.5 * capsules + 0.5), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shown.transpose(1, 2).flatten(2).flatten(0, 1).numpy(), cmap="RdBu_r", vmin=-0.7, vmax=0.7)
    axes.set(xticks=[], xlabel="Generation unit", ylabel="Capsule, the most present first")
    axes.set_yticks((np.arange(capsules) + 0.5) * height, [str(number) for number in numbers[:capsules]])
    return png(figure)


def pose_tracking(expected: Tensor, observed: Tensor, numbers: Sequence[int], slopes: Sequence[float]) -> bytes:
    """For the first capsules of (pairs, capsules, numbers): how the outputs changed, against how they should have."""
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    for index, axes in enumerate(figure.subplots(2, _MAX_PLOTS // 2).flat):
        if index >= len(numbers):
            axes.axis("off")
            continue
        axes.plot(expected[:, index].flatten(), observed[:, index].flatten(), ".", markersize=2, alpha=0.25)
        axes.axline((0, 0), slope=1, color="0.4", linewidth=0.8)
        axes.set_title(f"capsule {numbers[index]}: slope {slopes[index]:.2f}", fontsize=9)
    figure.supxlabel("Change that the true motion implies")
    figure.supylabel("Change of the pose output")
    return png(figure)


@torch.no_grad()
def run_pictures(model: Model, split: Split) -> dict[str, bytes]:
    assert isinstance(model, Transforms)
    batches = list(seeded_pairs(model, split, even_sample(split, 2 * BATCH_SIZE)))
    (images, pairs), tracking = batches[0], track_poses(model, batches)
    rows = {"input": images, "output": model(images, pairs.motions), "target": pairs.after}
    order = tracking.weights.mean(0).argsort(descending=True)
    expected, observed = (values[:, order] for values in tracking[:2])
    return {
        "transformations.png": image_rows({name: row[:_SHOWN_PAIRS] for name, row in rows.items()}),
        "fields.png": generative_fields(model.generative_fields()[order], order.tolist()),
        "poses.png": pose_tracking(expected, observed, order.tolist(), tracking.fits()[0][order].tolist()),
    }
