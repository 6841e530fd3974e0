"""Photographs, whose backgrounds no capsule explains (Sabour et al. 2017, section 7)."""

import functools
from typing import cast

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import sample
from partwhole.models.classifier import Classifier
from partwhole.studies.comparison import (
    CAPSULES,
    CNN,
    COMPARED_MODELS,
    accuracy,
    capsules,
    classifier,
    percent,
    preprocess,
    train_and_test,
    training_set,
)
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table
from partwhole.tasks.common.batches import encoded

BACKBONE = "facebook/dinov2-small"
_EPOCHS = 4
_BACKBONE_TRAIN, _BACKBONE_TEST, _SIDE = 500, 1000, 112  # image counts, and the backbone's input size
_MODELS = {CAPSULES: capsules(), "Capsules, none of the above": capsules(none_of_the_above=True)} | COMPARED_MODELS


def scratch(lab: Lab) -> dict[str, Table]:
    (dataset, test), table = train_and_test(lab, "cifar10"), Table()
    assert dataset.train is not None
    train, test = (sample(split, lab.scaled(len(split), 40)) for split in (dataset.train, test))
    for name, options in _MODELS.items():
        data = functools.partial(training_set, train, dataset.classes)
        model, cost = classifier(lab, lab.named("cifar10"), data, epochs=_EPOCHS, validation=0, **options)
        table[name] = {"accuracy, %": accuracy(model, test), **cost}
    return {"From scratch": table}


def backbone(lab: Lab) -> dict[str, Table]:
    """The baseline is a linear layer on the same features."""
    (dataset, test), table = train_and_test(lab, "cifar10"), Table()
    assert dataset.train is not None
    train, test = sample(dataset.train, lab.scaled(_BACKBONE_TRAIN, 40)), sample(test, lab.scaled(_BACKBONE_TEST, 40))
    features: Split | None = None
    for name, options in ((name, options) for name, options in _MODELS.items() if name != CNN):
        fields = options["model_options"] | {"backbone": BACKBONE, "backbone_side": _SIDE}
        data, chosen = functools.partial(training_set, train, dataset.classes), {"model": "pretrained", "validation": 0}
        epochs = lab.scaled(20, 1)
        model, cost = classifier(lab, lab.named("cifar10"), data, **chosen, epochs=epochs, model_options=fields)
        features = features or encoded(model, preprocess(model, test))
        scores = cast(Classifier, model.trainable_module).classify(features.batch(slice(None))[0].to(lab.device))
        table[name] = {"accuracy, %": percent(scores.argmax(1).cpu() == test.labels), **cost}
    assert features is not None
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    linear.fit(_pooled(encoded(model, preprocess(model, train))), train.labels)
    predicted = torch.from_numpy(linear.predict(_pooled(features)))
    return {"On a frozen backbone": table | {"Linear layer": {"accuracy, %": percent(predicted == test.labels)}}}


def _pooled(features: Split) -> Tensor:
    return features.batch(slice(None))[0].mean((2, 3))


STUDY = Study(
    "natural",
    "Do capsules hold up on photographs?",
    (3, 17),
    by_name(scratch, backbone),
    takes="SVHN's folder, or any labelled images that train takes",
)
