"""Corrupted and adversarial digits, and their detection by reconstruction (Frosst, Sabour and Hinton 2018)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.resampling import average_pool
from partwhole.drawing.sheets import image_rows
from partwhole.models.abilities import ReportsReconstructionError
from partwhole.models.classifier import Classifier
from partwhole.runtime.randomness import seeded
from partwhole.studies.comparison import COMPARED_MODELS, auroc, digit_model, mnist_test_sample, percent
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_TEST_IMAGES = 500
_NOISE, _PATCH, _FRAGMENTS, _FRAGMENT_SIDE = 0.3, 10, 4, 6
_EPSILON, _STEPS, _CANDIDATES = 0.1, 20, 8  # the attacks' L∞ budget, PGD's steps, and pixels tried


def _square(images: Tensor, side: int) -> Tensor:
    """A mask of one randomly placed square in each image."""
    places = torch.arange(images.shape[2]) - torch.randint(images.shape[2] - side + 1, (2, len(images), 1, 1))
    rows, columns = ((places >= 0) & (places < side)).to(images.device)
    return rows[..., None] & columns[:, :, None]


def _cluttered(images: Tensor) -> Tensor:
    """Overlay random fragments of other digits."""
    fragments = [
        images.roll((k + 1, 9 * k, 14), (0, 2, 3)) * _square(images, _FRAGMENT_SIDE) for k in range(3 * _FRAGMENTS)
    ]
    return torch.stack([images, *fragments]).amax(0)


CORRUPTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "noise": lambda images: (images + _NOISE * torch.randn(images.shape).to(images)).clamp(0, 1),
    "occlusion": lambda images: images * ~_square(images, _PATCH),
    "clutter": _cluttered,
    "white border": lambda images: functional.pad(images[..., 2:-2, 2:-2], [2] * 4, value=1),
    "wide margin": lambda images: average_pool(functional.pad(images, [7] * 4), images.shape[2:]),
}


def _log_margin(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    """The true class's log score minus the best other's. Logarithms keep a gradient where scores saturate."""
    logs = model(images).scores.clamp_min(1e-30).log()
    return logs.gather(1, labels[:, None])[:, 0] - logs.scatter(1, labels[:, None], -math.inf).amax(1)


def _gradient(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    images = images.detach().requires_grad_()
    return torch.autograd.grad(_log_margin(model, images, labels).sum(), images)[0]


def pgd_attack(model: Classifier, images: Tensor, labels: Tensor, steps: int) -> Tensor:
    """FGSM for one step, and PGD for more."""
    changed = images
    for _ in range(steps):
        changed = changed - min(2.5 / steps, 1) * _EPSILON * _gradient(model, changed, labels).sign()
        changed = changed.clamp(images - _EPSILON, images + _EPSILON).clamp(0, 1)
    return changed


def one_pixel_attack(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    """The worst of the few pixels that the gradient suggests, set to black or white."""
    gradient, flat = _gradient(model, images, labels).flatten(1), images.flatten(1)
    extremes = (gradient < 0).to(flat)
    pixels = (gradient * (flat - extremes)).topk(_CANDIDATES).indices.T[..., None]
    candidates = torch.stack([flat.scatter(1, pixel, extremes.gather(1, pixel)).view_as(images) for pixel in pixels])
    with torch.no_grad():
        worst = torch.stack([_log_margin(model, each, labels) for each in candidates]).argmin(0)
    return candidates[worst, torch.arange(len(images))]


def changes(lab: Lab) -> dict[str, Table]:
    clean, labels = (each.to(lab.device) for each in mnist_test_sample(lab, _TEST_IMAGES).batch(slice(None)))
    with seeded(0):
        corrupted = {kind: change(clean) for kind, change in CORRUPTIONS.items()}
    accuracies, detection = Table(), Table()
    for name, options in COMPARED_MODELS.items():
        model = digit_model(lab, options)[0].requires_grad_(False)
        changed = corrupted | {"one pixel": one_pixel_attack(model, clean, labels)}
        changed |= {"FGSM": pgd_attack(model, clean, labels, 1), "PGD": pgd_attack(model, clean, labels, _STEPS)}
        scores = {kind: model.classify(images) for kind, images in ({"clean": clean} | changed).items()}
        accuracies[name] = {kind: percent(each.argmax(1) == labels) for kind, each in scores.items()}
        detection[f"{name}: low score"] = {
            kind: auroc(scores["clean"].amax(1), scores[kind].amax(1)) for kind in changed
        }
        if isinstance(model, ReportsReconstructionError):
            clean_errors = model.classify_with_error(clean)[1]
            detection[f"{name}: reconstruction"] = {
                kind: auroc(model.classify_with_error(images)[1], clean_errors) for kind, images in changed.items()
            }
    lab.keep("examples.png", image_rows({kind: images[:10].cpu() for kind, images in changed.items()}))
    return {"Accuracy in %": accuracies, "AUROC of telling changed images from clean ones": detection}


STUDY = Study("robustness", "Do damage and attacks mislead a model, and can it tell?", (1, 3), by_name(changes))
