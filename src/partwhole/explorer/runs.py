"""One run that the explorer serves: its model, and its gallery, both loaded when they are first asked for."""

import functools
import threading
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import torch

from partwhole.data.readers.files import find_images
from partwhole.data.sources import needs_download
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.storage import run_folder
from partwhole.tasks import task_of
from partwhole.tasks.common.gallery import Gallery, Sample, file_gallery
from partwhole.tasks.common.splits import EvaluationRequest

ALL_THREADS = torch.get_num_threads()
EXAMPLES = "examples"  # a folder of images beside shipped weights, whose data may not be on this machine


class _Progress(Display):
    """Keeps the latest line of progress for the page, and shows nothing."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.text = "Reading the images"

    def _show(self, progress: float, text: str) -> None:
        self.text = text


class ServedRun:
    def __init__(self, name: str, device: str, data: str | None = None) -> None:
        """`data` replaces the images that the run would be evaluated on."""
        self.name, self.config = name, run_folder.read_config(name)
        self._device, self._data = device, data
        self._lock, self._progress = threading.Lock(), _Progress()
        self._model: Model | None = None

    @property
    def model(self) -> Model:
        with self._lock:
            if self._model is None:
                self._model = run_folder.for_inference(self.name, self._device)
            return self._model

    @property
    def separates(self) -> bool:
        """Whether it learned to name several objects on a plain background, and so may take overlapping ones apart."""
        return self.config.multi_label and self.config.preprocessing.background is not None

    @property
    def may_download(self) -> bool:
        """Whether loading it fetches a backbone, unless that is in the Hub's cache."""
        return "backbone" in self.config.model_config and self._model is None

    @functools.cached_property
    def gallery(self) -> Future[Gallery]:
        """Scoring the images may take minutes, so it has a thread of its own, which Ctrl-C does not wait for."""
        future = Future[Gallery]()
        future.set_running_or_notify_cancel()  # so that a request that gives up cannot cancel it

        def load() -> None:
            torch.set_num_threads(ALL_THREADS)  # a new thread would take the count that a view set last
            try:
                future.set_result(task_of(self.model).rank(self.model, self._find_images(), self._progress))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=load, daemon=True).start()
        return future

    def listing(self) -> dict[str, Any]:
        """The gallery for the page, or how far it is."""
        if not self.gallery.done():
            return {"progress": self._progress.text}
        if error := self.gallery.exception():
            del self.gallery  # so that the next request tries again, as after a failed download
            raise error
        gallery = self.gallery.result()
        fields = ("key", "name", "label", "answer", "score", "is_defect")
        samples = [
            {name: value for name in fields if (value := getattr(each, name)) is not None} for each in gallery.samples
        ]
        return {
            "samples": samples,
            "note": gallery.note,
            "problem": gallery.problem,
            "mistakes": gallery.mistakes,
            "hasOverlaps": gallery.has_overlaps,
        }

    def sample(self, key: str) -> Sample:
        if key not in self._samples:
            raise InputError(f"The images of {self.name} have none with the key {key!r}; choose another.")
        return self._samples[key]

    @functools.cached_property
    def _samples(self) -> dict[str, Sample]:
        return {sample.key: sample for sample in self.gallery.result().samples}

    def _find_images(self) -> Gallery:
        folder, task = run_folder.resolve_run(self.name), task_of(self.model)
        examples = file_gallery(sorted((folder / EXAMPLES).glob("*.png")), "examples", "example-")
        try:
            own = self._own_images()
        except InputError as error:
            others = file_gallery([*task.examples(), *folder.glob("example.png")], "examples", "example-")
            return replace(examples if examples.samples else others, problem=str(error))
        if self._data or not examples.samples:
            return own
        return replace(own, samples=[*examples.samples, *own.samples], note=f"{examples.note} and {own.note}")

    def _own_images(self) -> Gallery:
        if not (source := self._data or (self.config.training and self.config.training.data)):
            raise InputError("The run does not record its data; drop images here, or start the explorer with --data.")
        if not self._data and needs_download(source):
            raise InputError(f"{source} is not on this machine; partwhole evaluate {self.name} fetches it.")
        request = EvaluationRequest(self.config, self.name, self._data)
        try:
            return task_of(self.model).gallery(self.model, request, self._progress)
        except InputError as error:
            if not self._data:
                raise
            # What cannot be evaluated, such as a folder without labels, can still be looked at.
            try:
                return file_gallery(find_images([self._data]), "unlabelled images")
            except InputError:
                raise error from None
