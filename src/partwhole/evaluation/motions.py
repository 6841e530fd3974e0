"""Judging a model that transforms images, on pairs that are drawn in the same way each time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.data.transforms.motions import Pairs
from partwhole.evaluation.splits import Chosen
from partwhole.models.abilities import Transforms
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.randomness import seeded
from partwhole.runtime.team import Team

NAME = "motions"
_SCORED, _MEASURED = 4000, 512  # pairs: for a report, and for each epoch
_AT_ONCE = 256
_ACTIVE = 0.25  # of the highest mean presence, above which a capsule is active
_SHOWN = 12


class Tracking(NamedTuple):
    """How each capsule's pose outputs changed between the images of each pair."""

    expected: Tensor  # (pairs, capsules, numbers): by the true motion
    observed: Tensor
    weights: Tensor  # (pairs, capsules): the geometric mean of the two presences

    @property
    def active(self) -> Tensor:
        return self.weights.mean(0) >= _ACTIVE * self.weights.mean(0).max()

    def fits(self) -> tuple[Tensor, Tensor]:
        """Each capsule's slope and R², of a weighted line through the origin."""
        x, y, weights = self.expected, self.observed, self.weights[..., None]
        xx, xy, yy = ((weights * a * b).sum((0, 2)) + 1e-12 for a, b in ((x, x), (x, y), (y, y)))
        return xy / xx, xy * xy / (xx * yy)


def measure(model: Model, split: Split, team: Team) -> tuple[dict[str, float], str | None]:
    report = _report(model, split, (), _MEASURED)
    return {key: report[key] for key in ("loss", "error", "copy_error", "slope")}, None


def closing_passes(train: Split, validation: Split | None) -> int:
    return 8 * min(len(validation or train), _MEASURED)


def assess(
    model: Model, chosen: Chosen, steps: int | None, display: Display
) -> tuple[dict[str, Any], Callable[[], dict[str, bytes]]]:
    classes = chosen.found.classes if chosen.split.has_labels else ()
    return _report(model, chosen.split, classes, _SCORED), lambda: _pictures(model, chosen.split)


def illustrate(model: Model, split: Split, examples: Tensor) -> dict[str, bytes]:
    return _pictures(model, split)


@torch.no_grad()
def _report(model: Model, split: Split, classes: Sequence[str], most: int) -> dict[str, Any]:
    """Errors are mean squared ones, and a ratio compares one with that of copying the input."""
    assert isinstance(model, Transforms)
    indices, errors, uppers, losses = even_sample(split, most), [], [], []
    for images, pairs in (batches := list(_pairs(model, split, indices))):
        errors.append(
            torch.stack([(x - pairs.after).square().mean((1, 2, 3)) for x in (model(images, pairs.motions), images)])
        )
        losses.append(len(images) * sum(model.loss(images, pairs).values()))
        if model.config.upper_capsules:
            *guesses, wanted = model.upper_outputs(images, pairs)
            uppers.append(torch.stack([(guess - wanted).square().sum() for guess in guesses]))
    both, tracking = torch.cat(errors, 1).cpu(), _tracking(model, batches)
    slopes, shares = (values[tracking.active] for values in tracking.fits())
    labels = split.strata()[indices]
    return {
        "images": len(indices),
        "loss": float(sum(losses)) / len(indices),
        "error": float(both[0].mean()),
        "copy_error": float(both[1].mean()),
        "error_ratio": _ratio(both.sum(1)),
        "per_class": {
            name: {"error_ratio": _ratio(both[:, labels == k].sum(1))} for k, name in enumerate(classes) if k in labels
        },
        "upper_error_ratio": _ratio(torch.stack(uppers).sum(0)) if uppers else None,
        "active_capsules": len(slopes),
        "slope": float(slopes.median()),
        "r_squared": float(shares.median()),
    }


@torch.no_grad()
def _pictures(model: Model, split: Split) -> dict[str, bytes]:
    from partwhole import pictures

    assert isinstance(model, Transforms)
    batches = list(_pairs(model, split, even_sample(split, 2 * _AT_ONCE)))
    (images, pairs), tracking = batches[0], _tracking(model, batches)
    rows = {"input": images, "output": model(images, pairs.motions), "target": pairs.after}
    order = tracking.weights.mean(0).argsort(descending=True)
    expected, observed = (values[:, order] for values in tracking[:2])
    return {
        "transformations.png": pictures.image_rows({name: row[:_SHOWN] for name, row in rows.items()}),
        "fields.png": pictures.generative_fields(model.generative_fields()[order], order.tolist()),
        "poses.png": pictures.pose_tracking(expected, observed, order.tolist(), tracking.fits()[0][order].tolist()),
    }


def _pairs(model: Model, split: Split, indices: Tensor) -> Iterator[tuple[Tensor, Pairs]]:
    for number, few in enumerate(indices.split(_AT_ONCE)):
        with seeded(number):
            images, pairs = model.lesson(split, few)
        yield images.to(model.device), pairs.to(model.device)


def _tracking(model: Transforms, batches: list[tuple[Tensor, Pairs]]) -> Tracking:
    found = []
    for images, pairs in batches:
        before, after = model.recognise(images), model.recognise(pairs.after)
        changes = (poses - before.poses for poses in (model.move(before.poses, pairs.motions), after.poses))
        found.append([*(change.flatten(2) for change in changes), (before.presences * after.presences).sqrt()])
    return Tracking(*(torch.cat(column).float().cpu() for column in zip(*found, strict=True)))


def _ratio(errors: Tensor) -> float | None:
    return float(errors[0] / errors[1]) if errors[1] else None
