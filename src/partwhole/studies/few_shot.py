"""Learning from few images, and with few weights."""

import functools
import math

import torch

from partwhole.data import DataSet, Split
from partwhole.data.dataset import sample
from partwhole.data.scan import scan_images
from partwhole.studies.comparison import (
    CAPSULES,
    CNN,
    COMPARED_MODELS,
    UNIFORM,
    Options,
    accuracy,
    baseline,
    capsules,
    classifier,
    train_and_test,
    training_set,
)
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_SHOTS = (1, 10, 100, 1000)
_STEPS, _BATCH, _TEST_IMAGES = 300, 32, 5000
_WIDTHS = (4, 12, 32)  # of the stem's first convolution
_MAX_PIXELS = 64 * 64


def _accuracy(lab: Lab, dataset: DataSet, test: Split, shots: int, options: Options) -> tuple[float, dict[str, float]]:
    """The test accuracy and cost after training on `shots` images per class, for about `_STEPS` steps."""
    assert dataset.train is not None
    shuffled = dataset.train.take(torch.randperm(len(dataset.train), generator=torch.Generator().manual_seed(lab.seed)))
    subset = sample(shuffled, shots * len(dataset.classes))
    epochs = math.ceil(lab.scaled(_STEPS, 2) / math.ceil(len(subset) / _BATCH))
    size = scan_images(subset).size_within(_MAX_PIXELS)
    data, fixed = functools.partial(training_set, subset, dataset.classes), {"batch_size": _BATCH, "validation": 0}
    model, cost = classifier(lab, f"{lab.named('mnist')}-{shots}", data, epochs=epochs, size=size, **fixed, **options)
    return accuracy(model, sample(test, lab.scaled(_TEST_IMAGES, 40))), cost


def _shot_counts(lab: Lab, dataset: DataSet) -> list[int]:
    assert dataset.train is not None
    available = min(int(dataset.train.counts(len(dataset.classes)).min()), lab.scaled(_SHOTS[-1], 1))
    return sorted({min(shots, max(available, 1)) for shots in _SHOTS})


def images(lab: Lab) -> dict[str, Table]:
    dataset, test = train_and_test(lab, "mnist")
    table = {
        name: {str(shots): _accuracy(lab, dataset, test, shots, options)[0] for shots in _shot_counts(lab, dataset)}
        for name, options in COMPARED_MODELS.items()
    }
    return {"Accuracy in %, against training images of each class": table}


def weights(lab: Lab) -> dict[str, Table]:
    """Columns are the capsule models' parameter counts. Each CNN's count is within a few percent of that."""
    (dataset, test), table = train_and_test(lab, "mnist"), Table()
    shots = _shot_counts(lab, dataset)[-1]
    for width in _WIDTHS:
        stem = {"stages": [[width, width * 3 // 2], [3 * width, 3 * width]], "stride": 2, "global_pool": False}
        types, dim, column = math.ceil(width / 8), min(width, 16), None
        models = {
            CAPSULES: capsules(**stem, primary_types=types, class_dim=dim),
            UNIFORM: capsules(**stem, primary_types=types, class_dim=dim, routing="uniform"),
            CNN: baseline("cnn", **stem, channels=8 * types, width=dim * len(dataset.classes)),
        }
        for name, options in models.items():
            right, cost = _accuracy(lab, dataset, test, shots, options)
            column = column or str(cost["weights"])
            table.setdefault(name, {})[column] = right
    return {f"Accuracy in % with {shots:,} images of each class, against the number of weights": table}


STUDY = Study(
    "few-shot",
    "Do capsules need fewer images, or fewer weights?",
    (1, 5),
    by_name(images, weights),
    takes="any labelled images that train takes",
)
