"""Viewpoints that training never showed (Hinton, Sabour and Frosst 2018, table 2)."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.data import SOLID_CLASSES, DataSet, Split, make_solids, open_data
from partwhole.data.dataset import partition
from partwhole.errors import InputError
from partwhole.studies.comparison import (
    COMPARED_MODELS,
    Options,
    baseline,
    classifier,
    percent,
    predict_scores,
    training_set,
)
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_INSTANCES, _FIRST_TEST_INSTANCE, _TEST_INSTANCES = 20, 32, 8  # objects per class
_EPOCHS, _MIN_IMAGES = 5, 27_000  # a small set gets more epochs
_TEST_SHARE = 0.3
_VIEW_NAME = re.compile(r"(?P<object>.+)-(?P<polar>\d{1,3})-(?P<azimuth>\d{1,3})")
_MATRIX = {"Matrix capsules": baseline("matrix")}
_FAMILIAR_ERROR = "familiar error, %"
_FAMILIAR: dict[str, Callable[[Tensor], Tensor]] = {
    "azimuths": lambda views: (views[:, 1] >= 300) | (views[:, 1] < 60),
    "elevations": lambda views: views[:, 2] <= 40,
}


class _Splits(NamedTuple):
    classes: tuple[str, ...]
    train: Split
    test: Split


@functools.lru_cache(1)
def _solids(instances: int, test_instances: int) -> DataSet:
    train, test = (
        make_solids(ids).split()
        for ids in (range(instances), range(_FIRST_TEST_INSTANCE, _FIRST_TEST_INSTANCE + test_instances))
    )
    return DataSet("solids", SOLID_CLASSES, train=train, test=test)


def _compare(lab: Lab, models: dict[str, Options]) -> dict[str, Table]:
    splits, tables = _splits(lab), dict[str, Table]()
    for kind in _FAMILIAR:
        tables[f"Unseen {kind}"] = {row: _scored(lab, splits, kind, options) for row, options in models.items()}
    return tables


def _scored(lab: Lab, splits: _Splits, kind: str, options: Options, until: float | None = None) -> dict[str, float]:
    """Trains on the familiar views. With `until`, it stops at that accuracy on the test objects' familiar views."""
    seen, test = _familiar(splits.train, kind), splits.test
    epochs = lab.scaled(max(_EPOCHS, round(_MIN_IMAGES / len(seen))), 1)
    # No flips: a horizontally flipped image would show an azimuth that is meant to be unseen.
    options = options | {"epochs": epochs, "size": 32, "augment": False, "augmentation": {"shift": 2}}
    options |= {"validation": 0} if until is None else {"until": until}
    data = functools.partial(training_set, seen, splits.classes, _familiar(test, kind))
    model, cost = classifier(lab, f"{lab.named('solids')}-{kind}", data, **options)
    assert test.views is not None
    is_wrong, known = predict_scores(model, test).argmax(1) != test.labels, _FAMILIAR[kind](test.views)
    return {_FAMILIAR_ERROR: percent(is_wrong[known]), "unseen error, %": percent(is_wrong[~known])} | cost


def _familiar(split: Split, kind: str) -> Split:
    assert split.views is not None
    if not len(chosen := _FAMILIAR[kind](split.views).nonzero()[:, 0]):
        raise InputError(f"The data has none of the {kind} that the study trains on; give views from all round.")
    return split.take(chosen)


def _splits(lab: Lab) -> _Splits:
    dataset = open_data(lab.data) if lab.data else _solids(lab.scaled(_INSTANCES, 1), lab.scaled(_TEST_INSTANCES, 1))
    train, test = (split and _with_named_views(split) for split in (dataset.train, dataset.test))
    if train and train.views is not None and not test:
        train, test = _hold_out_objects(train, lab.seed)
    if not train or not test or train.views is None or test.views is None:
        raise InputError(f"{lab.data} lacks objects with known views to train and test on; give {STUDY.takes}.")
    return _Splits(dataset.classes, train, test)


def _with_named_views(split: Split) -> Split:
    """With the views that its files' names give, if all of them do."""
    found = [_VIEW_NAME.fullmatch(PurePath(name).stem) for name in split.names or ()]
    if split.views is not None or not found or not all(found):
        return split
    objects, views = dict[tuple[int, str], int](), []
    for label, match in zip(split.strata().tolist(), filter(None, found), strict=True):
        number = objects.setdefault((label, match["object"]), len(objects))
        views.append([number, int(match["azimuth"]) % 360, 90 - int(match["polar"])])
    return replace(split, views=torch.tensor(views))


def _hold_out_objects(split: Split, seed: int) -> tuple[Split, Split]:
    """About three tenths of each class's objects, with all their views. Each seed takes the next ones in turn."""
    assert split.views is not None
    objects, is_held = split.views[:, 0], torch.zeros(len(split), dtype=torch.bool)
    for label in split.strata().unique():
        own = objects[split.strata() == label].unique()
        count = round(_TEST_SHARE * len(own))
        is_held |= torch.isin(objects, own.roll(-seed * count)[:count])
    return partition(split, is_held)


def vectors(lab: Lab) -> dict[str, Table]:
    return _compare(lab, COMPARED_MODELS)


def matrices(lab: Lab) -> dict[str, Table]:
    return _compare(lab, _MATRIX)


def matched(lab: Lab) -> dict[str, Table]:
    """As in the paper, the better models stop when they are as accurate on familiar views as the worst one ends."""
    splits, models = _splits(lab), COMPARED_MODELS | _MATRIX
    finished = {row: _scored(lab, splits, "azimuths", options) for row, options in models.items()}
    worst = max(row[_FAMILIAR_ERROR] for row in finished.values())
    target = max(round(1 - worst / 100, 4) - 1e-4, 1e-4)
    rows = {
        name: row if row[_FAMILIAR_ERROR] == worst else _scored(lab, splits, "azimuths", models[name], target)
        for name, row in finished.items()
    }
    return {"Unseen azimuths, after equal training": finished, "Unseen azimuths, matched on familiar views": rows}


STUDY = Study(
    "viewpoint",
    "Does a model know a solid from azimuths and elevations that it never saw?",
    (4, 25),
    by_name(vectors, matrices, matched),
    takes="smallNORB's folder, or class folders of images named OBJECT-POLAR_ANGLE-AZIMUTH, as in ETH-80",
)
