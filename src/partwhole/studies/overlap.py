"""MultiMNIST: two digits, one on the other (Sabour et al. 2017, section 6)."""

import functools

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.synthetic import digits
from partwhole.drawing.sheets import image_rows
from partwhole.models.abilities import Reconstructs
from partwhole.studies.comparison import (
    CAPSULES,
    COMPARED_MODELS,
    DIGITS,
    baseline,
    classifier,
    percent,
    predict_scores,
    training_set,
)
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_PAIRS, _TEST_IMAGES, _DECODED_IMAGES, _PICTURE_IMAGES = 240_000, 10_000, 1000, 12
_STEM = {"stages": ((32, 48), (96, 96)), "stride": 2}  # that of the other studies of digits; quicker than the default
_FOREGROUND_THRESHOLD = 0.5
_COLOURS = torch.tensor([[0.9, 0.55, 0.0], [0.1, 0.45, 1.0]])  # orange and blue, which add up to white


def naming(lab: Lab) -> dict[str, Table]:
    """An answer is right if the two highest scores are those of the two digits."""
    chunks = digits.overlapping(digits.mnist("test"), lab.scaled(_TEST_IMAGES), seed=1)
    layers, classes = map(torch.cat, zip(*chunks, strict=True))
    test, accuracies, separation = Split(digits.added(layers), classes[:, 0]), Table(), Table()
    pairs = functools.cache(lambda: digits.multi_mnist(digits.mnist("train"), lab.scaled(_PAIRS), seed=100 + lab.seed))
    layers, mixed = layers[:_DECODED_IMAGES] / 255, test.batch(slice(_DECODED_IMAGES))[0]
    models = {name: each | {"model_options": each["model_options"] | _STEM} for name, each in COMPARED_MODELS.items()}
    for name, options in (models | {"Recurrent glimpses": baseline("glimpse")}).items():
        one_epoch = {"epochs": 1, "validation": 0, "augment": False, "batch_size": 64}
        model, cost = classifier(lab, "multi-mnist", lambda: training_set(pairs(), DIGITS), **one_epoch, **options)
        best = predict_scores(model, test).topk(2).indices
        accuracies[name] = {"both right, %": percent((best.sort().values == classes.sort().values).all(1)), **cost}
        if isinstance(model, Reconstructs):
            with torch.no_grad():
                vectors = model(mixed.to(lab.device)).capsules
                decoded = torch.cat(
                    [model.decode(vectors, each) for each in classes[:_DECODED_IMAGES].T.to(lab.device)], 1
                ).cpu()
            separation[name] = _separation(decoded, layers)
            if name == CAPSULES:
                rows = {"input": mixed[:_PICTURE_IMAGES], "true": _coloured(layers), "decoded": _coloured(decoded)}
                lab.keep("apart.png", image_rows(rows))
    separation["Control: the input for both"] = _separation(mixed.expand_as(layers), layers)
    return {"Naming two digits": accuracies, "Drawing each digit from its own capsule": separation}


def _separation(decoded: Tensor, true: Tensor) -> dict[str, float]:
    """How well decoded digits match the true ones. Both are (count, 2, height, width)."""
    is_foreground = true > _FOREGROUND_THRESHOLD
    is_assigned_right = (decoded > decoded.flip(1)).float() + (decoded == decoded.flip(1)) / 2
    return {
        "squared error": float((decoded - true).square().mean()),
        "ink given to its digit, %": percent(is_assigned_right[is_foreground & ~is_foreground.flip(1)]),
    }


def _coloured(layers: Tensor) -> Tensor:
    return torch.einsum("blhw,lc->bchw", layers[:_PICTURE_IMAGES], _COLOURS)


STUDY = Study("overlap", "Are two overlapping digits both named, and drawn apart?", (3, 21), by_name(naming))
