"""Choosing the validation images of a fine-tuned run among those that its source never trained on."""

import contextlib
from dataclasses import replace

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import held_out_mask
from partwhole.data.fingerprints import is_near, sketches
from partwhole.errors import InputError
from partwhole.runtime.display import Display
from partwhole.training.fine_tuning import Source

_VALIDATED, _NEW, _UNUSABLE = range(3)  # in order of preference: new images are what the user wants learned


def unseen_indices(
    train: Split, candidates: Tensor, share: float, seed: int, source: Source, display: Display
) -> tuple[int, ...]:
    """The images to hold out, among the indices `candidates`: at most as many of each class as `hold_out` takes."""
    kinds = torch.full((len(train),), _UNUSABLE)
    kinds[candidates] = _kinds(train.take(candidates), source, display)
    strata, chosen = train.strata(), []
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))
    order = order[kinds[order].argsort(stable=True)]
    order = order[kinds[order] != _UNUSABLE]
    labels, quotas = strata[usual := held_out_mask(train, share, seed)].unique(return_counts=True)
    for label, quota in zip(labels.tolist(), quotas.tolist(), strict=True):
        chosen += order[strata[order] == label][:quota].tolist()
    if len(chosen) < int(usual.sum()) / 2 or len(strata[chosen].unique()) < len(labels):
        held = f"only {len(chosen):,}, of {len(strata[chosen].unique()):,} classes, are" if chosen else "none are"
        display.warn(
            f"{source.name} has trained on {int((kinds[candidates] == _UNUSABLE).sum()):,} of these {len(train):,} "
            f"images, which would flatter the score, so {held} held out for validation; add new images to score on."
        )
    return tuple(sorted(chosen))


def warn_of_seen(validation: Split, source: Source, display: Display) -> None:
    if seen := int((_kinds(validation, source, display) == _UNUSABLE).sum()):
        display.warn(
            f"{source.name} has trained on {seen:,} of the {len(validation):,} validation images; such duplicates "
            "flatter the score."
        )


def _kinds(split: Split, source: Source, display: Display) -> Tensor:
    """The images are prepared as the source's were, since the new run's size and channels may differ."""
    kinds, numbered = torch.full((len(split),), _NEW), Split(split.images, torch.arange(len(split)))
    readings = [source.preprocessing]
    if (source.preprocessing.white or 1) > 1:  # the same images may since have been converted to another range
        readings.append(replace(source.preprocessing, min_value=0, max_value=1, fractional=False))
    for reading in readings:
        # An image that the source cannot read is not one of its own.
        with contextlib.suppress(InputError), display.counting("Comparing the images", len(split)) as advance:
            if ready := reading.prepare(numbered, source.shape, advance)[0]:
                validated = ready.labels[is_near(sketches(ready), source.history.validation_sketches)]
                kinds[validated[kinds[validated] == _NEW]] = _VALIDATED
                kinds[ready.labels[source.history.was_trained_on(ready)]] = _UNUSABLE
    return kinds
