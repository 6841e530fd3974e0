"""Scoring a stored run on labelled images."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from partwhole.data import DataSet, Split, hold_out, open_data
from partwhole.data.dataset import SPLITS, Loose, even_sample
from partwhole.data.files import Include
from partwhole.data.formats.split_names import exact_split
from partwhole.data.ground import common_ground
from partwhole.data.labels import class_key, names_of
from partwhole.data.survey import survey
from partwhole.errors import InputError
from partwhole.models import require
from partwhole.models.abilities import Inspects, Settles, Transforms, decisions
from partwhole.models.base import Model
from partwhole.training import metrics, run_folder
from partwhole.training.display import Display
from partwhole.training.intake import prepared, warn_of_copies
from partwhole.training.island_report import PROBE_IMAGES, island_report, probe_report
from partwhole.training.motion_report import motion_pictures, motion_report
from partwhole.training.run_config import RunConfig
from partwhole.training.run_pictures import error_pictures, island_sheet, worst_mistakes
from partwhole.training.scoring import score, vitals

Findings = tuple[dict[str, Any], Callable[[], dict[str, bytes]]]  # a report, and what draws its pictures
_SAMPLE = 200  # images whose islands or live capsules are only counted


def evaluate(
    run: str | Path,
    data: object = None,
    *,
    split: str | None = None,
    include: Include = (),
    steps: int | None = None,
    out: str | Path | None = None,
    device: str = "auto",
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run on `data`, by default its own, and draw its errors into `out`, by default the run's folder.

    The default split is the first there is of test and validation. Other data with neither is scored whole.
    `steps` is for a model that settles.
    """
    split = split and (exact_split(split) or split.lower())
    config, folder = run_folder.read_config(run), run_folder.locate(run)
    model = run_folder.load(run, device=device)
    if steps is not None:
        require(model, Settles)
    found, name, splits = _choose(config, run, data, split, include, model.needs_labels, alone=model.needs_labels)
    if model.needs_labels:
        splits[name] = _relabelled(splits[name], found, model, run)
    with Display(quiet) as display:
        for note in found.notes:
            display.warn(note)
        if config.training and config.training.include and not include and found.source != config.training.data:
            display.warn(f"Training used --include {' '.join(config.training.include)}, but all files here are scored.")
        if out is not None and found.source and Path(out).expanduser().resolve().is_relative_to(found.source):
            raise InputError(f"{out} lies inside the data, where its pictures would become a class; choose another.")
        ready = _ready(model, splits[name], name, display)
        if split != "train":
            warn_of_copies(ready, "scored" if name == "all" else name, run_folder.read_fingerprints(run), display)
        ground, learned = common_ground(ready.batch(even_sample(ready, 64))[0]), model.preprocessing.ground
        if ground and learned and ground != learned:
            display.warn(f"These images have {ground} grounds and the model learned on {learned} ones; invert them.")

        if isinstance(model, Settles):
            others = found.others if split is None else {}
            fitted = splits.get("train") if name not in ("all", "train") else None
            fitted = fitted if fitted and fitted.has_labels else None
            report, drawn = _of_islands(model, ready, others, fitted, found.classes, steps, display)
        elif isinstance(model, Transforms):
            report, drawn = (
                motion_report(model, ready, found.classes if ready.has_labels else ()),
                lambda: motion_pictures(model, ready),
            )
        else:
            report, drawn = _of_classes(model, ready, display)

        pictures: list[str] = []
        if out is not None or not run_folder.is_borrowed(run):
            try:
                run_folder.make_folder(folder := Path(out or folder).expanduser())
                for file, content in drawn().items():
                    run_folder.write_file(folder / file, content)
                    pictures.append(str(folder / file))
            except InputError as error:
                display.warn(f"The pictures are not drawn. {error}")

    counts = {"images": len(ready), "unreadable": len(splits[name]) - len(ready), "data": found.source, "split": name}
    return {**counts, **report, "pictures": pictures}


def default_split(run: str | Path, model: Model, most: int, display: Display) -> tuple[str, Split]:
    """The name of the split that `evaluate` would score, and at most so many of its images, ready for the model."""
    found, name, splits = _choose(run_folder.read_config(run), run, None, None, (), model.needs_labels, alone=True)
    split = _relabelled(splits[name], found, model, run) if model.needs_labels else splits[name]
    some = split.take(chosen := even_sample(split, most).sort().values)
    names = some.names or [f"Image {index}" for index in chosen.tolist()]
    return name, _ready(model, replace(some, names=names), name, display)


def _of_classes(model: Model, split: Split, display: Display) -> Findings:
    with display.counting("Scoring", len(split)) as advance:
        scores, loss = score(model, split, advance)
    report, decided = metrics.report(scores, split.labels, model.classes), decisions(scores, model.multi_label)
    if absent := [name for name, row in report["per_class"].items() if not row["images"]]:
        display.warn(f"The scores leave out {len(absent):,} classes that have no image here, such as {absent[0]!r}.")
    mistakes = [
        {
            "image": split.names[index] if split.names else index,
            "true": names_of(split.labels[index], model.classes),
            "predicted": names_of(decided[index], model.classes),
        }
        for index in worst_mistakes(scores, split.labels).tolist()
    ]
    report |= {"loss": loss, "mistakes": mistakes}
    if isinstance(model, Inspects):
        report |= vitals(model, split.batch(even_sample(split, _SAMPLE))[0].to(model.device))
    return report, lambda: error_pictures(split, scores, report["confusion"], model.classes)


def _of_islands(
    model: Model,
    split: Split,
    others: Mapping[str, Split],
    fitted: Split | None,
    classes: tuple[str, ...],
    steps: int | None,
    display: Display,
) -> Findings:
    """The probe is fitted to `fitted`, or else to half of `split`."""
    splits = [split if split.masks else split.take(even_sample(split, _SAMPLE))]
    splits += [_ready(model, other, name, display) for name, other in others.items()]
    with display.counting("Parsing", sum(map(len, splits))) as advance:
        report, *rest = (island_report(model, each, steps, advance) for each in splits)
    if report["warning"]:
        display.warn(report["warning"])
    if split.has_labels and 1 < len(classes) < len(split):
        if fitted is None:
            fitted, scored = hold_out(split, 0.5, seed=0)
        else:
            fitted, scored = _ready(model, fitted.take(even_sample(fitted, PROBE_IMAGES)), "train", display), split
        display.say(f"Fitting a linear probe to {min(len(fitted), PROBE_IMAGES):,} images.")
        report |= probe_report(model, fitted, scored, classes, steps)
    report["others"] = dict(zip(others, rest, strict=True))
    return report, lambda: {"islands.png": island_sheet(model, split, steps)}


def _ready(model: Model, split: Split, name: str, display: Display) -> Split:
    shape = model.config.image_shape
    if isinstance(split.images, Loose):
        if model.takes_any_size and len(sizes := survey(split).sizes) == 1:
            shape = model.shape_for(*sizes)
    elif (size := tuple(split.images.shape[2:])) != (shape := model.shape_for(size))[1:]:
        if split.masks and ("hidden" in split.masks or size[0] * shape[2] != size[1] * shape[1]):
            raise InputError(
                "The {} masks are {}×{}, and would not fit the model's {}×{}; train on images of their size.".format(
                    name, *size, *shape[1:]
                )
            )
        display.say("These images of {}×{} are resized to the model's {}×{}.".format(*size, *shape[1:]))
    if not (ready := prepared({name: split}, model.preprocessing, shape, display).get(name)):
        raise InputError(f"None of the {name} images can be read; give other data.")
    return ready


def _choose(
    config: RunConfig, run: object, data: object, split: str | None, include: Include, labelled: bool, alone: bool
) -> tuple[DataSet, str, dict[str, Split]]:
    """The data, the name of the split to score, and the splits that were read: with `alone`, perhaps just that."""
    training = config.training
    if labelled and split not in (None, *SPLITS):
        raise InputError(f"There is no split {split!r}; choose one of {', '.join(SPLITS)}.")
    if data is None:
        if training is None or not training.data:
            raise InputError(f"{run} does not record any training data; name the data to evaluate on.")
        data = training.data
    if not include and training and isinstance(data, str | Path):
        include = training.include if Path(data).expanduser().resolve() == Path(training.data) else ()

    is_tried = alone and split in (None, "test")
    if is_tried and (found := open_data(data, ("test",), include=include, labelled=labelled)).test:
        return found, "test", found.splits
    found = open_data(data, SPLITS[:2] if labelled else SPLITS, include=include, labelled=labelled)
    splits = {**found.splits, **found.others}
    name = split or ("test" if found.test else "validation")
    if training and training.data and found.source == training.data:
        if training.validation and found.train and name in SPLITS[:2]:
            if training.images not in (None, len(found.train)):
                raise InputError(
                    f"{found.source} had {training.images:,} images in training and now has {len(found.train):,}, so "
                    "those that were held out cannot be found; give other images to score, or train again."
                )
            splits["train"], splits["validation"] = hold_out(found.train, training.validation, config.seed or 0)
    elif split is None and found.train and name not in splits:
        return found, "all", {"all": found.train}
    if not splits.get(name):
        raise InputError(
            f"{found.source or 'The data'} has no {split or 'test or validation'} split; give other images to "
            f"score, or ask for the split {' or '.join(repr(name) for name, split in splits.items() if split)}."
        )
    return found, name, splits


def _relabelled(split: Split, found: DataSet, model: Model, run: object) -> Split:
    """With labels that index the model's classes, matched by name."""
    owner = found.source or "The data"
    if split.is_multi_label and not model.multi_label:
        raise InputError(f"{owner} has several labels for an image, and {run} gives one; give one label each.")
    places = {class_key(name): place for place, name in enumerate(model.classes)}
    to_model = torch.tensor([places.get(class_key(name), -1) for name in found.classes], dtype=torch.long)
    used = split.counts(len(found.classes)) > 0
    if len(unknown := (used & (to_model < 0)).nonzero()):
        raise InputError(
            f"{owner} has the class {found.classes[int(unknown[0])]!r}, and {run} knows only names such as "
            f"{model.classes[0]!r}; give data with the same class names, such as the set that it was trained on."
        )
    if not model.multi_label:
        return Split(split.images, to_model[split.labels], split.names)
    mask = split.labels if split.is_multi_label else functional.one_hot(split.labels, len(found.classes)).bool()
    labels = mask.new_zeros(len(split), len(model.classes)).index_copy_(1, to_model[used], mask[:, used])
    return Split(split.images, labels, split.names)
