"""`evaluate` for a model that parses photographs: at each file's own size, against any masks that go with it."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import LazyImages, Source, even_sample, sample
from partwhole.data.readers.masks import Masks, find_masks, open_masks
from partwhole.data.transforms.input_transform import size_of
from partwhole.errors import InputError
from partwhole.models.abilities import ParsesPhotographs
from partwhole.models.base import Model
from partwhole.models.photo_glom.config import LEVELS
from partwhole.parsing import ParseTree
from partwhole.parsing.scores import best_overlap, rand_index
from partwhole.runtime.display import Display
from partwhole.storage.run_folder import read_seen_images
from partwhole.tasks.base import Evaluation, Pictures
from partwhole.tasks.common.preparation import warn_of_copies
from partwhole.tasks.common.splits import EvaluationData, EvaluationRequest
from partwhole.tasks.parse.metrics import majority_warning

SHEET, SHEET_IMAGES = "islands.png", 8
_REPORT_IMAGES = 50  # for a report on photographs without masks

Truths = dict[str, Tensor]  # by level: each pixel's id, or 0 where nothing is labelled


class Scores:
    """Means over photographs. A level is scored on those in which its mask labels something."""

    def __init__(self) -> None:
        self._values = {key: defaultdict[str, list[float]](list) for key in ("islands", "mbo", "ari")}

    def add(self, labels: dict[str, Tensor], truths: Truths) -> None:
        for level, found in labels.items():
            self._values["islands"][level].append(int(found.flatten().bincount().count_nonzero()))
            if level in truths:
                self._values["mbo"][level].append(best_overlap(found, truths[level]))
                self._values["ari"][level].append(rand_index(found, truths[level]))

    def means(self) -> dict[str, dict[str, float]]:
        return {
            key: {level: statistics.fmean(values) for level, values in by_level.items()}
            for key, by_level in self._values.items()
        }


def score_photographs(model: Model, data: EvaluationData, request: EvaluationRequest, display: Display) -> Evaluation:
    assert isinstance(model, ParsesPhotographs)
    masks = masks_for(data, request.masks, display)
    split = data.split if masks or data.split.masks else sample(data.split, _REPORT_IMAGES)
    known = read_seen_images(request.run).train if masks and data.name != "train" and request.run else None
    if known is not None and len(known) and (ready := model.preprocessing.prepare(split, model.config.image_shape)[0]):
        warn_of_copies(ready, "scored", known, display)

    scores, warnings, shown, unreadable = Scores(), list[str | None](), list[tuple[ParseTree, Truths]](), 0
    with display.counting("Parsing", len(split)) as advance:
        for index in even_sample(split, len(split)).tolist():
            advance(1)
            try:
                image = model.read_scene(source_of(split, index))[0]
            except InputError as error:
                display.warn(str(error))
                unreadable += 1
                continue
            if (truths := truths_of(split, index, masks, size_of(image))) or not masks:
                tree = model.parse(image, steps=request.steps)
                scores.add({level.name: level.labels for level in tree.levels}, truths)
                warnings.append(tree.warning)
                shown += [_shrunk(tree, truths)] if len(shown) < SHEET_IMAGES else []
    if not warnings:
        raise InputError(
            f"No photograph of {data.dataset.source or 'the data'} can be scored; check them and their masks."
        )
    if warning := majority_warning(warnings):
        display.warn(warning)
    report: dict[str, Any] = {"images": len(warnings), "unreadable": unreadable}
    report |= {"data": data.dataset.source, "split": data.name, "masks": sorted({str(each.source) for each in masks})}
    return Evaluation({**report, **scores.means(), "warning": warning}, lambda: sheet(shown))


def masks_for(data: EvaluationData, given: str | Path | None, display: Display) -> list[Masks]:
    if not data.split.names or not isinstance(data.split.images, LazyImages):
        if given is not None:
            raise InputError("Masks are matched to photographs by name, and these have none; give a folder of files.")
        return []
    sources = [] if given is None else [Path(given).expanduser()]
    if given is None and data.dataset.source:
        sources = find_masks(Path(data.dataset.source), data.name if data.name in data.dataset.splits else None)
    return [masks for source in sources for masks in open_masks(source, data.split.names, display.warn)]


def truths_of(split: Split, index: int, masks: Iterable[Masks], size: tuple[int, int]) -> Truths:
    """Masks that name no level count for each level that has none of its own."""
    found = {level: split.masks[level][index : index + 1][0].long() for level in LEVELS if level in split.masks}
    for each in sorted(masks, key=lambda each: each.level is None):
        assert split.names
        if (mask := each.read(split.names[index], size)) is not None:
            found = dict.fromkeys([each.level] if each.level else LEVELS, mask) | found
    return {level: mask for level, mask in found.items() if mask.any()}


def source_of(split: Split, index: int) -> Source:
    return split.images[index] if isinstance(split.images, LazyImages) else split.images[index : index + 1][0]


def sheet(parses: Sequence[tuple[ParseTree, Truths]]) -> Pictures:
    from partwhole.parsing.photo_pictures import photograph_sheet  # Matplotlib is slow to import

    return {SHEET: photograph_sheet(parses)}


def _shrunk(tree: ParseTree, truths: Truths) -> tuple[ParseTree, Truths]:
    """For the sheet, so that several large photographs are not held at once."""
    assert tree.image is not None
    step = max(max(tree.image.shape[1:]) // 512, 1)
    levels = tuple(replace(level, labels=level.labels[::step, ::step].clone()) for level in tree.levels)
    small = replace(tree, levels=levels, image=tree.image[:, ::step, ::step].clone())
    return small, {level: mask[::step, ::step].clone() for level, mask in truths.items()}
