"""The classification task."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from partwhole.aliases import with_released_names
from partwhole.console.printing import describe_data, format_number, print_fields, shown
from partwhole.data import DataSet, Split
from partwhole.data.dataset import even_sample
from partwhole.data.readers.files import Include
from partwhole.data.readers.labels import label_text, names_of
from partwhole.errors import InputError
from partwhole.models import MODELS
from partwhole.models.abilities import ReadsScenes, ReportsActivations, Routes, decisions
from partwhole.models.base import Model
from partwhole.models.classifier import OodThresholds
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.tasks import task_of
from partwhole.tasks.base import Evaluation, Metrics, Pictures, Task
from partwhole.tasks.classify import labels, metrics, ood, views
from partwhole.tasks.classify.defects import DefectRule, print_defects
from partwhole.tasks.common.editing import EditedImage, View
from partwhole.tasks.common.gallery import Review
from partwhole.tasks.common.messages import ViewOptions
from partwhole.tasks.common.splits import EvaluationData, EvaluationRequest

_MISTAKES = 24  # listed in a report
_ACTIVITY_IMAGES = 200
_TRAINING_SAMPLE = 256  # scored in place of a validation split


class Classify(Task):
    name = "classify"
    report_name = "classes"
    usage = "predict RUN IMAGE"
    hub_tag = "image-classification"
    needs_labels = True
    takes_threshold = True
    until_metric = "accuracy"
    pictures = ("confusion.png", "mistakes.png", "perturbations.png", "reconstructions.png")

    def open_training_data(self, data: object, include: Include) -> DataSet:
        dataset = super().open_training_data(data, include)
        if not dataset.classes:
            others = " or ".join(name for name, model in MODELS.items() if not task_of(model).needs_labels)
            raise InputError(f"{dataset.source or 'The data'} has no labels; train {others}, which need none.")
        labels.check_classes(dataset)
        return dataset

    def check_training_split(self, train: Split, classes: Sequence[str], known: Tensor, display: Display) -> None:
        if 0 in (counts := train.counts(len(classes)).tolist()):
            name = classes[counts.index(0)]
            raise InputError(f"No training image of the class {name!r} can be read; replace them, or remove the class.")
        labels.warn_of_conflicts(train, known, display)

    def batch_metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"accuracy": metrics.are_right(outputs, targets).float().mean()}

    def validate(self, model: Model, split: Split, context: DistributedContext) -> tuple[dict[str, float], str | None]:
        own = split.take(context.shard(torch.arange(len(split))))
        shards = [shard for shard in context.all_gather(len(own) and metrics.score(model, own)) if shard]
        loss = sum(len(scores) * mean for scores, mean in shards) / len(split)
        return {"loss": loss, **metrics.accuracies(torch.cat([scores for scores, _ in shards]), split.labels)}, None

    def progress_formatter(self, train: Split, validation: Split | None) -> Callable[[Metrics], str]:
        is_imbalanced = any(labels.is_imbalanced(split) for split in (train, validation) if split)
        keys = ("accuracy", "balanced_accuracy") if is_imbalanced else ("accuracy",)
        return lambda row: ", ".join(
            [f"loss {row['loss']:.4f}", *(f"{key.replace('_', ' ')} {row[key]:.2%}" for key in keys if key in row)]
        )

    def closing_passes(self, train: Split, validation: Split | None) -> int:
        return len(validation or ()) + min(len(validation or train), ood.CALIBRATION_IMAGES)

    def finish(self, model: Model, train: Split, validation: Split | None) -> dict[str, Any]:
        return {OodThresholds.KEY: dataclasses.asdict(ood.calibrate(model, train, validation))}

    def failure_warning(
        self, model: Model, train: Split, validation: Split | None, last: Metrics, minutes: float | None
    ) -> str | None:
        """A warning if the model is no better than always predicting the commonest class."""
        if validation:
            name, split, accuracy = "validation", validation, last["validation_accuracy"]
            balanced = last["validation_balanced_accuracy"]
        elif minutes:  # the time limit may have ended it after very few steps
            order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
            name, split = "training", train.take(order[:_TRAINING_SAMPLE])
            accuracy, balanced = metrics.accuracies(metrics.score(model, split)[0], split.labels).values()
        else:
            return None
        if accuracy > (baseline := metrics.majority_accuracy(split)) + 1e-9 or accuracy == 1:
            return None
        advice = (
            "allow more --minutes, or give a smaller --size" if minutes else "train for longer, or check the labels"
        )
        return (
            f"After {last['step']:,} steps the {name} accuracy is {accuracy:.1%} (balanced accuracy {balanced:.1%}), "
            f"no better than the {baseline:.1%} of always naming the commonest class; {advice}."
        )

    def curves(self, history: Sequence[Metrics]) -> tuple[str, dict[str, list[float]]]:
        splits = [split for split in ("train", "validation") if f"{split}_accuracy" in history[0]]
        return "Error, %", {split: [100 * (1 - row[f"{split}_accuracy"]) for row in history] for split in splits}

    def illustrate(self, model: Model, split: Split, examples: Tensor) -> Pictures:
        from partwhole.tasks.classify.pictures import decoder_pictures  # Matplotlib is slow to import

        return decoder_pictures(model, split, examples)

    def choose_split(self, model: Model, request: EvaluationRequest, display: Display) -> EvaluationData:
        DefectRule.of(model, request.good, request.threshold)  # refuses wrong ones before the images are read
        data = super().choose_split(model, request, display)
        return dataclasses.replace(data, split=labels.relabelled(data.split, data.dataset, model, request.owner))

    def score_split(self, model: Model, data: EvaluationData, steps: int | None, display: Display) -> Evaluation:
        split = data.split
        with display.counting("Scoring", len(split)) as advance:
            scores, loss = metrics.score(model, split, advance)
        report, predicted = metrics.report(scores, split.labels, model.classes), decisions(scores, model.multi_label)
        if absent := [name for name, row in report["per_class"].items() if not row["images"]]:
            display.warn(
                f"The scores leave out {len(absent):,} classes that have no image here, such as {absent[0]!r}."
            )
        worst = metrics.mistakes(scores, split.labels)[:_MISTAKES]
        mistakes = [
            {
                "image": split.names[index] if split.names else index,
                "true": names_of(split.labels[index], model.classes),
                "predicted": names_of(predicted[index], model.classes),
            }
            for index in worst.tolist()
        ]
        report |= {"loss": loss, "mistakes": mistakes}
        if rule := DefectRule.of(model, data.request.good, data.request.threshold):
            report["defects"] = rule.report(scores, split.labels)
        if isinstance(model, ReportsActivations):
            report |= metrics.capsule_activity(model, split.take(even_sample(split, _ACTIVITY_IMAGES)))

        def draw() -> Pictures:
            from partwhole.tasks.classify.pictures import error_pictures

            return error_pictures(split.take(worst), scores[worst], report["confusion"], model.classes)

        return Evaluation(report, draw)

    def print_report(self, report: dict[str, Any]) -> None:
        print_fields(
            {
                "data": describe_data(report),
                "accuracy": f"{report['accuracy']:.2%}",
                **({} if (top_k := report["top_k_accuracy"]) is None else {"top-k accuracy": f"{top_k:.2%}"}),
                "balanced accuracy": f"{report['balanced_accuracy']:.2%}",
                "AUROC": format_number(report["auroc"], ".4f"),
                "calibration error": f"{report['calibration_error']:.4f}",
                "loss": f"{report['loss']:.4f}",
                **(
                    {"alive by layer": ", ".join(f"{share:.0%}" for share in report["alive"])}
                    if "alive" in report
                    else {}
                ),
                **({"routing iterations": f"{report['iterations']:.2f}"} if report.get("iterations") else {}),
            }
        )
        classes = {shown(name): row for name, row in report["per_class"].items()}
        width = max(len("class"), *map(len, classes))
        print(f"\n{'class':{width}}  {'images':>7}  {'precision':>9}  {'recall':>7}  {'AUROC':>6}")
        for name, row in classes.items():
            precision, recall = format_number(row["precision"], ".1%"), format_number(row["recall"], ".1%")
            auroc = format_number(row["auroc"], ".4f")
            print(f"{name:{width}}  {row['images']:7,}  {precision:>9}  {recall:>7}  {auroc:>6}")
        if "defects" in report:
            print_defects(report["defects"])

    def export_metadata(self, model: Model) -> dict[str, Any]:
        thresholds = OodThresholds.of(model)
        return {"familiar": thresholds and with_released_names(OodThresholds, dataclasses.asdict(thresholds))}

    def views(self, model: Model) -> dict[str, View]:
        if isinstance(model, ReadsScenes):  # the page gives it whole scenes, and not one object
            return {}
        of_routing: dict[str, View] = {"routing": views.routing, "pose": views.pose}
        return {"scores": views.scores, **(of_routing if isinstance(model, Routes) else {})}

    def summary(self, model: Model, image: EditedImage, options: ViewOptions) -> dict[str, Any]:
        return views.scores(model, image)

    def review(self, model: Model, split: Split) -> Review:
        scores = metrics.score(model, split)[0]
        truths, answers = (
            [label_text(label, model.classes) for label in each]
            for each in (split.labels, decisions(scores, model.multi_label))
        )
        return Review(metrics.mistakes(scores, split.labels), truths, answers)


TASK = Classify()
