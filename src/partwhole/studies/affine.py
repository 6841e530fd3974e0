"""From translated digits to affine ones (Sabour et al. 2017, section 5.2)."""

import functools

from partwhole.data import DataSet, Split, flat_motion, open_data
from partwhole.data.dataset import SplitName, sample
from partwhole.data.synthetic import digits
from partwhole.data.transforms.motions import apply_motion
from partwhole.errors import InputError
from partwhole.studies.comparison import (
    COMPARED_MODELS,
    DIGITS,
    accuracy,
    baseline,
    classifier,
    mnist_test_sample,
    training_set,
)
from partwhole.studies.runner import Lab, Study, by_name
from partwhole.studies.tables import Table

_SPLITS: tuple[SplitName, ...] = ("train", "validation")
_TARGET_ACCURACY = 0.99  # the accuracy on translated digits at which each training stops
_COPIES = 3  # randomly translated copies of each training digit
_MODELS = COMPARED_MODELS | {"Spatial transformer": baseline("stn")}


def transfer(lab: Lab) -> dict[str, Table]:
    @functools.cache
    def translated() -> DataSet:
        train, validation = (sample(pool, lab.scaled(len(pool), 40)) for pool in map(digits.source_digits, _SPLITS))
        train = digits.affine_mnist(train, lab.seed, distorted=False, copies=_COPIES)
        return training_set(train, DIGITS, digits.affine_mnist(validation, lab.seed, distorted=False))

    tests = {
        "translated, %": digits.affine_mnist(mnist_test_sample(lab), 100, distorted=False),
        "affine, %": _affine(lab),
    }
    upright, labels = mnist_test_sample(lab, 1000).batch(slice(None))
    upright, table, by_rotation = digits.centred(upright), Table(), Table()
    mirrors = {"mirrored, %": Split(upright.flip(3), labels), "upside down, %": Split(upright.flip(2), labels)}
    rotations = {
        str(degrees): Split(apply_motion(upright, flat_motion(rotation=degrees)), labels)
        for degrees in (0, 15, 30, 45, 60, 90, 120, 150, 180)
    }
    for name, options in _MODELS.items():
        model, cost = classifier(
            lab, "translated", translated, epochs=1, until=_TARGET_ACCURACY, augment=False, **options
        )
        table[name] = {column: accuracy(model, split) for column, split in (tests | mirrors).items()} | cost
        by_rotation[name] = {degrees: accuracy(model, split) for degrees, split in rotations.items()}
    return {"affNIST" if lab.data else "Affine MNIST": table, "Accuracy in %, against degrees of rotation": by_rotation}


def _affine(lab: Lab) -> Split:
    if lab.data is None:
        return digits.affine_mnist(mnist_test_sample(lab), 101, distorted=True)
    dataset = open_data(lab.data)
    split = dataset.test or dataset.validation or dataset.train
    if split is None or dataset.classes != DIGITS or getattr(split.images, "shape", ())[1:] != (1, 40, 40):
        raise InputError(f"{lab.data} does not hold all ten digits at 40×40; give {STUDY.takes}.")
    return sample(split, lab.scaled(len(split), 40))


STUDY = Study(
    "affine",
    "Trained on translated digits, how does a model do on affine ones?",
    (2, 6),
    by_name(transfer),
    takes="affNIST's folder, or its test.mat",
)
