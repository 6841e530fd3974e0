"""The inspector on each data set, beside patch matching and without each of its steps.

These sets have no validation defects, so every third test image of each kind is for choosing settings, and the other
two thirds are reported beside the whole.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from partwhole.benchmarks.measuring import milliseconds
from partwhole.data import write_boards
from partwhole.data.readers.inspection import InspectionSet, open_good_images, open_inspection_set
from partwhole.data.transforms.input_transform import size_of
from partwhole.errors import InputError
from partwhole.models.freezing import freeze
from partwhole.models.inspector import Inspector
from partwhole.models.inspector.config import InspectorConfig
from partwhole.studies.inspection import peers
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table
from partwhole.tasks.inspect.evaluation import is_near
from partwhole.tasks.inspect.prediction import as_inspector

BACKBONE = InspectorConfig.backbone
_BOARDS_OF_A_KIND = 10


class _Set(NamedTuple):
    folder: Path
    good: list[str]
    test: InspectionSet

    @property
    def title(self) -> str:
        return f"{self.folder.name} ({len(self.good):,} good)"

    @property
    def tests(self) -> list[str]:
        return list(map(str, self.test.images))


def detection(lab: Lab) -> dict[str, Table]:
    ours: Table = {}
    baseline: Table = {}
    at_threshold: Table = {}
    for data in _sets(lab):
        model, rows = _trained(lab, data)[0], _results(lab, data)
        ours[data.title] = _aurocs(data, [row["score"] for row in rows], "inspector")
        baseline[data.title] = _aurocs(data, peers.nearest_patch(model, data.good, data.tests), "nearest patch")
        flags, is_defect = np.array([row["score"] > model.threshold() for row in rows]), _is_defect(data)
        at_threshold[data.title] = {
            "false alarms, %": 100 * flags[~is_defect].mean(),
            "defects found, %": 100 * flags[is_defect].mean(),
        }
        if near := [row["is_near"] for row in rows if row["is_near"] is not None]:
            at_threshold[data.title]["first finding on the mask, %"] = 100 * float(np.mean(near))
    both = {title: row | baseline[title] for title, row in ours.items()}
    return {"Image AUROC": both, "At the default threshold": at_threshold}


def ablation(lab: Lab) -> dict[str, Table]:
    """On all test images. The score is the highest of its channels, so dropping one needs no new training."""
    table: Table = {}
    for data in _sets(lab):
        rows, is_aligned = _results(lab, data), _trained(lab, data)[0].config.box is not None
        scores = {
            "all three steps": [row["score"] for row in rows],
            "no frame": [row["score"] for row in (_results(lab, data, align=False) if is_aligned else rows)],
            "no appearance": [max(row["peaks"][1:]) for row in rows],
            "no parts": [row["peaks"][0] for row in rows],
        }
        table[data.title] = {name: float(roc_auc_score(_is_defect(data), each)) for name, each in scores.items()}
    return {"Image AUROC without each step": table}


def patchcore(lab: Lab) -> dict[str, Table]:
    if not os.environ.get(peers.ANOMALIB_PYTHON):
        lab.display.say(f"PatchCore is left out; set {peers.ANOMALIB_PYTHON} to an interpreter that has anomalib.")
        return {}
    rows = {data.title: _aurocs(data, peers.anomalib_scores(data.good, data.tests), "PatchCore") for data in _sets(lab)}
    return {"Image AUROC": rows}


def cost(lab: Lab) -> dict[str, Table]:
    """From a decoded image, which is a defective one so that its findings are worked out too."""
    return {"Time": {data.title: _times(lab, data) for data in _sets(lab)}}


def _times(lab: Lab, data: _Set) -> dict[str, float]:
    model, last = _trained(lab, data)
    scores = [row["score"] for row in _results(lab, data)]
    image = model.read_scene(data.tests[int(np.argmax(scores))])[0]
    batch = image[None].to(model.device)
    alone, whole = milliseconds(lambda: model.features(batch).cpu(), lambda: model.examine(image, model.threshold()))
    return {"training, s": last["seconds"], "the backbone alone, ms": alone, "an image, ms": whole}


def _sets(lab: Lab) -> list[_Set]:
    if lab.data is None:
        folders = [write_boards(lab.folder / "boards", test=lab.scaled(_BOARDS_OF_A_KIND, 2))]
    elif not (folders := [each.parent for each in sorted([*lab.data.glob("train"), *lab.data.glob("*/train")])]):
        raise InputError(f"{lab.data} has no folder train; give a data set in MVTec's layout, or a folder of several.")
    sets = []
    for folder in folders:
        train = open_good_images(folder).train
        assert train is not None and train.names is not None
        data = _Set(folder, list(train.names)[: lab.scaled(len(train), 8)], open_inspection_set(folder, "test"))
        if len(set(_is_defect(data))) < 2:
            raise InputError(f"{folder} needs both good and defective test images; add them, or leave it out.")
        sets.append(data)
    return sets


def _trained(lab: Lab, data: _Set, **fields: Any) -> tuple[Inspector, dict[str, Any]]:
    name = f"{lab.named('generated')}-{data.folder.name}"
    model, last = lab.trained(name, lambda: data.good, model="inspector", backbone=BACKBONE, model_options=fields)
    return as_inspector(freeze(model)), last


def _results(lab: Lab, data: _Set, **fields: Any) -> list[dict[str, Any]]:
    """For each test image. They are kept with the study's results, since several experiments use them."""
    name = "-".join([data.folder.name, *fields, "scores.json"])
    if not (lab.folder / name).exists():
        model, rows = _trained(lab, data, **fields)[0], []
        for index, path in enumerate(data.tests):
            result, outputs = model.examine(image := model.read_scene(path)[0], model.threshold())
            mask = data.test.mask(index, size_of(image)) if data.test.has_masks and result.findings else None
            peaks = outputs.maps[0].amax((1, 2)).where(outputs.is_found, outputs.scores).tolist()
            near = is_near(result, mask) if mask is not None and mask.any() else None
            rows.append({"score": result.score, "peaks": peaks, "is_near": near})
        lab.keep(name, json.dumps(rows).encode())
    return json.loads((lab.folder / name).read_bytes())


def _is_defect(data: _Set) -> np.ndarray:
    return np.array([kind is not None for kind in data.test.kinds])


def _aurocs(data: _Set, scores: Sequence[float], method: str) -> dict[str, float]:
    seen, is_held_back = Counter[str | None](), []
    for kind in data.test.kinds:
        is_held_back.append(seen[kind] % 3 > 0)
        seen[kind] += 1
    labels, row = _is_defect(data), {}
    if len(set(labels[is_held_back])) == 2:
        row[f"{method}, two thirds"] = float(roc_auc_score(labels[is_held_back], np.array(scores)[is_held_back]))
    return row | {f"{method}, all": float(roc_auc_score(labels, scores))}
