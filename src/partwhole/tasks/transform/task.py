"""The transformation task."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.console.printing import describe_data, format_number, print_fields, shown
from partwhole.data import Split, flat_motion
from partwhole.data.transforms.motions import MOTIONS, motion_of, trained_ranges
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.tasks.base import Evaluation, Pictures, Task
from partwhole.tasks.common.editing import EditedImage, View
from partwhole.tasks.common.messages import ViewOptions, ViewResponse
from partwhole.tasks.common.splits import EvaluationData
from partwhole.tasks.transform import metrics

_REPORT_PAIRS, _VALIDATION_PAIRS = 4000, 512
_CAPSULES = 25  # the most that the explorer shows


class Transform(Task):
    name = "transform"
    report_name = "motions"
    usage = "explore RUN"
    pictures = ("fields.png", "poses.png", "transformations.png")

    def validate(self, model: Model, split: Split, context: DistributedContext) -> tuple[dict[str, float], str | None]:
        report = metrics.report(model, split, (), _VALIDATION_PAIRS)
        return {key: report[key] for key in ("loss", "error", "copy_error", "slope")}, None

    def closing_passes(self, train: Split, validation: Split | None) -> int:
        return 8 * min(len(validation or train), _VALIDATION_PAIRS)

    def illustrate(self, model: Model, split: Split, examples: Tensor | None = None) -> Pictures:
        from partwhole.tasks.transform.pictures import run_pictures  # Matplotlib is slow to import

        return run_pictures(model, split)

    def score_split(self, model: Model, data: EvaluationData, steps: int | None, display: Display) -> Evaluation:
        classes = data.dataset.classes if data.split.has_labels else ()
        report = metrics.report(model, data.split, classes, _REPORT_PAIRS)
        return Evaluation(report, lambda: self.illustrate(model, data.split))

    def print_report(self, report: dict[str, Any]) -> None:
        ratios = {shown(name): row["error_ratio"] for name, row in report["per_class"].items()}
        if report["upper_error_ratio"] is not None:
            ratios["the second level"] = report["upper_error_ratio"]
        print_fields(
            {
                "data": describe_data(report),
                "squared error": f"{report['error']:.5f}, against {report['copy_error']:.5f} for a copy of the input",
                "ratio": format_number(report["error_ratio"], ".3f"),
                **{f"  of {name}": format_number(ratio, ".3f") for name, ratio in ratios.items()},
                "pose slope": f"{report['slope']:.3f}, the median of {report['active_capsules']} active capsules",
                "R²": f"{report['r_squared']:.3f}",
            }
        )

    def export_inputs(self, model: Model, variant: int) -> dict[str, Tensor]:
        motions = torch.stack([flat_motion((k, -1), 10 * k) for k in range(variant)])
        return super().export_inputs(model, variant) | {"motions": motions}

    def export_outputs(self, model: Model, images: Tensor, motions: Tensor) -> dict[str, Tensor]:
        return {"transformed": model(images, motions)}

    def views(self, model: Model) -> dict[str, View]:
        return {"motion": _motion_view}

    def describe(self, model: Model) -> dict[str, Any]:
        ranges = trained_ranges(model.config)
        return {"motions": {name: ranges[name] for name in MOTIONS[model.config.motion]}}

    def summary(self, model: Model, image: EditedImage, options: ViewOptions) -> dict[str, Any]:
        return {"drawn": model(image.pixels[None].to(model.device))[0]}


def _motion_view(model: Any, image: EditedImage, options: ViewOptions) -> ViewResponse:
    """A capsule's contribution is what it adds to the image's logits."""
    presences, poses = model.recognise(image.pixels[None].to(model.device))
    poses = model.move(poses, motion_of(model.config.motion, options.motion))
    shown = presences[0].argsort(descending=True)[:_CAPSULES].sort().values
    alone = torch.cat([functional.one_hot(shown, presences.shape[1]) * presences, presences * 0, presences])
    drawn = model.generate(alone, poses.expand(len(alone), -1, -1, -1))
    logits = drawn.logit(1e-6).mean(1)
    capsules = [{"id": k, "presence": float(presences[0, k])} for k in shown.tolist()]
    return {"drawn": drawn[-1], "capsules": capsules, "contributions": logits[:-2] - logits[-2]}


TASK = Transform()
