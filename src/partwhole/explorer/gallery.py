"""One run, with the images that the page offers for it."""

import functools
import math
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from partwhole.data import Split
from partwhole.data.dataset import even_sample, unlabelled
from partwhole.data.sources import needs_download
from partwhole.errors import InputError
from partwhole.runtime.display import Display
from partwhole.storage import run_folder
from partwhole.tasks import task_of
from partwhole.tasks.base import Review
from partwhole.tasks.common.splits import EvaluationRequest

PAGE = 18
_MAX_IMAGES, _MAX_ENCODED, _MAX_PIXELS = 10_000, 200, 20_000_000


class _Gallery(NamedTuple):
    split: Split | None
    note: str
    review: Review | None = None


class RunGallery:
    def __init__(self, run: str, device: str) -> None:
        self.run, self.model = run, run_folder.for_inference(run, device)
        self._lock = threading.Lock()

    def page(self, first: int, only_mistakes: bool) -> dict[str, Any]:
        with self._lock:
            split, note, review = self._gallery
        order = torch.arange(len(split or ()))
        if review and only_mistakes:
            order, note = review.mistakes, f"{len(review.mistakes):,} mistakes, the most confident first, among {note}"
        items = []
        for index in order[first : first + PAGE].tolist():
            assert split is not None
            name = Path(split.names[index]).name if split.names else f"Image {index}"
            picture = split.batch(slice(index, index + 1))[0][0]
            items.append({"picture": picture, "name": f"{name}: {review.caption(index)}" if review else name})
        return {"items": items, "total": len(order), "note": note, "scored": review is not None}

    def read(self, content: bytes) -> dict[str, Any]:
        """An uploaded file, as `predict` would read it."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "upload")).write_bytes(content)
            try:
                picture, warning = self.model.preprocess(path)
            except InputError as error:
                raise InputError(
                    str(error).replace(str(path), "The file").partition(" (")[0].rstrip(".") + "."
                ) from None
        return {"picture": picture, "note": warning and f"The image {warning}."}

    @functools.cached_property
    def _gallery(self) -> _Gallery:
        """A sample of the split that `evaluate` would score, or else the run's example image."""
        model, task, config = self.model, task_of(self.model), run_folder.read_config(self.run)
        count = min(_MAX_IMAGES, _MAX_PIXELS // math.prod(model.config.image_shape[1:]) + 1)
        count = count if model.trainable_module is model else _MAX_ENCODED
        try:
            if not (source := config.training and config.training.data):
                raise InputError("The run does not record its data.")
            if needs_download(source):
                raise InputError(f"{source} is not on this machine; partwhole evaluate {self.run} fetches it.")
            with Display(quiet=True) as display:
                chosen = task.choose_split(model, EvaluationRequest(config, self.run), display)
                split = chosen.split.take(indices := even_sample(chosen.split, count).sort().values)
                split = replace(split, names=split.names or [f"Image {index}" for index in indices.tolist()])
                split = task.prepare(model, split, chosen.name, display)
        except InputError as error:
            example = run_folder.resolve_run(self.run) / "example.png"
            found = [model.preprocessing.read(example, model.config.image_shape)] if example.is_file() else []
            return _Gallery(
                unlabelled(torch.stack(found)) if found else None, f"{error} Draw an image, or drop one in."
            )
        split = split.take(even_sample(split, len(split)))
        return _Gallery(split, f"{len(split):,} {chosen.name} images", task.review(model, split))
