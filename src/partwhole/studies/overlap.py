"""MultiMNIST: two digits, one on the other (Sabour et al. 2017, section 6)."""

import functools

import torch
from torch import Tensor

from partwhole import pictures
from partwhole.data import Split, digits
from partwhole.models.abilities import Reconstructs
from partwhole.studies.contenders import (
    CAPSULES,
    CONTENDERS,
    DIGITS,
    baseline,
    classifier,
    percent,
    scores_of,
    training_set,
)
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_PAIRS, _SCORED, _DRAWN, _SHOWN = 240_000, 10_000, 1000, 12
_INKED = 0.5
_COLOURS = torch.tensor([[0.9, 0.55, 0.0], [0.1, 0.45, 1.0]])  # orange and blue, which add up to white


def naming(lab: Lab) -> dict[str, Table]:
    """An answer is right if the two highest scores are those of the two digits."""
    chunks = digits.overlapping(digits.mnist("test"), lab.scaled(_SCORED), seed=1)
    layers, classes = map(torch.cat, zip(*chunks, strict=True))
    test, named, drawn = Split(digits.added(layers), classes[:, 0]), Table(), Table()
    pairs = functools.cache(lambda: digits.multi_mnist(digits.mnist("train"), lab.scaled(_PAIRS), seed=100 + lab.seed))
    layers, mixed = layers[:_DRAWN] / 255, test.batch(slice(_DRAWN))[0]
    for name, options in (CONTENDERS | {"Recurrent glimpses": baseline("glimpse")}).items():
        once = {"epochs": 1, "validation": 0, "augment": False, "batch_size": 64}
        model, cost = classifier(lab, "multi-mnist", lambda: training_set(pairs(), DIGITS), **once, **options)
        best = scores_of(model, test).topk(2).indices
        named[name] = {"both right, %": percent((best.sort().values == classes.sort().values).all(1)), **cost}
        if isinstance(model, Reconstructs):
            with torch.no_grad():
                vectors = model(mixed.to(lab.device)).capsules
                apart = torch.cat([model.decode(vectors, each) for each in classes[:_DRAWN].T.to(lab.device)], 1).cpu()
            drawn[name] = _separation(apart, layers)
            if name == CAPSULES:
                rows = {"input": mixed[:_SHOWN], "true": _coloured(layers), "drawn": _coloured(apart)}
                lab.keep("apart.png", pictures.image_rows(rows))
    drawn["Control: the input for both"] = _separation(mixed.expand_as(layers), layers)
    return {"Naming two digits": named, "Drawing each digit from its own capsule": drawn}


def _separation(drawn: Tensor, true: Tensor) -> dict[str, float]:
    """Both are (count, 2, height, width)."""
    is_inked = true > _INKED
    is_given_right = (drawn > drawn.flip(1)).float() + (drawn == drawn.flip(1)) / 2
    return {
        "squared error": float((drawn - true).square().mean()),
        "ink given to its digit, %": percent(is_given_right[is_inked & ~is_inked.flip(1)]),
    }


def _coloured(layers: Tensor) -> Tensor:
    return torch.einsum("blhw,lc->bchw", layers[:_SHOWN], _COLOURS)


STUDY = Study("overlap", "Are two overlapping digits both named, and drawn apart?", (3, 21), by_name(naming))
