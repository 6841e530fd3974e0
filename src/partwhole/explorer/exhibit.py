"""One run, with the images that the page offers for it."""

import functools
import math
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import even_sample, unlabelled
from partwhole.data.readers.labels import named
from partwhole.data.sources import needs_download
from partwhole.errors import InputError
from partwhole.evaluation.classes import score
from partwhole.evaluation.metrics import mistakes
from partwhole.evaluation.splits import default_split
from partwhole.models.abilities import Classifies, decisions
from partwhole.runtime.display import Display
from partwhole.storage import run_folder

PAGE = 18
_MOST_IMAGES, _MOST_ENCODED, _MOST_PIXELS = 10_000, 200, 20_000_000


class _Gallery(NamedTuple):
    split: Split | None
    note: str
    scores: Tensor | None = None


class Exhibit:
    def __init__(self, run: str, device: str) -> None:
        self.run, self.model = run, run_folder.load(run, device=device).requires_grad_(False)
        self._lock = threading.Lock()

    def page(self, first: int, only_mistakes: bool) -> dict[str, Any]:
        with self._lock:
            split, note, scores = self._gallery
        order, classes = torch.arange(len(split or ())), self.model.classes
        if split and scores is not None and only_mistakes:
            order = mistakes(scores, split.labels)
            note = f"{len(order):,} mistakes, the surest first, among {note}"
        items = []
        for index in order[first : first + PAGE].split(1) if split and len(order) > first else ():
            assert split is not None
            name = Path(split.names[int(index)]).name if split.names else f"Image {int(index)}"
            if scores is not None:
                true, said = split.labels[index][0], decisions(scores[index], self.model.multi_label)[0]
                name += f": {named(true, classes)}" + (
                    "" if torch.equal(true, said) else f", taken for {named(said, classes)}"
                )
            items.append({"picture": split.batch(index)[0][0], "name": name})
        return {"items": items, "total": len(order), "note": note, "scored": scores is not None}

    def read(self, content: bytes) -> dict[str, Any]:
        """An uploaded file, as `predict` would read it."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "upload")).write_bytes(content)
            try:
                picture, oddity = self.model.read_stranger(path)
            except InputError as error:
                raise InputError(
                    str(error).replace(str(path), "The file").partition(" (")[0].rstrip(".") + "."
                ) from None
        return {"picture": picture, "note": oddity and f"The image {oddity}."}

    @functools.cached_property
    def _gallery(self) -> _Gallery:
        model, training = self.model, run_folder.read_config(self.run).training
        most = min(_MOST_IMAGES, _MOST_PIXELS // math.prod(model.config.image_shape[1:]) + 1)
        try:
            if not training or not training.data:
                raise InputError("The run does not record its data.")
            if needs_download(training.data):
                raise InputError(f"{training.data} is not on this machine; partwhole evaluate {self.run} fetches it.")
            with Display(quiet=True) as display:
                name, split = default_split(self.run, model, most if model.learner is model else _MOST_ENCODED, display)
        except InputError as error:
            example = run_folder.locate(self.run) / "example.png"
            found = [model.preprocessing.read(example, model.config.image_shape)] if example.is_file() else []
            return _Gallery(
                unlabelled(torch.stack(found)) if found else None, f"{error} Draw an image, or drop one in."
            )
        split = split.take(even_sample(split, len(split)))
        scores = score(model, split)[0] if isinstance(model, Classifies) else None
        return _Gallery(split, f"{len(split):,} {name} images", scores)
