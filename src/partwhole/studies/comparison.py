"""The models that studies compare, and how they are scored."""

from collections.abc import Callable
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from partwhole.data import DataSet, Split, hold_out, open_data
from partwhole.data.dataset import sample
from partwhole.data.synthetic import digits
from partwhole.errors import InputError
from partwhole.models.classifier import Classifier
from partwhole.studies.runner import Lab
from partwhole.tasks.common.batches import batches

Options = dict[str, Any]  # keyword arguments of `train`

CAPSULES, UNIFORM, CNN = "Capsules", "Capsules, uniform couplings", "CNN"
DIGITS = tuple("0123456789")


def capsules(**fields: Any) -> Options:
    return {"model_options": fields}


def baseline(model: str = "cnn", **fields: Any) -> Options:
    return {"model": model, "model_options": fields}


COMPARED_MODELS = {CAPSULES: capsules(), UNIFORM: capsules(routing="uniform"), CNN: baseline()}


def classifier(lab: Lab, name: str, data: Callable[[], object], **options: Any) -> tuple[Classifier, dict[str, float]]:
    """A trained model, and table columns for its parameter count and the training images it saw."""
    model, last = lab.trained(name, data, **options)
    assert isinstance(model, Classifier)
    weights = sum(
        weight.numel() for key, weight in model.trainable_module.named_parameters() if not key.startswith("decoder")
    )
    return model, {"weights": weights, "images seen": last["images"]}


def digit_model(lab: Lab, options: Options) -> tuple[Classifier, dict[str, float]]:
    """`classifier`, trained for one epoch on MNIST."""

    def data() -> DataSet:
        return training_set(sample(train := digits.mnist("train"), lab.scaled(len(train), 40)), DIGITS)

    return classifier(lab, "mnist", data, epochs=1, validation=0, **options)


def mnist_test_sample(lab: Lab, count: int = 10_000) -> Split:
    return sample(digits.mnist("test"), lab.scaled(count, 40))


def training_set(train: Split, classes: tuple[str, ...], validation: Split | None = None) -> DataSet:
    return DataSet("", classes, train=train, validation=validation)


def train_and_test(lab: Lab, default: str) -> tuple[DataSet, Split]:
    """The user's data, or else the `default` set, and its test split. Without one, a third is held out."""
    dataset = open_data(lab.data or default)
    rest, test = (
        (dataset.train, dataset.test) if dataset.test or not dataset.train else hold_out(dataset.train, 1 / 3, seed=0)
    )
    if not rest or not test or not rest.has_labels or rest.is_multi_label:
        raise InputError(f"{dataset.source} needs images to train on, with one label each; give other data.")
    return training_set(rest, dataset.classes), test


def preprocess(model: Classifier, split: Split) -> Split:
    """The split, preprocessed for the model."""
    readable, errors = model.preprocessing.prepare(split, model.config.image_shape)
    if errors or readable is None:
        raise errors[0]
    return readable


def predict_scores(model: Classifier, split: Split) -> Tensor:
    return torch.cat([model.classify(images).cpu() for images, _ in batches(model, preprocess(model, split))])


def accuracy(model: Classifier, split: Split) -> float:
    """In percent."""
    return percent(predict_scores(model, split).argmax(1) == split.labels)


def percent(is_correct: Tensor) -> float:
    return 100 * float(is_correct.cpu().double().mean())


def auroc(higher: Tensor, lower: Tensor) -> float:
    """The probability that a value of `higher` exceeds a value of `lower`."""
    return float(roc_auc_score([1] * len(higher) + [0] * len(lower), torch.cat([higher, lower]).cpu()))
