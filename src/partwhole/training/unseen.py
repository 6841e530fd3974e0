"""Choosing the validation images of a fine-tuned run among those that its parent never trained on."""

import contextlib
from dataclasses import replace

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import held_out_mask
from partwhole.data.fingerprints import is_near, sketches
from partwhole.errors import InputError
from partwhole.runtime.display import Display
from partwhole.training.fine_tuning import ParentRun

_VALIDATED, _NEW, _TRAINED_ON = range(3)  # by preference for holding out: new images are better trained on


def unseen_indices(
    train: Split, candidates: Tensor, share: float, seed: int, parent: ParentRun, display: Display
) -> tuple[int, ...]:
    """The images to hold out, among the indices `candidates`: at most as many of each class as `hold_out` takes."""
    statuses = torch.full((len(train),), _TRAINED_ON)
    statuses[candidates] = _statuses(train.take(candidates), parent, display)
    strata, chosen = train.strata(), []
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))
    order = order[statuses[order].argsort(stable=True)]
    order = order[statuses[order] != _TRAINED_ON]
    labels, quotas = strata[usual := held_out_mask(train, share, seed)].unique(return_counts=True)
    for label, quota in zip(labels.tolist(), quotas.tolist(), strict=True):
        chosen += order[strata[order] == label][:quota].tolist()
    if len(chosen) < int(usual.sum()) / 2 or len(strata[chosen].unique()) < len(labels):
        seen = int((statuses[candidates] == _TRAINED_ON).sum())
        held = f"only {len(chosen):,}, of {len(strata[chosen].unique()):,} classes, are" if chosen else "none are"
        display.warn(
            f"{parent.name} has trained on {seen:,} of these {len(train):,} "
            f"images, which would flatter the score, so {held} held out for validation; add new images to score on."
        )
    return tuple(sorted(chosen))


def warn_of_seen(validation: Split, parent: ParentRun, display: Display) -> None:
    if seen := int((_statuses(validation, parent, display) == _TRAINED_ON).sum()):
        display.warn(
            f"{parent.name} has trained on {seen:,} of the {len(validation):,} validation images; such duplicates "
            "flatter the score."
        )


def _statuses(split: Split, parent: ParentRun, display: Display) -> Tensor:
    """Whether the parent validated on, trained on or never saw each image.

    The images are prepared as the parent's were, since the new run's size and channels may differ.
    """
    statuses, numbered = torch.full((len(split),), _NEW), Split(split.images, torch.arange(len(split)))
    readings = [parent.preprocessing]
    if (parent.preprocessing.max_value or 1) > 1:  # the same images may since have been converted to another range
        readings.append(replace(parent.preprocessing, min_value=0, max_value=1, fractional=False))
    for reading in readings:
        # An image that the parent cannot read is not one of its own.
        with contextlib.suppress(InputError), display.counting("Comparing the images", len(split)) as advance:
            if ready := reading.prepare(numbered, parent.shape, advance)[0]:
                validated = ready.labels[is_near(sketches(ready), parent.seen.validation_sketches)]
                statuses[validated[statuses[validated] == _NEW]] = _VALIDATED
                statuses[ready.labels[parent.seen.was_trained_on(ready)]] = _TRAINED_ON
    return statuses
