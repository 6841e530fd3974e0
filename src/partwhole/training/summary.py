"""What `train` says: what it found and chose, and whether the result is worth anything."""

import dataclasses
import json
import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

import torch

from partwhole.data import DataSet, Split
from partwhole.data.scan import Survey
from partwhole.evaluation.classes import baseline_accuracy, score
from partwhole.evaluation.metrics import accuracies
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe

_MOST_NAMED = 40
_MOST_EVEN_RATIO = 1.25  # of the largest class to the smallest
_TRAINING_SAMPLE = 256
_GLUE = "\N{NO-BREAK SPACE}"
_KINDS = {1: "grey", 3: "colour"}


def of_data(found: DataSet, splits: Mapping[str, Split], seen: Survey) -> str:
    sizes = [f"{height}×{width}" for height, width in sorted(seen.sizes, key=lambda size: size[0] * size[1])]
    size = sizes[0] if len(sizes) == 1 else f"{len(sizes):,} sizes from {sizes[0]} to {sizes[-1]}"
    depth = f", with white at {seen.white:,}" if seen.white else ""
    depth += f" and black at {seen.range.black:,}" if seen.range and seen.range.black else ""
    parts = [
        f"{len(splits[name]):,} {name}{'' if name in found.splits else ' (held out)'}"
        for name in ("train", "validation", "test")
        if name in splits
    ]
    rows = {
        "splits": ", ".join(parts),
        **(_of_classes(found.classes, splits["train"]) if splits["train"].has_labels else {"classes": "none"}),
        "images": f"{size} (height×width), {_KINDS.get(seen.channels, f'{seen.channels} channels')}{depth}",
    }
    return _table(f"Found in {found.source or 'the data'} ({found.layout}):", rows)


def _of_classes(classes: tuple[str, ...], train: Split) -> dict[str, str]:
    counts = dict(zip(classes, train.counts(len(classes)).tolist(), strict=True))
    named = [f"{name}{_GLUE}({count:,})" for name, count in list(counts.items())[:_MOST_NAMED]]
    if len(counts) > _MOST_NAMED:
        named.append(f"and {len(counts) - _MOST_NAMED:,} more")
    most, least = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
    imbalance = f"{counts[most] / max(counts[least], 1):.1f} to 1, of {most} to {least}"
    return {
        "classes": f"{len(counts):,}{', multi-label' * train.is_multi_label}: {', '.join(named)}",
        "imbalance": "none" if counts[most] == counts[least] else imbalance,
    }


def of_choices(model: Model, recipe: Recipe, minutes: float | None) -> str:
    config, training = dataclasses.asdict(model.config), dataclasses.asdict(recipe)
    channels, height, width = config.pop("image_shape")
    del config["num_classes"]
    flags = {"size": f"{height}x{width}", "channels": channels, "resize": model.preprocessing.resize}
    flags |= {"minutes": minutes} if minutes else {"epochs": recipe.epochs}
    flags |= {name: training[name] for name in ("batch_size", "learning_rate", "weight_decay", "balance")}
    rows = {
        "flags": " ".join(f"--{name.replace('_', '-')}={value}" for name, value in flags.items()),
        "--augmentation": _settings(training["augmentation"]),
        "--set": _settings(config),
    }
    size = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    return _table(f"Chose for {model.name}, with {size:,} parameters to train on {model.device}:", rows)


def is_uneven(split: Split) -> bool:
    """Whether plain accuracy would hide how the rarer classes fare."""
    counts = split.labels.unique(dim=0, return_counts=True)[1]
    return split.is_multi_label or bool(counts.max() > _MOST_EVEN_RATIO * counts.min())


def of_failure(
    model: Model, train: Split, validation: Split | None, last: Mapping[str, Any], minutes: float | None
) -> str | None:
    """A warning if a classifier is no better than a constant answer. `last` holds its last epoch's metrics."""
    if validation:
        name, split, accuracy = "validation", validation, last["validation_accuracy"]
        balanced = last["validation_balanced_accuracy"]
    elif minutes:  # the clock may have ended it at any point
        order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
        name, split = "training", train.take(order[:_TRAINING_SAMPLE])
        accuracy, balanced = accuracies(score(model, split)[0], split.labels).values()
    else:
        return None
    if accuracy > (baseline := baseline_accuracy(split)) + 1e-9 or accuracy == 1:
        return None
    return (
        f"After {last['step']:,} steps the {name} accuracy is {accuracy:.1%} (balanced accuracy {balanced:.1%}), no "
        f"better than the {baseline:.1%} of always naming the commonest class; "
        + ("allow more --minutes, or give a smaller --size." if minutes else "train for longer, or check the labels.")
    )


def _settings(fields: Mapping[str, Any]) -> str:
    def spelled(value: object) -> str:
        if isinstance(value, str | float):
            return f"{value:g}" if isinstance(value, float) else value
        return json.dumps(value, separators=(",", ":"))

    return shlex.quote(" ".join(f"{name}={spelled(value)}" for name, value in fields.items() if value is not None))


def _table(title: str, rows: Mapping[str, str]) -> str:
    lines = [
        textwrap.fill(
            text,
            100,
            initial_indent=f"  {name:16}",
            subsequent_indent=" " * 18,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for name, text in rows.items()
    ]
    return "\n".join([title, *lines]).replace(_GLUE, " ")
