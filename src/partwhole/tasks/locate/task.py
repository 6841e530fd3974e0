"""The task of locating objects."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from partwhole.console.printing import format_number, print_fields, shown
from partwhole.data import DataSet, Split
from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include
from partwhole.errors import InputError
from partwhole.models.base import Model
from partwhole.models.pose import Pose
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.randomness import seeded
from partwhole.runtime.transfer import nested_to_device
from partwhole.tasks.base import Evaluation, Metrics, Pictures, Task
from partwhole.tasks.common.editing import EditedImage, View
from partwhole.tasks.common.gallery import Gallery
from partwhole.tasks.common.messages import ViewOptions
from partwhole.tasks.common.splits import EvaluationData, EvaluationRequest
from partwhole.tasks.locate import scenes, views
from partwhole.tasks.locate.metrics import MAX_ANGLE_ERROR, summarise

SHEET = "scenes.png"
_MIN_PHOTOS_TO_HOLD_OUT = 20  # of each class
_VALIDATION_SCENES, _SHEET_SCENES = (16, 128), 8  # the fewest and the most for each epoch
_MIN_F1 = 0.5
_OBJECTS_ACROSS = 3  # of the explorer's blank page


class Locate(Task):
    name = "locate"
    usage = "locate RUN IMAGE"
    hub_tag = "object-detection"
    needs_labels = True
    generates_validation = True
    until_metric = "f1"
    pictures = (SHEET,)

    def open_training_data(self, data: object, include: Include) -> DataSet:
        from partwhole.tasks.locate.photos import open_photos

        return open_photos(data, include, super().open_training_data)

    def validation_fraction(self, train: Split) -> float:
        is_few = train.strata().unique(return_counts=True)[1].min() < _MIN_PHOTOS_TO_HOLD_OUT
        return 0.0 if is_few else super().validation_fraction(train)

    def check_training_split(self, train: Split, classes: Sequence[str], known: Tensor, display: Display) -> None:
        if 0 in (counts := train.counts(len(classes)).tolist()):
            name = classes[counts.index(0)]
            raise InputError(f"No training image of the class {name!r} can be read; replace them, or remove the class.")

    @torch.no_grad()
    def validate(self, model: Model, split: Split, context: DistributedContext) -> tuple[dict[str, float], str | None]:
        """On generated scenes. Where no photo is held out, these show only that training has converged."""
        assert isinstance(model, Pose)
        with seeded(0, model.device), model.evaluating():
            batches = (
                nested_to_device(batch, model.device) for batch in scenes.generate(model, split, _VALIDATION_SCENES[0])
            )
            loss = statistics.fmean(float(sum(model.loss(x.to(model.dtype), y).values())) for x, y in batches)
        if not torch.tensor(loss).isfinite():
            return {"loss": loss, "f1": 0.0}, None
        scores = summarise([each.result for each in scenes.score_generated(model, split, _scene_count(split))])
        return {"loss": loss, "f1": scores["f1"] or 0.0, "angle_error": scores["angle_error"] or 90.0}, None

    def progress_formatter(self, train: Split, validation: Split | None) -> Callable[[Metrics], str]:
        def format_metrics(row: Metrics) -> str:
            scores = f", F1 {row['f1']:.3f}, angle error {row['angle_error']:.1f}°" if "angle_error" in row else ""
            return f"loss {row['loss']:.4f}{scores}"

        return format_metrics

    def closing_passes(self, train: Split, validation: Split | None) -> int:
        return 16 * (_scene_count(validation or train) + _SHEET_SCENES)

    def failure_warning(
        self, model: Model, train: Split, validation: Split | None, last: Metrics, minutes: float | None
    ) -> str | None:
        if (f1 := last["validation_f1"]) >= _MIN_F1:
            return None
        return (
            f"After {last['step']:,} steps F1 is only {f1:.2f} on generated scenes; train for longer, or check that "
            "each photo shows one upright object."
        )

    def curves(self, history: Sequence[Metrics]) -> tuple[str, dict[str, list[float]]]:
        return "F1 on generated scenes", {"validation": [row["validation_f1"] for row in history]}

    def illustrate(self, model: Model, split: Split, examples: Tensor) -> Pictures:
        from partwhole.tasks.locate.pictures import scene_sheet  # Matplotlib is slow to import

        assert isinstance(model, Pose)
        return {SHEET: scene_sheet(list(scenes.score_generated(model, split, _SHEET_SCENES)), model.classes)}

    def evaluate(self, model: Model, request: EvaluationRequest, display: Display) -> Evaluation:
        from partwhole.tasks.locate.evaluation import evaluate_scenes
        from partwhole.tasks.locate.pictures import scene_sheet

        assert isinstance(model, Pose)
        report, scored = evaluate_scenes(model, request, display)
        worst = sorted(scored, key=lambda scene: -len(scene.result.false) - len(scene.result.missed))[:_SHEET_SCENES]
        return Evaluation(report, lambda: {SHEET: scene_sheet(worst, model.classes)})

    def choose_split(self, model: Model, request: EvaluationRequest, display: Display) -> EvaluationData:
        from partwhole.tasks.locate.evaluation import choose_photos

        return choose_photos(model, request, display)

    def print_report(self, report: dict[str, Any]) -> None:
        def row(scores: dict[str, Any]) -> dict[str, str]:
            return {
                **{name: format_number(scores[name], ".3f") for name in ("precision", "recall")},
                "F1": format_number(scores["f1"], ".3f"),
                f"F1 within {MAX_ANGLE_ERROR:g}°": format_number(scores["strict_f1"], ".3f"),
                "centre error, px": format_number(scores["position_error"], ".2f"),
                "angle error, °": format_number(scores["angle_error"], ".2f"),
                "scale error": format_number(scores["scale_error"], ".1%"),
            }

        photos = "images" if report["split"] == "all" else f"{shown(report['split'])} images"
        origin = f" generated from its {photos}" if report["generated"] else ""
        counts = f"{report['images']:,} scenes{origin}, with {report['objects']:,} objects"
        print_fields({"data": f"{shown(report['data'])}, {counts}", **row(report)})
        if len(classes := {shown(name): row(scores) for name, scores in report["per_class"].items()}) > 1:
            width, titles = max(len("class"), *map(len, classes)), list(row(report))
            print(f"\n{'class':{width}}  " + "  ".join(f"{title:>5}" for title in titles))
            for name, cells in classes.items():
                print(f"{name:{width}}  " + "  ".join(f"{cells[title]:>{max(len(title), 5)}}" for title in titles))

    def export_inputs(self, model: Model, variant: int) -> dict[str, Tensor]:
        side = round(max(map(max, model.config.box_sizes)))
        return {"images": torch.rand(variant, model.config.image_shape[0], side + 8 * variant, 2 * side + variant)}

    def export_axes(self, model: Model) -> dict[str, dict[int, Any]]:
        return {"images": dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)}

    def export_metadata(self, model: Model) -> dict[str, Any]:
        return {"box_sizes": model.config.box_sizes, "threshold": model.config.threshold}

    def views(self, model: Model) -> dict[str, View]:
        return {"locate": views.locate, "tree": views.tree}

    def describe(self, model: Model) -> dict[str, Any]:
        side = _OBJECTS_ACROSS * round(max(map(max, model.config.box_sizes)))
        blank = {"shape": (model.config.image_shape[0], side, side), "pen": 1 / (24 * _OBJECTS_ACROSS)}
        return {**blank, "threshold": model.config.threshold, "steps": model.config.iterations}

    def summary(self, model: Model, image: EditedImage, options: ViewOptions) -> dict[str, Any]:
        assert isinstance(model, Pose)
        return views.summary(model, image, options)

    def read_image(self, model: Model, source: Source) -> tuple[Tensor, str | None]:
        """Without the model's check of its size, since that depends on the scales that the view will search."""
        return model.preprocessing.read_scene(source, model.config.image_shape[0])

    def gallery(self, model: Model, request: EvaluationRequest, display: Display) -> Gallery:
        from partwhole.tasks.locate.evaluation import scene_gallery

        assert isinstance(model, Pose)
        return scene_gallery(model, request, display)


def _scene_count(split: Split) -> int:
    return min(max(len(split) // 4, _VALIDATION_SCENES[0]), _VALIDATION_SCENES[1])


TASK = Locate()
