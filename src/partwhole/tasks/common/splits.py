"""Finding the images on which a run is evaluated."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from partwhole.data import DataSet, Split, open_data
from partwhole.data.dataset import SPLITS
from partwhole.data.readers.files import Include
from partwhole.errors import InputError
from partwhole.runtime.display import Display
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_folder import RunName


@dataclass(frozen=True)
class EvaluationRequest:
    """The arguments of `evaluate`."""

    config: RunConfig
    run: RunName | None  # None if a model was passed in its place
    data: object = None  # None for the run's own
    split: str | None = None
    include: Include = ()
    steps: int | None = None
    out: str | Path | None = None
    masks: str | Path | None = None
    good: str | None = None
    threshold: float | None = None

    @property
    def owner(self) -> str:
        """The run's name in messages."""
        return "The model" if self.run is None else os.fspath(self.run)

    def check_out(self, source: str | Path) -> None:
        """Refuse to draw pictures inside the data."""
        if self.out is not None and source and Path(self.out).expanduser().resolve().is_relative_to(source):
            raise InputError(
                f"{self.out} lies inside the data, where its pictures would become a class; choose another."
            )


@dataclass(frozen=True)
class EvaluationData:
    request: EvaluationRequest
    dataset: DataSet
    name: str  # of the split to score
    split: Split
    train: Split | None  # if it was read, and is not `split`
    others: Mapping[str, Split]  # further splits to score beside it


def choose_split(
    request: EvaluationRequest,
    labelled: bool,
    display: Display,
    *,
    opener: Callable[..., DataSet] = open_data,
    allow_train: bool = False,
) -> EvaluationData:
    """Open the requested split. For a task that needs labels, no other split is read unless it has to be.

    `opener` takes the arguments of `open_data`. With `allow_train`, a run that held nothing out defaults to `train`.
    """
    dataset, name, splits = _open_splits(request, labelled, opener, allow_train)
    request.check_out(dataset.source)
    for note in dataset.notes:
        display.warn(note)
    training = request.config.training
    if training and training.include and not request.include and dataset.source != training.data:
        display.warn(f"Training used --include {' '.join(training.include)}, but all files here are scored.")
    train = None if name in ("all", "train") else splits.get("train")
    others = dataset.others if request.split is None else {}
    return EvaluationData(request, dataset, name, splits[name], train, others)


def _open_splits(
    request: EvaluationRequest, labelled: bool, opener: Callable[..., DataSet], allow_train: bool
) -> tuple[DataSet, str, dict[str, Split]]:
    """The data set, the name of the split to score, and the splits that were read."""
    config, training = request.config, request.config.training
    data, split, include = request.data, request.split, request.include
    if labelled and split not in (None, *SPLITS):
        raise InputError(f"There is no split {split!r}; choose one of {', '.join(SPLITS)}.")
    if data is None:
        if training is None or not training.data:
            raise InputError(f"{request.owner} does not record any training data; name the data to evaluate on.")
        data = training.data
    if not include and training and isinstance(data, str | Path):
        include = training.include if Path(data).expanduser().resolve() == Path(training.data) else ()

    is_test_enough = labelled and split in (None, "test")
    if is_test_enough and (dataset := opener(data, ("test",), include=include, labelled=labelled)).test:
        return dataset, "test", dataset.splits
    dataset = opener(data, SPLITS[:2] if labelled else SPLITS, include=include, labelled=labelled)
    splits = {**dataset.splits, **dataset.others}
    name = split or ("test" if dataset.test else "validation")
    if training and training.data and dataset.source == training.data:
        if training.validation and dataset.train and name in SPLITS[:2]:
            if training.images not in (None, len(dataset.train)):
                raise InputError(
                    f"{dataset.source} had {training.images:,} images in training and now has {len(dataset.train):,}, "
                    "so those that were held out cannot be found; give other images to score, or train again."
                )
            splits["train"], splits["validation"] = training.partition(dataset.train, config.seed or 0)
        elif allow_train and split is None and name not in splits:
            name = "train"
    elif split is None and dataset.train and name not in splits:
        return dataset, "all", {"all": dataset.train}
    if not splits.get(name):
        raise InputError(
            f"{dataset.source or 'The data'} has no {split or 'test or validation'} split; give other images to "
            f"score, or ask for the split {' or '.join(repr(name) for name, split in splits.items() if split)}."
        )
    return dataset, name, splits
