"""The summaries that `train` prints: the data that it found, and the settings that it chose."""

import dataclasses
import json
import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from partwhole.data import DataSet, Split
from partwhole.data.scan import ImageStats
from partwhole.models.abilities import FitsDirectly
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe

_MAX_NAMED = 40
_NO_BREAK = "\N{NO-BREAK SPACE}"
_KINDS = {1: "grey", 3: "colour"}


def of_data(dataset: DataSet, splits: Mapping[str, Split], stats: ImageStats) -> str:
    sizes = [f"{height}×{width}" for height, width in sorted(stats.sizes, key=lambda size: size[0] * size[1])]
    size = sizes[0] if len(sizes) == 1 else f"{len(sizes):,} sizes from {sizes[0]} to {sizes[-1]}"
    depth = f", with white at {stats.max_value:,}" if stats.max_value else ""
    depth += f" and black at {stats.range.min_value:,}" if stats.range and stats.range.min_value else ""
    parts = [
        f"{len(splits[name]):,} {name}{'' if name in dataset.splits else ' (held out)'}"
        for name in ("train", "validation", "test")
        if name in splits
    ]
    rows = {
        "splits": ", ".join(parts),
        **(_of_classes(dataset.classes, splits["train"]) if splits["train"].has_labels else {"classes": "none"}),
        "images": f"{size} (height×width), {_KINDS.get(stats.channels, f'{stats.channels} channels')}{depth}",
    }
    return _table(f"Found in {dataset.source or 'the data'} ({dataset.layout}):", rows)


def _of_classes(classes: tuple[str, ...], train: Split) -> dict[str, str]:
    counts = dict(zip(classes, train.counts(len(classes)).tolist(), strict=True))
    named = [f"{name}{_NO_BREAK}({count:,})" for name, count in list(counts.items())[:_MAX_NAMED]]
    if len(counts) > _MAX_NAMED:
        named.append(f"and {len(counts) - _MAX_NAMED:,} more")
    most, least = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
    imbalance = f"{counts[most] / max(counts[least], 1):.1f} to 1, of {most} to {least}"
    return {
        "classes": f"{len(counts):,}{', multi-label' * train.is_multi_label}: {', '.join(named)}",
        "imbalance": "none" if counts[most] == counts[least] else imbalance,
    }


def of_choices(model: Model, recipe: Recipe, minutes: float | None) -> str:
    config, training = dataclasses.asdict(model.config), dataclasses.asdict(recipe)
    channels, height, width = config.pop("image_shape")
    for name in ("num_classes", *getattr(model.config, "MEASURED", ())):
        del config[name]
    flags = {"size": f"{height}x{width}", "channels": channels, "resize": model.preprocessing.resize}
    if isinstance(model, FitsDirectly):
        rows = {"flags": _flags(flags), "--set": _settings(config)}
        return _table(f"Chose for {model.name}, on {model.device}:", rows)
    flags |= {"minutes": minutes} if minutes else {"epochs": recipe.epochs}
    flags |= {name: training[name] for name in ("batch_size", "learning_rate", "weight_decay", "balance")}
    rows = {
        "flags": _flags(flags),
        "--augmentation": _settings(training["augmentation"]),
        "--set": _settings(config),
    }
    if not model.supports_augmentation:
        del rows["--augmentation"]
    size = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    return _table(f"Chose for {model.name}, with {size:,} parameters to train on {model.device}:", rows)


def _flags(flags: Mapping[str, Any]) -> str:
    return " ".join(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())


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
    return "\n".join([title, *lines]).replace(_NO_BREAK, " ")
