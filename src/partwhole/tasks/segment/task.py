"""The primary task of a model that parses photographs. Its results come from the command `parse`."""

import importlib.resources
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from partwhole.console.printing import describe_data, format_number, print_fields, shown
from partwhole.data import DataSet, Split
from partwhole.data.dataset import even_sample
from partwhole.data.readers.files import Include
from partwhole.data.readers.masks import open_photographs
from partwhole.errors import InputError
from partwhole.models.abilities import ParsesPhotographs
from partwhole.models.base import Model
from partwhole.models.photo_glom.features import photograph
from partwhole.models.photo_glom.head import Head, grid_features
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.randomness import seeded
from partwhole.tasks.base import Evaluation, Metrics, Pictures, Task
from partwhole.tasks.common.editing import EditedImage, View
from partwhole.tasks.common.gallery import Gallery, counted, sampled
from partwhole.tasks.common.messages import ViewOptions
from partwhole.tasks.common.splits import EvaluationData, EvaluationRequest, choose_split
from partwhole.tasks.parse.metrics import majority_warning
from partwhole.tasks.parse.task import Parse
from partwhole.tasks.segment import views
from partwhole.tasks.segment.evaluation import SHEET, SHEET_IMAGES, score_photographs, sheet

_LOSS_IMAGES, _PARSE_IMAGES = 32, 8  # for each epoch's validation loss, and for its island counts
_MAX_HELD_OUT = 64
_EXAMPLES = ("astronaut.png", "coffee.png", "chelsea.png", "rocket.jpg", "camera.png")


class Segment(Task):
    name = "segment"
    report_name = "islands"
    usage = "parse RUN PHOTO --out FOLDER"
    hub_tag = "image-segmentation"
    takes_masks = True
    pictures = (SHEET,)

    def open_training_data(self, data: object, include: Include) -> DataSet:
        if (dataset := open_photographs(data, include)).train is None:
            raise InputError(f"{dataset.source or 'The data'} has no images to train on; add a training split.")
        return dataset

    def validation_fraction(self, train: Split) -> float:
        return min(0.1, _MAX_HELD_OUT / len(train))

    @torch.no_grad()
    def validate(self, model: Model, split: Split, context: DistributedContext) -> tuple[dict[str, float], str | None]:
        """The loss is stochastic, so it is seeded to make epochs comparable."""
        assert isinstance(model, Head)
        indices = even_sample(split, _LOSS_IMAGES)
        with seeded(0, model.device), model.evaluating():
            batches = indices.split(_PARSE_IMAGES)
            loss = statistics.fmean(float(sum(model.batch_loss(split, batch).values())) for batch in batches)
        found = [model.islands(grid_features(split, k).to(model.device, model.dtype)) for k in batches[0].tolist()]
        counts = {
            "parts_islands": statistics.fmean(len(islands.parents) for _, islands, _ in found),
            "wholes_islands": statistics.fmean(int(islands.parents.max()) + 1 for _, islands, _ in found),
        }
        return {"loss": loss, **counts}, majority_warning([warning for *_, warning in found])

    def progress_formatter(self, train: Split, validation: Split | None) -> Callable[[Metrics], str]:
        return Parse().progress_formatter(train, validation)

    def closing_passes(self, train: Split, validation: Split | None) -> int:
        return _LOSS_IMAGES + 30 * (SHEET_IMAGES + 1)  # the backbone takes as long as 30 images of a training step

    def example(self, split: Split, index: int) -> Tensor:
        return photograph(split, index)

    def illustrate(self, model: Model, split: Split, examples: Tensor) -> Pictures:
        assert isinstance(model, ParsesPhotographs)
        return sheet([(model.parse(photograph(split, k)), {}) for k in even_sample(split, SHEET_IMAGES).tolist()])

    def choose_split(self, model: Model, request: EvaluationRequest, display: Display) -> EvaluationData:
        def opener(data: object, splits: object, include: Include, labelled: bool) -> DataSet:
            return open_photographs(data, include)

        return choose_split(request, False, display, opener=opener, allow_train=True)

    def evaluate(self, model: Model, request: EvaluationRequest, display: Display) -> Evaluation:
        return score_photographs(model, self.choose_split(model, request, display), request, display)

    def print_report(self, report: dict[str, Any]) -> None:
        print_fields({"data": describe_data(report), "masks": ", ".join(map(shown, report["masks"])) or "none"})
        print(f"\n{'level':8}  {'islands':>7}  {'mBO':>6}  {'foreground ARI':>14}")
        for level, count in report["islands"].items():
            mbo, ari = (format_number(report[key].get(level), ".3f") for key in ("mbo", "ari"))
            print(f"{level:8}  {count:7.1f}  {mbo:>6}  {ari:>14}")

    def export_inputs(self, model: Model, variant: int) -> dict[str, Tensor]:
        return {"images": torch.rand(variant, *model.config.image_shape)}

    def export_outputs(self, model: Model, images: Tensor) -> dict[str, Tensor]:
        return {"states": model(images).states}

    def views(self, model: Model) -> dict[str, View]:
        return {"photograph": views.photograph}

    def describe(self, model: Model) -> dict[str, Any]:
        return {"steps": model.config.steps, "pen": 1 / 48}

    def summary(self, model: Model, image: EditedImage, options: ViewOptions) -> dict[str, Any]:
        return {"levels": views.photograph(model, image, options)["levels"]}

    def gallery(self, model: Model, request: EvaluationRequest, display: Display) -> Gallery:
        chosen = self.choose_split(model, request, display)
        samples = sampled(model, chosen.split)[1]
        return Gallery(samples, f"{counted(len(samples), len(chosen.split))} photographs")

    def examples(self) -> list[Path]:
        """Photographs that come with scikit-image, in the public domain or under CC0."""
        folder = Path(str(importlib.resources.files("skimage.data")))
        return [path for name in _EXAMPLES if (path := folder / name).is_file()]


TASK = Segment()
