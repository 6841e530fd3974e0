"""Finding pieces in cluttered scenes, after three minutes of training on their photos."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.data import open_data, write_pieces
from partwhole.data.dataset import LazyImages, sample
from partwhole.data.readers.frames import find_frames_table, read_frames
from partwhole.errors import InputError
from partwhole.models.pose import Pose
from partwhole.studies.locate.ablations import ablate
from partwhole.studies.locate.digits import POSE, SIFT, TEMPLATES
from partwhole.studies.locate.peers import Photos, sift_finder, template_finder
from partwhole.studies.locate.scoring import Finder, Scene, best_threshold, pose_finder, scores_at
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table
from partwhole.tasks.locate.metrics import Truth

MINUTES = 3
_SCENES, _VALIDATION_SCENES = 100, 40
_PEER_PHOTOS = 240
_SCALES = (0.88, 1.0, 1.13)
_TIMED_SCENES = 10


class Kind(NamedTuple):
    folder: Path
    model: Pose
    tables: dict[str, Path]  # each split's frames.csv

    def scenes(self, split: str, count: int) -> list[Scene]:
        rows = list(read_frames(self.tables[split], self.model.classes).items())[:count]
        return [Scene(self.model.read_scene(file)[0], [Truth(*each) for each in truths]) for file, truths in rows]

    def photos(self) -> Photos:
        """The training photos, each at its class's median size."""
        train = open_data(self.folder / "train").train
        assert train is not None
        train, groups = sample(train, _PEER_PHOTOS), {}
        assert isinstance(train.images, LazyImages)
        for label, (width, height) in enumerate(self.model.config.photo_sizes):
            shape = self.model.config.image_shape[0], int(height), int(width)
            indices = (train.labels == label).nonzero()[:, 0].tolist()
            groups[self.model.classes[label]] = torch.stack(
                [self.model.preprocessing.read(train.images[k], shape) for k in indices]
            )
        return groups

    def finders(self) -> dict[str, Finder]:
        photos = self.photos()
        return {POSE: pose_finder(self.model), TEMPLATES: template_finder(photos, _SCALES), SIFT: sift_finder(photos)}


def pieces(lab: Lab) -> dict[str, Table]:
    """The pose model keeps its default threshold, and each peer gets its best on the validation scenes."""
    f1: Table = {}
    errors: Table = {}
    for kind in kinds(lab):
        model, validation = kind.model, kind.scenes("validation", lab.scaled(_VALIDATION_SCENES))
        tests = {split: kind.scenes(split, lab.scaled(_SCENES)) for split in kind.tables if split != "validation"}
        for name, finder in kind.finders().items():
            threshold = (
                model.config.threshold if name == POSE else best_threshold(model, finder, validation, "strict_f1")
            )
            for split, scenes in tests.items():
                row = f"{kind.folder.name}, {split}"
                scores = scores_at(model, [finder(scene.image) for scene in scenes], scenes, threshold)
                f1.setdefault(row, {})[name] = scores["strict_f1"] or 0.0
                if scores["angle_error"] is not None:
                    errors.setdefault(row, {})[name] = scores["angle_error"]
    return {"Pieces, F1 within 10°": f1, "Pieces, median angle error, °": errors}


def ablation(lab: Lab) -> dict[str, Table]:
    """On the scenes named `covered` of the kinds that have some, and otherwise on the test scenes."""
    table: Table = {}
    found = list(kinds(lab))
    chosen = [(kind, "covered") for kind in found if "covered" in kind.tables] or [(kind, "test") for kind in found]
    for kind, split in chosen:
        validation, test = (
            kind.scenes("validation", lab.scaled(_VALIDATION_SCENES)),
            kind.scenes(split, lab.scaled(_SCENES)),
        )
        for name, f1 in ablate(kind.model, validation, test, "strict_f1").items():
            table.setdefault(name, {})[f"{kind.folder.name}, {split}"] = f1
    return {"Ablation, F1": table}


def speed(lab: Lab) -> dict[str, Table]:
    """Medians for the last kind, from a decoded image to its instances. The large scene is ten side by side."""
    *_, kind = kinds(lab)
    images = [scene.image for scene in kind.scenes("test", _TIMED_SCENES)]
    same = [image for image in images if image.shape == images[0].shape] * _TIMED_SCENES
    large = torch.cat([torch.cat(same[:5], 2), torch.cat(same[5:10], 2)], 1)
    finders: dict[str, Callable[[Tensor], object]] = {**kind.finders(), POSE: kind.model.locate}
    table = {name: {"one scene": _milliseconds(finder, images)} for name, finder in finders.items()}
    for name, finder in finders.items():
        table[name]["ten times the area"] = _milliseconds(finder, [large] * 3)
    return {"Milliseconds": table}


def kinds(lab: Lab) -> Iterator[Kind]:
    """Each folder of the user's data with its trained model, or else the generated pieces."""
    generated = lab.runs / "generated-pieces"
    folders = sorted(lab.data.glob("*/train")) if lab.data else [write_pieces(generated, lab.scaled(_SCENES)) / "train"]
    if not folders:
        raise InputError(f"{lab.data} has no KIND/train folder; give it one for each kind of piece.")
    for folder in (each.parent for each in folders):
        tables = {each.name: table for each in sorted(folder.iterdir()) if (table := find_frames_table(each))}
        if not {"validation", "test"} <= tables.keys():
            raise InputError(f"{folder} needs the folders validation and test, each with scenes and a frames.csv.")
        name = f"{lab.named('pieces')}-{folder.name}"
        model = lab.trained(name, folder.resolve, model="pose", minutes=MINUTES * lab.effort)[0]
        assert isinstance(model, Pose)
        yield Kind(folder, model, tables)


def _milliseconds(find: Callable[[Tensor], object], images: list[Tensor]) -> float:
    seconds = []
    for image in images:
        start = time.perf_counter()
        find(image)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
