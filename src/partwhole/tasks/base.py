"""The interface through which training, evaluation, export and the explorer use a task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from partwhole.console.printing import describe_data, print_fields
from partwhole.data import DataSet, Split, open_data
from partwhole.data.dataset import Source
from partwhole.data.readers.files import Include
from partwhole.errors import InputError
from partwhole.models.abilities import ReadsScenes
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.randomness import seeded
from partwhole.runtime.transfer import nested_to_device
from partwhole.storage.run_folder import read_seen_images
from partwhole.tasks.common.batches import batch_size
from partwhole.tasks.common.editing import EditedImage, View
from partwhole.tasks.common.gallery import Gallery, Review, counted, reviewed, sampled
from partwhole.tasks.common.messages import ViewOptions
from partwhole.tasks.common.preparation import prepare_for, warn_of_copies
from partwhole.tasks.common.splits import EvaluationData, EvaluationRequest, choose_split

Metrics = Mapping[str, float]
Pictures = dict[str, bytes]  # the contents of PNG or GIF files, by file name


class Evaluation(NamedTuple):
    report: dict[str, Any]  # JSON values
    draw: Callable[[], Pictures] = dict  # called only if the pictures are wanted


class Task:
    """One job that models can do. A subclass needs a `name`; the default methods report only the loss.

    During training, a model with a frozen backbone is passed as its `trainable_module`, with splits of its cached
    features. Only `illustrate` and `illustrate_image` get the whole model.
    """

    name: ClassVar[str]  # a verb
    report_name: ClassVar[str | None] = None  # the `task` key of its reports; by default `name`
    usage: ClassVar[str] = "evaluate RUN DATA"  # the command that the model card suggests
    hub_tag: ClassVar[str] = "image-feature-extraction"  # the model card's `pipeline_tag`
    needs_labels: ClassVar[bool] = False
    takes_masks: ClassVar[bool] = False  # whether `evaluate` may be given a file or folder of masks
    takes_threshold: ClassVar[bool] = False  # whether `evaluate` may be given the good class and a defect threshold
    generates_validation: ClassVar[bool] = False  # whether `validate` can make new images from the training split
    until_metric: ClassVar[str | None] = None  # the validation metric that `--until` waits for
    pictures: ClassVar[tuple[str, ...]] = ()  # every file that it may draw into a run folder

    # Training

    def open_training_data(self, data: object, include: Include) -> DataSet:
        """Open what was passed to `train`, or raise `InputError` if the task cannot learn from it."""
        dataset = open_data(data, include=include, labelled=self.needs_labels)
        if dataset.train is None:
            others = " and ".join(dataset.splits) or "no"
            raise InputError(
                f"{dataset.source or 'The data'} has {others} images but none to train on; add a training split."
            )
        return dataset

    def validation_fraction(self, train: Split) -> float:
        """How much of the training split to hold out, unless the user or the data says otherwise."""
        return min(0.1, 3000 / len(train))

    def check_training_split(self, train: Split, classes: Sequence[str], known: Tensor, display: Display) -> None:
        """Check the training images that could be read. `known` holds their fingerprints."""

    def batch_metrics(self, outputs: Any, targets: Any) -> dict[str, Tensor]:
        """Means over a training batch, from the outputs of `Model.training_step`. They are logged as `train_NAME`."""
        return {}

    def validate(self, model: Model, split: Split, context: DistributedContext) -> tuple[dict[str, float], str | None]:
        """An epoch's validation metrics, which include `loss`, and a warning if the model looks broken.

        A run without a validation split passes its last training batch, only to check that the loss is finite.
        With `generates_validation` it passes the training split, and logs the metrics.
        """
        sums: dict[str, float] = {}
        # `get_batch` may draw random numbers, and epochs are comparable only if it draws the same ones.
        with torch.no_grad(), seeded(0, model.device), model.evaluating():
            for indices in torch.arange(len(split)).split(batch_size(model)):
                images, targets = nested_to_device(model.get_batch(split, indices), model.device)
                terms, outputs = model.training_step(images.to(model.dtype), targets, 1.0)
                for name, mean in {"loss": sum(terms.values()), **self.batch_metrics(outputs, targets)}.items():
                    sums[name] = sums.get(name, 0.0) + float(mean) * len(indices)
        return {name: total / len(split) for name, total in sums.items()}, None

    def progress_formatter(self, train: Split, validation: Split | None) -> Callable[[Metrics], str]:
        """A function that formats training or validation metrics for the progress display."""
        return lambda metrics: f"loss {metrics['loss']:.4f}"

    def closing_passes(self, train: Split, validation: Split | None) -> int:
        """About how many images pass through the model after the last step. `--minutes` reserves time for them."""
        return len(validation or ())

    def finish(self, model: Model, train: Split, validation: Split | None) -> dict[str, Any]:
        """Calibrate after the last step. The JSON values that it returns are added to the model's `task_state`."""
        return {}

    def inherit(self, model: Model, replaced: Path, display: Display) -> None:
        """Keep what the user stored in the run that a directly fitted model overwrites, or warn that it is lost."""

    def failure_warning(
        self, model: Model, train: Split, validation: Split | None, last: Metrics, minutes: float | None
    ) -> str | None:
        """A warning if the finished model has learned nothing. `last` is the last row of metrics.jsonl."""
        return None

    def curves(self, history: Sequence[Metrics]) -> tuple[str, dict[str, list[float]]]:
        """The title and the lines of the panel beside the loss in curves.png."""
        keys = [key for key in history[0] if key.startswith("train_") and key != "train_loss"]
        return "Training loss terms", {key.removeprefix("train_"): [row[key] for row in history] for key in keys}

    def example(self, split: Split, index: int) -> Tensor:
        """An image of the prepared split, as a run's example.png shows it."""
        return split.batch(slice(index, index + 1))[0][0]

    def illustrate(self, model: Model, split: Split, examples: Tensor) -> Pictures:
        """Pictures of a finished run, from its primary task. `examples` index one image of each of a few classes."""
        return {}

    def illustrate_image(self, model: Model, image: Tensor) -> Pictures:
        """Pictures of one example image, from each task that a finished run's model serves."""
        return {}

    # Evaluation

    def evaluate(self, model: Model, request: EvaluationRequest, display: Display) -> Evaluation:
        """Find, prepare and score the data that `evaluate` was asked for. Override it to read another kind of data."""
        chosen = self.choose_split(model, request, display)
        split = self.prepare(model, chosen.split, chosen.name, display)
        if request.split != "train" and request.run is not None:
            name = "scored" if chosen.name == "all" else chosen.name
            warn_of_copies(split, name, read_seen_images(request.run).train, display)
        report, draw = self.score_split(model, replace(chosen, split=split), request.steps, display)
        counts = {"images": len(split), "unreadable": len(chosen.split) - len(split)}
        return Evaluation({**counts, "data": chosen.dataset.source, "split": chosen.name, **report}, draw)

    def choose_split(self, model: Model, request: EvaluationRequest, display: Display) -> EvaluationData:
        return choose_split(request, self.needs_labels, display)

    def prepare(self, model: Model, split: Split, name: str, display: Display) -> Split:
        """The split as the trained model takes it. `name` is for messages."""
        return prepare_for(model, split, name, display)

    def score_split(self, model: Model, data: EvaluationData, steps: int | None, display: Display) -> Evaluation:
        """The metrics of the prepared `data.split`."""
        return Evaluation(self.validate(model, data.split, DistributedContext())[0])

    def print_report(self, report: dict[str, Any]) -> None:
        numbers = {name: f"{value:.4f}" for name, value in report.items() if isinstance(value, float)}
        print_fields({"data": describe_data(report), **numbers})

    # Export

    def export_inputs(self, model: Model, variant: int) -> dict[str, Tensor]:
        """Example inputs by name. Variant 2 is traced, and 1 and 3, which differ in each dynamic axis, are checked."""
        shape = (variant, *model.config.image_shape)
        # Sparse noise on black, so that a model that skips background pixels has some to skip.
        return {"images": torch.rand(shape) * (torch.rand(variant, 1, *shape[2:]) < 0.3)}

    def export_axes(self, model: Model) -> dict[str, dict[int, Any]]:
        """Each input's dynamic axes, as names or `torch.export.Dim`s. An input that is not listed has a batch axis."""
        return {}

    def export_outputs(self, model: Model, *args: Any, **inputs: Any) -> dict[str, Tensor]:
        """The exported outputs by name, for the keywords of `export_inputs`. By default those of `forward`."""
        outputs = model(*args, *inputs.values())
        fields = {"output": outputs} if isinstance(outputs, Tensor) else outputs._asdict()
        return {name: tensor for name, tensor in fields.items() if tensor is not None}

    def export_metadata(self, model: Model) -> dict[str, Any]:
        """JSON values for the exported file's metadata."""
        return {"task_state": model.task_state} if model.task_state else {}

    # Explorer

    def views(self, model: Model) -> dict[str, View]:
        """The model's views, each named after the module in explorer/page/views that draws it."""
        return {}

    def describe(self, model: Model) -> dict[str, Any]:
        """What the page needs to know to set up the controls of those views."""
        return {}

    def summary(self, model: Model, image: EditedImage, options: ViewOptions) -> dict[str, Any]:
        """The result for one image in the view that compares two runs."""
        return {}

    def read_image(self, model: Model, source: Source) -> tuple[Tensor, str | None]:
        """An image as the views take it, and a warning that is phrased to follow its name."""
        return model.read_scene(source) if isinstance(model, ReadsScenes) else model.preprocess(source)

    def gallery(self, model: Model, request: EvaluationRequest, display: Display) -> Gallery:
        """The images that the page offers: by default a sample of the split that `evaluate` would score."""
        chosen = self.choose_split(model, request, display)
        split, samples = sampled(model, chosen.split)
        prepared = self.prepare(model, split, chosen.name, display)
        note = f"{counted(len(prepared), len(chosen.split))} {chosen.name} images".replace(" all ", " ")
        return reviewed(samples, split, prepared, self.review(model, prepared), note)

    def review(self, model: Model, split: Split) -> Review | None:
        return None

    def examples(self) -> list[Path]:
        """Image files that suit any of this task's models, for a run whose own data is not at hand."""
        return []

    def rank(self, model: Model, gallery: Gallery, display: Display) -> Gallery:
        """Any gallery, in the order in which the page lists it."""
        return gallery
