"""Equivariance: a capsule's direction should follow its object's pose, and its length should not."""

from collections.abc import Callable

import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from torch import Tensor
from torch.nn import functional

from partwhole.data import flat_motion
from partwhole.data.transforms.motions import apply_motion
from partwhole.errors import InputError
from partwhole.models.classifier import Classifier
from partwhole.models.cnn import Cnn
from partwhole.studies.comparison import COMPARED_MODELS, digit_model, mnist_test_sample
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_DIGITS, _DIM = 400, 16
_AMOUNTS = (0.0, -1.0, -0.5, 0.5, 1.0)  # strengths of each change; the first is the unchanged image


def _thickened(images: Tensor, amount: float) -> Tensor:
    """Blend towards the dilated strokes, or for a negative `amount` the eroded ones."""
    sign = 1 if amount > 0 else -1
    return images.lerp(sign * functional.max_pool2d(sign * images, 3, 1, 1), abs(amount) / 2)


CHANGES: dict[str, Callable[[Tensor, float], Tensor]] = {
    "across": lambda images, amount: apply_motion(images, flat_motion(shift=(2 * amount, 0))),
    "down": lambda images, amount: apply_motion(images, flat_motion(shift=(0, 2 * amount))),
    "angle": lambda images, amount: apply_motion(images, flat_motion(rotation=20 * amount)),
    "scale": lambda images, amount: apply_motion(images, flat_motion(scale=1.2**amount)),
    "stroke": _thickened,
}


@torch.no_grad()
def _outputs(model: Classifier, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The true class's score and direction. A CNN's direction is that of its last hidden layer."""
    (scores, capsules), true_class = model(images.to(model.device)), (torch.arange(len(labels)), labels)
    vectors = model.features(images.to(model.device)) if isinstance(model, Cnn) else capsules[true_class]
    return scores[true_class].cpu(), functional.normalize(vectors).cpu()


def responses(model: Classifier, images: Tensor, labels: Tensor, kind: str) -> tuple[Tensor, Tensor]:
    """The scores (amounts, images) and directions (amounts, images, dim) under each amount of one kind of change."""
    outputs = (_outputs(model, CHANGES[kind](images, amount), labels) for amount in _AMOUNTS)
    lengths, directions = map(torch.stack, zip(*outputs, strict=True))
    return lengths, directions


def linear_r_squared(directions: Tensor, labels: Tensor) -> float:
    """R² of a linear read-out of the amount from the change in `directions` (amounts, digits, dim).

    Each class has its own probe, on 16 principal components, fitted to half of the digits and scored on the rest.
    """
    amounts, errors = torch.tensor(_AMOUNTS[1:]), []
    for label in (labels.bincount() > 1).nonzero()[:, 0]:
        halves = (directions[1:] - directions[0])[:, labels == label].transpose(0, 1).tensor_split(2)
        (fitted, targets), (scored, true) = ((half.flatten(0, 1), amounts.repeat(len(half))) for half in halves)
        components = PCA(min(_DIM, *fitted.shape), svd_solver="full").fit(fitted)
        probe = Ridge(1e-3).fit(components.transform(fitted), targets)
        errors.append(torch.from_numpy(probe.predict(components.transform(scored))) - true)
    if not errors:
        raise InputError("No class has the two test images that a pose probe needs; give more, or use --full.")
    return 1 - float(torch.cat(errors).square().mean() / amounts.square().mean())


def tracking(lab: Lab) -> dict[str, Table]:
    images, labels = mnist_test_sample(lab, _DIGITS).batch(slice(None))
    r_squared, rotation, length_change = Table(), Table(), Table()
    for name, options in COMPARED_MODELS.items():
        model = digit_model(lab, options)[0]
        for kind in CHANGES:
            lengths, directions = responses(model, images, labels, kind)
            angles = (directions[1:] * directions[0]).sum(2).clamp(-1, 1).acos().rad2deg()
            r_squared.setdefault(name, {})[kind] = linear_r_squared(directions, labels)
            rotation.setdefault(name, {})[kind] = float(angles.mean())
            length_change.setdefault(name, {})[kind] = float((lengths[1:] - lengths[0]).abs().mean())
    r_squared["Control: the pixels"] = {
        kind: linear_r_squared(
            torch.stack([functional.normalize(change(images, k).flatten(1)) for k in _AMOUNTS]), labels
        )
        for kind, change in CHANGES.items()
    }
    return {
        "R² of reading the change from the direction": r_squared,
        "Degrees that the direction turns": rotation,
        "Change of the length, or of the CNN's score": length_change,
    }


STUDY = Study("pose", "Do capsules' directions follow the pose while their lengths stay?", (1, 3), by_name(tracking))
