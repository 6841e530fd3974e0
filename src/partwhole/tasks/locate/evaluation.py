"""`evaluate` for a pose model: on a folder of scenes with a frames.csv, or on scenes generated from photos."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from partwhole.data import DataSet, Split, open_data
from partwhole.data.dataset import SplitName, sample
from partwhole.data.readers.files import Folder, Include, short_list
from partwhole.data.readers.frames import find_frames_table, read_frames
from partwhole.data.readers.split_names import exact_split
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.models.pose import Pose
from partwhole.runtime.display import Display
from partwhole.storage.run_folder import RunName, read_seen_images
from partwhole.tasks.classify.labels import relabelled
from partwhole.tasks.common.editing import as_bytes
from partwhole.tasks.common.gallery import Gallery, Sample, file_gallery
from partwhole.tasks.common.preparation import prepare_for, warn_of_copies
from partwhole.tasks.common.splits import EvaluationData, EvaluationRequest, choose_split
from partwhole.tasks.locate.metrics import Truth, match, summarise
from partwhole.tasks.locate.photos import open_photos
from partwhole.tasks.locate.scenes import Scored, generated_pictures, score_generated, tolerances

_GENERATED_SCENES = (100, 500)  # the fewest and the most
_GALLERY_SCENES = 36
_MISTAKES = 24  # listed in a report


def evaluate_scenes(model: Pose, request: EvaluationRequest, display: Display) -> tuple[dict[str, Any], list[Scored]]:
    if table := _frames_table(request):
        request.check_out(table.parent)
        truths = read_frames(table, model.classes, request.include)
        source, name, count = str(table.parent), request.split or "all", len(truths)
        results = _score_files(model, {file: [Truth(*each) for each in rows] for file, rows in truths.items()}, display)
    else:
        chosen = choose_photos(model, request, display)
        source, name, split = chosen.dataset.source, chosen.name, prepare_for(model, chosen.split, chosen.name, display)
        _warn_of_training_photos(split, name, request.run, display)
        count = min(max(len(split) // 4, _GENERATED_SCENES[0]), _GENERATED_SCENES[1])
        results = score_generated(model, split, count)
    scored = []
    with display.counting("Locating", count) as advance:
        for scene in results:
            scored.append(scene)
            advance(1)
    wrong = [scene for scene in scored if scene.result.false or scene.result.missed]
    outcomes = [scene.result for scene in scored]
    return {
        "images": len(scored),
        "data": source,
        "split": name,
        "generated": table is None,
        **summarise(outcomes),
        "per_class": {label: summarise(outcomes, label) for label in model.classes},
        "mistakes": [
            {"image": scene.name, "false": len(scene.result.false), "missed": len(scene.result.missed)}
            for scene in wrong[:_MISTAKES]
        ],
    }, scored


def scene_gallery(model: Pose, request: EvaluationRequest, display: Display) -> Gallery:
    """For the explorer: the scenes that `evaluate_scenes` would score, or others that are generated likewise."""
    if table := _frames_table(request):
        return file_gallery(read_frames(table, model.classes, request.include), "scenes")
    chosen = choose_photos(model, request, display)
    photos = prepare_for(model, sample(chosen.split, 4 * _GALLERY_SCENES), chosen.name, display)
    samples = [
        Sample(str(number), f"Scene {number}", functools.partial(as_bytes, scene), scene.clone)
        for number, scene in enumerate(generated_pictures(model, photos, _GALLERY_SCENES))
    ]
    return Gallery(samples, f"{len(samples)} generated scenes")


def _frames_table(request: EvaluationRequest) -> Path | None:
    """The table that the data is or holds. Of several folders of scenes, the split's, or else test or validation."""
    training, split = request.config.training, request.split
    data = request.data if request.data is not None or training is None else training.data
    if not data or not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser().resolve()
    if table := find_frames_table(path):
        if split not in (None, _split_of(table.parent)):
            raise InputError(
                f"{table.parent} is one folder of scenes, and has no split {split!r}; leave the split out."
            )
        return table
    folders = [child.path for child in Folder(path).folders] if path.is_dir() else []
    tables = {_split_of(each): found for each in folders if (found := find_frames_table(each))}
    if not tables or split == "train":
        return None
    if chosen := tables.get(split) if split else tables.get("test") or tables.get("validation"):
        return chosen
    raise InputError(f"{path} has no {split or 'test'} scenes; choose the split {short_list(tables)}.")


def _split_of(folder: Path) -> str:
    return exact_split(folder.name) or folder.name.lower()


def _score_files(model: Pose, truths: dict[Path, list[Truth]], display: Display) -> Iterator[Scored]:
    """An unreadable scene is an error, since leaving it out would change the scores."""
    limits, channels = tolerances(model), model.config.image_shape[0]
    for file, objects in truths.items():
        image, warning = model.read_scene(file)
        if warning:
            display.warn(f"{file} {warning}.")
        found = model.locate(image)
        read = functools.partial(model.preprocessing.read_full_size, file, 3 if channels == 1 else channels)
        yield Scored(str(file), read, found, match(found, objects, limits))


def choose_photos(model: Model, request: EvaluationRequest, display: Display) -> EvaluationData:
    """The photos from which to generate scenes, with labels that index the model's classes."""

    def opener(data: object, splits: tuple[SplitName, ...], include: Include, labelled: bool) -> DataSet:
        return open_photos(data, include, lambda source, globs: open_data(source, splits, include=globs))

    chosen = choose_split(request, True, display, opener=opener, allow_train=True)
    if chosen.split.is_multi_label:
        raise InputError(
            "Some images have several labels; give photos of one object each, or scenes with a frames.csv."
        )
    if len(chosen.dataset.classes) == len(model.classes) == 1:
        return chosen
    return dataclasses.replace(chosen, split=relabelled(chosen.split, chosen.dataset, model, request.owner))


def _warn_of_training_photos(split: Split, name: str, run: RunName | None, display: Display) -> None:
    if name == "train":
        display.warn(
            "These scenes are generated from the training photos, so the scores flatter; for a true test, give other "
            "photos, or a folder of scenes with a frames.csv."
        )
    elif run is not None:
        warn_of_copies(split, "scored" if name == "all" else name, read_seen_images(run).train, display)
