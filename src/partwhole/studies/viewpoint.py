"""Viewpoints that training never showed (Hinton, Sabour and Frosst 2018, table 2)."""

import functools
from collections.abc import Callable

from torch import Tensor

from partwhole.data import SOLID_CLASSES, DataSet, Split, make_solids, open_data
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
_EPOCHS = 5
_FAMILIAR: dict[str, Callable[[Tensor], Tensor]] = {
    "azimuths": lambda views: (views[:, 1] >= 300) | (views[:, 1] <= 40),
    "elevations": lambda views: views[:, 2] <= 40,
}


@functools.lru_cache(1)
def _solids(instances: int, test_instances: int) -> DataSet:
    train, test = (
        make_solids(ids).split()
        for ids in (range(instances), range(_FIRST_TEST_INSTANCE, _FIRST_TEST_INSTANCE + test_instances))
    )
    return DataSet("solids", SOLID_CLASSES, train=train, test=test)


def _compare(lab: Lab, models: dict[str, Options]) -> dict[str, Table]:
    dataset = open_data(lab.data) if lab.data else _solids(lab.scaled(_INSTANCES, 1), lab.scaled(_TEST_INSTANCES, 1))
    train, test, tables = dataset.train, dataset.test, dict[str, Table]()
    if not train or not test or train.views is None or test.views is None:
        raise InputError(f"{lab.data} lacks a training or test split with known views; give {STUDY.takes}.")
    # No flips: a horizontally flipped image would show an azimuth that is meant to be unseen.
    fixed = {"size": 32, "validation": 0, "augment": False, "augmentation": {"shift": 2}}
    for kind, is_familiar in _FAMILIAR.items():
        seen: Split = train.take(is_familiar(train.views).nonzero()[:, 0])
        data, name = functools.partial(training_set, seen, dataset.classes), f"{lab.named('solids')}-{kind}"
        for row, options in models.items():
            model, cost = classifier(lab, name, data, epochs=lab.scaled(_EPOCHS, 1), **fixed, **options)
            is_wrong, known = predict_scores(model, test).argmax(1) != test.labels, is_familiar(test.views)
            errors = {"familiar error, %": percent(is_wrong[known]), "unseen error, %": percent(is_wrong[~known])}
            tables.setdefault(f"Unseen {kind}", {})[row] = errors | cost
    return tables


def vectors(lab: Lab) -> dict[str, Table]:
    return _compare(lab, COMPARED_MODELS)


def matrices(lab: Lab) -> dict[str, Table]:
    return _compare(lab, {"Matrix capsules": baseline("matrix")})


STUDY = Study(
    "viewpoint",
    "Does a model know a solid from azimuths and elevations that it never saw?",
    (2, 16),
    by_name(vectors, matrices),
    takes="smallNORB's folder, with its -dat, -cat and -info files",
)
