"""Metrics of a model that transforms images, on seeded pairs of images so that they are repeatable."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample
from partwhole.data.transforms.motions import Pairs
from partwhole.models.abilities import Transforms
from partwhole.models.base import Model
from partwhole.runtime.randomness import seeded

BATCH_SIZE = 256
_ACTIVE = 0.25  # of the highest mean presence, above which a capsule is active


class Tracking(NamedTuple):
    """How each capsule's pose outputs changed between the images of each pair."""

    expected: Tensor  # (pairs, capsules, numbers): by the true motion
    observed: Tensor
    weights: Tensor  # (pairs, capsules): the geometric mean of the two presences

    @property
    def active(self) -> Tensor:
        return self.weights.mean(0) >= _ACTIVE * self.weights.mean(0).max()

    def fits(self) -> tuple[Tensor, Tensor]:
        """Each capsule's slope and R² in a weighted least-squares fit of a line through the origin."""
        x, y, weights = self.expected, self.observed, self.weights[..., None]
        xx, xy, yy = ((weights * a * b).sum((0, 2)) + 1e-12 for a, b in ((x, x), (x, y), (y, y)))
        return xy / xx, xy * xy / (xx * yy)


@torch.no_grad()
def report(model: Model, split: Split, classes: Sequence[str], max_pairs: int) -> dict[str, Any]:
    """Errors are mean squared errors. Each ratio divides one by the error of copying the input unchanged."""
    assert isinstance(model, Transforms)
    indices, errors, uppers, losses = even_sample(split, max_pairs), [], [], []
    for images, pairs in (batches := list(seeded_pairs(model, split, indices))):
        errors.append(
            torch.stack([(x - pairs.after).square().mean((1, 2, 3)) for x in (model(images, pairs.motions), images)])
        )
        losses.append(len(images) * sum(model.loss(images, pairs).values()))
        if model.config.upper_capsules:
            *guesses, wanted = model.upper_outputs(images, pairs)
            uppers.append(torch.stack([(guess - wanted).square().sum() for guess in guesses]))
    both, tracking = torch.cat(errors, 1).cpu(), track_poses(model, batches)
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


def seeded_pairs(model: Model, split: Split, indices: Tensor) -> Iterator[tuple[Tensor, Pairs]]:
    for number, few in enumerate(indices.split(BATCH_SIZE)):
        with seeded(number), model.evaluating():
            images, pairs = model.get_batch(split, few)
        yield images.to(model.device), pairs.to(model.device)


def track_poses(model: Transforms, batches: list[tuple[Tensor, Pairs]]) -> Tracking:
    found = []
    for images, pairs in batches:
        before, after = model.recognise(images), model.recognise(pairs.after)
        changes = (poses - before.poses for poses in (model.move(before.poses, pairs.motions), after.poses))
        found.append([*(change.flatten(2) for change in changes), (before.presences * after.presences).sqrt()])
    return Tracking(*(torch.cat(column).float().cpu() for column in zip(*found, strict=True)))


def _ratio(errors: Tensor) -> float | None:
    return float(errors[0] / errors[1]) if errors[1] else None
