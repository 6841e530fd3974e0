"""The parsing task. As a primary task it is for models that settle into islands of agreement, as GLOM does."""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from partwhole.console.printing import describe_data, format_number, print_fields, shown
from partwhole.data import Split, hold_out
from partwhole.data.dataset import even_sample, sample
from partwhole.models.abilities import Parses, ParsesPhotographs, Settles
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.randomness import seeded
from partwhole.tasks.base import Evaluation, Metrics, Pictures, Task
from partwhole.tasks.common.editing import EditedImage, View
from partwhole.tasks.common.messages import ViewOptions
from partwhole.tasks.common.splits import EvaluationData
from partwhole.tasks.parse import metrics, views
from partwhole.tasks.parse.pictures import PICTURE_NAMES, island_pictures, parse_pictures

_LOSS_IMAGES, _PARSE_IMAGES = 128, 16  # for each epoch's validation loss, and for its island counts
_REPORT_IMAGES = 200  # for a report on data without masks
_PROBE_IMAGES = 5000


class Parse(Task):
    name = "parse"
    report_name = "islands"
    usage = "explore RUN"
    pictures = (*PICTURE_NAMES, "islands.png")

    @torch.no_grad()
    def validate(self, model: Model, split: Split, context: DistributedContext) -> tuple[dict[str, float], str | None]:
        """Uses no masks. The loss is stochastic, so it is seeded to make epochs comparable."""
        assert isinstance(model, Settles)
        images = split.batch(even_sample(split, _LOSS_IMAGES))[0].to(model.device, model.dtype)
        with seeded(0):
            loss = statistics.fmean(float(sum(model.loss(batch).values())) for batch in images.split(_PARSE_IMAGES))
        trees = model.read_out(images[:_PARSE_IMAGES], model.settle(images[:_PARSE_IMAGES]))
        counts = {f"{name} islands".replace(" ", "_"): n for name, n in metrics.islands_per_image(trees).items()}
        return {"loss": loss, **counts}, metrics.majority_warning([tree.warning for tree in trees])

    def progress_formatter(self, train: Split, validation: Split | None) -> Callable[[Metrics], str]:
        def format_metrics(row: Metrics) -> str:
            islands = [f"{count:.1f} {key.split('_')[0]}" for key, count in row.items() if key.endswith("_islands")]
            return f"loss {row['loss']:.4f}" + (f"; {', '.join(islands)} an image" if islands else "")

        return format_metrics

    def closing_passes(self, train: Split, validation: Split | None) -> int:
        return 4 * _LOSS_IMAGES

    def illustrate(self, model: Model, split: Split, examples: Tensor) -> Pictures:
        return island_pictures(model, split, None)

    def illustrate_image(self, model: Model, image: Tensor) -> Pictures:
        assert isinstance(model, Parses)
        return parse_pictures(model, image, model.parse(image))

    def score_split(self, model: Model, data: EvaluationData, steps: int | None, display: Display) -> Evaluation:
        """Scores against masks where there are some, and with a linear probe where there are classes."""
        split, classes = data.split, data.dataset.classes
        splits = [split if split.masks else sample(split, _REPORT_IMAGES)]
        splits += [self.prepare(model, other, name, display) for name, other in data.others.items()]
        with display.counting("Parsing", sum(map(len, splits))) as advance:
            report, *rest = (metrics.island_report(model, each, steps, advance) for each in splits)
        if report["warning"]:
            display.warn(report["warning"])
        if split.has_labels and 1 < len(classes) < len(split):
            if data.train and data.train.has_labels:
                fitted, scored = self.prepare(model, sample(data.train, _PROBE_IMAGES), "train", display), split
            else:
                fitted, scored = hold_out(split, 0.5, seed=0)
            fitted = sample(fitted, _PROBE_IMAGES)
            display.say(f"Fitting a linear probe to {len(fitted):,} images.")
            report |= metrics.probe_report(model, fitted, scored, classes, steps)
        report["others"] = dict(zip(data.others, rest, strict=True))
        return Evaluation(report, lambda: island_pictures(model, split, steps))

    def print_report(self, report: dict[str, Any]) -> None:
        probe = {f"probe's {key.replace('_', ' ')}": key for key in ("accuracy", "balanced_accuracy") if key in report}
        print_fields(
            {
                "data": describe_data(report),
                **{title: f"{report[key]:.2%} of {report['probe_scored']:,}" for title, key in probe.items()},
            }
        )
        splits = {shown(name): row for name, row in {report["split"]: report, **report["others"]}.items()}
        width = max(len("split"), *map(len, splits))
        print(f"\n{'split':{width}}  {'level':8}  {'islands':>7}  {'ARI':>6}  {'cosine':>6}")
        for name, row in splits.items():
            for level, count in row["islands"].items():
                ari, cosine = (format_number(row.get(key, {}).get(level), ".3f") for key in ("ari", "cosine"))
                print(f"{name:{width}}  {level:8}  {count:7.1f}  {ari:>6}  {cosine:>6}")
        for key, title in (("edges", "Right edges"), ("fill_exact", "Exact fills")):
            if shares := [f"{name} {row[key]:.1%}" for name, row in splits.items() if key in row]:
                print(f"{title}: {', '.join(shares)}")

    def export_outputs(self, model: Model, images: Tensor) -> dict[str, Tensor]:
        return {"states": model(images).states}

    def views(self, model: Model) -> dict[str, View]:
        if isinstance(model, ParsesPhotographs):  # the view of a photograph has its tree
            return {}
        return {"islands": views.islands, "tree": views.tree} if isinstance(model, Settles) else {"tree": views.tree}

    def describe(self, model: Model) -> dict[str, Any]:
        return {"steps": model.config.steps} if isinstance(model, Settles) else {}

    def summary(self, model: Model, image: EditedImage, options: ViewOptions) -> dict[str, Any]:
        assert isinstance(model, Parses)
        return {"levels": views.tree_response(model.parse(image.pixels.to(model.device)))["levels"]}


TASK = Parse()
