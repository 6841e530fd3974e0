"""The task of a model that learns from good images alone. Its command is `inspect`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.console.printing import describe_data, format_number, print_fields, shown
from partwhole.data import DataSet, Split
from partwhole.data.readers.files import Include
from partwhole.data.readers.inspection import InspectionSet, open_good_images, open_inspection_set
from partwhole.data.transforms.resize import Resize
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.models.inspector.thresholds import format_threshold
from partwhole.runtime.display import Display
from partwhole.tasks.base import Evaluation, Pictures, Task
from partwhole.tasks.common.editing import EditedImage, View
from partwhole.tasks.common.gallery import Gallery
from partwhole.tasks.common.messages import ViewOptions
from partwhole.tasks.common.splits import EvaluationRequest
from partwhole.tasks.inspect import views
from partwhole.tasks.inspect.prediction import as_inspector

_MAX_EXPORTED_SIDE = 16_384


class Inspect(Task):
    name = "inspect"
    usage = "inspect RUN PHOTOS --out FOLDER"
    hub_tag = "image-classification"
    takes_threshold = True
    pictures = ("parts.png", "scores.png", "mistakes.png")

    def open_training_data(self, data: object, include: Include) -> DataSet:
        return open_good_images(data, include)

    def validation_fraction(self, train: Split) -> float:
        return 0.0

    def inherit(self, model: Model, replaced: Path, display: Display) -> None:
        from partwhole.tasks.inspect.stored import inherit

        inherit(as_inspector(model), replaced, display)

    def illustrate(self, model: Model, split: Split, examples: Tensor) -> Pictures:
        from partwhole.tasks.inspect import pictures

        state, label = model.task_state, "training photos, each\nscored against the others"
        return {
            pictures.PARTS: pictures.parts_picture(as_inspector(model)),
            pictures.SCORES: pictures.scores_picture({label: state["good_scores"]}, state["threshold"]),
        }

    def evaluate(self, model: Model, request: EvaluationRequest, display: Display) -> Evaluation:
        from partwhole.tasks.inspect.evaluation import score_set

        inspector = as_inspector(model)
        threshold, data = inspector.threshold(request.threshold), _open_set(request)
        request.check_out(data.source)
        for note in data.notes:
            display.warn(note)
        if _is_training_set(data, request):
            if not any(data.kinds):
                raise InputError(f"{data.source} has only the images that it learned from; give test images to score.")
            display.warn("The good images here are those that it learned from, so they flatter it; score other ones.")
        return score_set(inspector, data, threshold, display)

    def print_report(self, report: dict[str, Any]) -> None:
        from partwhole.tasks.inspect.evaluation import NEAR_PIXELS

        fields = {
            "data": describe_data(report),
            "image AUROC": format_number(report["auroc"], ".3f"),
            "threshold": format_threshold(report["threshold"]),
            "detected": _share(report["detected"], report["defective"], "defects"),
            "false alarms": _share(report["false_alarms"], report["good"], "good images"),
        }
        if report["pixel_auroc"] is not None:
            fields["pixel AUROC"] = f"{report['pixel_auroc']:.3f}"
        if report["localised"] is not None:
            fields["localised"] = f"{report['localised']:.1%} of first findings within {NEAR_PIXELS} pixels of the mask"
        print_fields(dict(fields))
        if report["kinds"]:
            width = max(4, *(len(shown(kind)) for kind in report["kinds"]))
            print(f"\n{'kind':{width}}  {'images':>6}  {'detected':>8}  {'AUROC':>5}")
            for kind, row in report["kinds"].items():
                auroc = format_number(row["auroc"], ".3f")
                print(f"{shown(kind):{width}}  {row['defective']:6,}  {row['detected']:8,}  {auroc:>5}")

    def export_inputs(self, model: Model, variant: int) -> dict[str, Tensor]:
        """Good pieces at other sizes than the model's. In noise, rounding alone would decide the frame."""
        inspector, (_, height, width) = as_inspector(model), model.config.image_shape
        size = round((0.65 + 0.2 * variant) * height) + 1, round((0.65 + 0.2 * variant) * width) + 2
        return {"images": functional.interpolate(inspector.example_images(variant), size, mode="bilinear")}

    def export_axes(self, model: Model) -> dict[str, dict[int, Any]]:
        sides = [torch.export.Dim(name, min=8, max=_MAX_EXPORTED_SIDE) for name in ("height", "width")]
        return {"images": {0: torch.export.Dim("batch"), 2: sides[0], 3: sides[1]}}

    def export_outputs(self, model: Model, images: Tensor) -> dict[str, Tensor]:
        inspector, size = as_inspector(model), model.config.image_shape[1:]
        fitted, restore = _fitted(images, size, model.preprocessing.resize)
        maps = restore(inspector.heat_maps(outputs := inspector(fitted))[:, None])
        return {"score": outputs.scores, "defective": outputs.scores > inspector.threshold(), "map": maps[:, 0]}

    def export_metadata(self, model: Model) -> dict[str, Any]:
        return {"threshold": as_inspector(model).threshold()}

    def views(self, model: Model) -> dict[str, View]:
        return {"inspect": views.inspect}

    def describe(self, model: Model) -> dict[str, Any]:
        return {
            "threshold": as_inspector(model).threshold(),
            "goodScores": model.task_state["good_scores"],
            "pen": 0.01,
        }

    def summary(self, model: Model, image: EditedImage, options: ViewOptions) -> dict[str, Any]:
        return {"inspection": views.inspect(model, image, options)}

    def gallery(self, model: Model, request: EvaluationRequest, display: Display) -> Gallery:
        gallery = views.labelled_gallery(data := _open_set(request))
        if not _is_training_set(data, request):
            return gallery
        problem = (
            "These are the training photos, which score far lower than new good ones; "
            "to choose a threshold, start the explorer with --data and other photos."
        )
        return replace(gallery, problem=problem)

    def rank(self, model: Model, gallery: Gallery, display: Display) -> Gallery:
        return views.worst_first(as_inspector(model), gallery, display)


def _open_set(request: EvaluationRequest) -> InspectionSet:
    training = request.config.training
    if (source := ((training and training.data) or None) if request.data is None else request.data) is None:
        raise InputError(f"{request.owner} does not record any training data; name the data to evaluate on.")
    return open_inspection_set(source, request.split, request.include, request.good)


def _is_training_set(data: InspectionSet, request: EvaluationRequest) -> bool:
    training = request.config.training
    return training is not None and data.source == training.data and data.split in ("train", "all")


def _fitted(images: Tensor, size: Sequence[int], mode: Resize) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """`resize_images` with no branch on the images' size, and its inverse. Padding repeats the edge."""
    height, width = own = images.shape[2:]
    if mode != "stretch":
        choose = torch.sym_max if mode == "pad" else torch.sym_min
        height, width = choose(height, width * size[0] // size[1]), choose(width, height * size[1] // size[0])
    rows, columns = height - own[0], width - own[1]
    margins = [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]

    def restore(maps: Tensor) -> Tensor:
        return functional.pad(
            functional.interpolate(maps, (height, width), mode="bilinear"), [-each for each in margins]
        )

    padded = functional.pad(images, margins, "replicate")
    return functional.interpolate(padded, list(size), mode="bilinear", antialias=True), restore


def _share(count: int, total: int, noun: str) -> str:
    return f"{count:,} of {total:,} {noun}" + (f" ({count / total:.1%})" if total else "")


TASK = Inspect()
