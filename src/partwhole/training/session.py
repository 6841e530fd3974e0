"""From data and options to a finished run folder."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from partwhole.data import Split
from partwhole.fields import validated
from partwhole.models.abilities import FitsDirectly
from partwhole.models.backbone import quantized_backbones
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe
from partwhole.options import Options
from partwhole.runtime.devices import check_precision
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.runtime.interruption import deferred_signals
from partwhole.runtime.randomness import seeded
from partwhole.storage.run_config import RunConfig, Training
from partwhole.storage.run_folder import RunName
from partwhole.tasks import task_of
from partwhole.training import building, direct_fit, fine_tuning, memory, resuming, summary
from partwhole.training.budget import Budget, StepBudget, TimeBudget
from partwhole.training.checkpoint import TrainerState
from partwhole.training.checkpoint_manager import CheckpointManager, summary_writer
from partwhole.training.destination import open_destination
from partwhole.training.loop import fit
from partwhole.training.preparation import PreparedData, cache_features, prepare_data, within_minutes
from partwhole.training.subsampling import Subsampler
from partwhole.training.train_step import TrainStep


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model = field(repr=False)  # in evaluation mode
    history: list[dict[str, Any]] = field(repr=False)  # the rows of metrics.jsonl

    def __fspath__(self) -> str:
        """A run can be passed in place of its folder, as in `evaluate(run)`."""
        return str(self.folder)


def train(
    data: object,
    *,
    model: str | Model | type[Model] | None = None,
    out: str | Path | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    until: float | None = None,
    seed: int | None = None,
    include: str | Sequence[str] = (),
    validation: float | None = None,
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    resize: str | None = None,
    backbone: str | Path | None = None,
    masks: str | Path | None = None,
    routing: str | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    schedule: str | None = None,
    weight_decay: float | None = None,
    balance: float | None = None,
    augment: bool | None = None,
    augmentation: Mapping[str, Any] | None = None,
    model_options: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str | None = None,
    accumulate: int | None = None,
    start_from: RunName | None = None,
    resume: bool = False,
    checkpoint_every: float | None = None,
    tensorboard: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
) -> Run:
    """Train a model, and leave a run folder. The test split is only checked for copies of training images.

    `data` is a name, a path, a pair of images and labels, a `torch.utils.data.Dataset`, or a dict of those by
    split. `model` is a name, a subclass of `Model`, or an instance, which is trained in place. The options are those
    of `partwhole train`, and what is left as None has its default, is chosen from the data, or with `resume` is as the
    run began. Under `torchrun`, every process makes the same call.
    """
    given = {name: value for name, value in locals().items() if name != "data" and value is not None}
    started, context = time.monotonic(), DistributedContext.from_environment()
    instance, given = building.resolve_model_argument(given)
    options = validated(Options, given, "the training options")
    if options.tensorboard:
        summary_writer()  # fails now if TensorBoard is not installed

    with contextlib.ExitStack() as stack:
        # 1. Open the run folder. A resumed or fine-tuned run takes options from the stored one.
        display = stack.enter_context(Display(options.quiet, silent=not context.is_main))
        destination, resumed = context.run_on_main(lambda: open_destination(data, options, stack))
        if resumed:
            options = resuming.resumed_options(options, given, resumed.config, destination.out)
            resuming.check_same_model(instance, resumed.config, destination.out)
        elif options.start_from:
            options = fine_tuning.inherited_options(options.start_from, given)
        stack.enter_context(memory.explain_out_of_memory(options))
        torch_device = context.device(options.device)
        check_precision(options.precision, torch_device)
        model_class = building.chosen_class(options)
        task, subsampler = task_of(model_class), Subsampler.create(resumed, context, display)
        if fits_directly := issubclass(model_class, FitsDirectly):
            direct_fit.check_options(model_class.name, options, given, display)

        with seeded(options.seed):
            # 2. Open and prepare the data.
            dataset = task.open_training_data(data, options.include)
            prepared = prepare_data(dataset, options, model_class, resumed, subsampler, display)
            resuming.check_same_data(prepared, resumed, destination.out, context)
            if resumed and resumed.is_finished:
                display.say(f"{destination.out} is finished, so there is nothing to resume.")
                network = resuming.finished_model(destination.out, instance, context)
                return Run(destination.out, network.to(torch_device), resumed.state.history)

            # 3. Build the model and its recipe.
            network, recipe = building.build(options, prepared, instance, resumed, destination.folder, display)
        display.say(summary.of_choices(network.to(torch_device), recipe, options.minutes))
        stack.enter_context(quantized_backbones(network))
        if fits_directly:
            if options.minutes:
                prepared = within_minutes(network, prepared, options.minutes, subsampler)
            history = direct_fit.fit(network, prepared, display)
            if destination.overwrites:
                task.inherit(network, destination.out, display)
            record = _training_record(prepared, options, recipe, subsampler)
            context.run_on_main(lambda: direct_fit.save(network, record, options.seed, history, prepared, destination))
            display.say(f"Saved the run in {destination.out}")
            return Run(destination.out, network, history)
        train_split, validation_split = cache_features(network, prepared, options.minutes, subsampler, display)
        config = RunConfig.of(
            network, seed=options.seed, training=_training_record(prepared, options, recipe, subsampler)
        )

        # 4. Fit. Ctrl-C takes effect once a checkpoint is written.
        train_step = TrainStep(network.trainable_module, task, recipe, options, context)
        state = resuming.restore(train_step, resumed, display) if options.resume else TrainerState()
        memory.require_batch_fits(train_step, train_split)
        budget = _budget(train_step, train_split, validation_split, state, started)
        with deferred_signals() as interruption:
            checkpoints = CheckpointManager(destination, config, network, train_step, interruption, display)
            with checkpoints.training(state, prepared.seen):
                fit(train_step, train_split, validation_split, budget, state, checkpoints, display)

            # 5. Calibrate, and save.
            network.eval().task_state |= task.finish(train_step.model, train_split, validation_split)
            context.run_on_main(lambda: checkpoints.finish(state, prepared.validation or prepared.train))
        display.say(f"Saved the run in {destination.out}")
        if warning := task.failure_warning(
            train_step.model, train_split, validation_split, state.history[-1], options.minutes
        ):
            display.warn(warning)
        return Run(destination.out, network, state.history)


def _training_record(prepared: PreparedData, options: Options, recipe: Recipe, subsampler: Subsampler) -> Training:
    """What config.json records of this training, so that it can be resumed and evaluated on its own data."""
    return Training(
        data=prepared.dataset.source,
        images=len(prepared.dataset.train or ()),
        digest=prepared.digest,
        validation_digest=prepared.validation_digest,
        validation=prepared.validation_fraction,
        held_out=prepared.held_out,
        subsample_fractions=subsampler.fractions,
        balanced_subsample=subsampler.is_balanced,
        options=options.persistent(),
        recipe=recipe,
    )


def _budget(
    train_step: TrainStep, train: Split, validation: Split | None, state: TrainerState, started: float
) -> Budget:
    """How long to train: a number of steps or, with `minutes`, what is left of that time since `started`."""
    recipe, minutes = train_step.recipe, train_step.options.minutes
    if not minutes:
        return StepBudget(recipe.epochs * math.ceil(recipe.epoch_size(len(train)) / recipe.batch_size))
    closing_batches = train_step.task.closing_passes(train, validation) / recipe.batch_size
    return TimeBudget(started, 60 * minutes, closing_batches, state.step, state.progress)
