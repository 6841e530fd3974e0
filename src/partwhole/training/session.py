"""From data and options to a finished run folder."""

import contextlib
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from partwhole.data import Split
from partwhole.errors import DivergedError, InputError
from partwhole.evaluation.batches import encoded
from partwhole.evaluation.familiarity import familiar_bounds
from partwhole.evaluation.tasks import task_of
from partwhole.fields import validated
from partwhole.models import model_class
from partwhole.models.base import Model
from partwhole.models.recipes import Recipe
from partwhole.runtime.devices import check_precision
from partwhole.runtime.display import Display
from partwhole.runtime.interruption import held_back
from partwhole.runtime.randomness import seeded
from partwhole.runtime.team import Team
from partwhole.storage import run_folder
from partwhole.storage.files import retried, unused_name
from partwhole.storage.run_config import RunConfig, Training
from partwhole.storage.run_files import holds_run
from partwhole.storage.run_folder import RunName
from partwhole.training import fine_tuning, memory, planning, summary
from partwhole.training.budget import Budget, StepBudget, TimeBudget
from partwhole.training.checkpoint import Checkpoint, Position
from partwhole.training.illustration import draw_run
from partwhole.training.intake import Intake, take_in
from partwhole.training.keeper import Keeper, summary_writer
from partwhole.training.loop import fit
from partwhole.training.options import Options
from partwhole.training.rations import Rations
from partwhole.training.stepper import Stepper


@dataclass(frozen=True)
class Run:
    folder: Path
    model: Model = field(repr=False)  # in evaluation mode
    history: list[dict[str, Any]] = field(repr=False)  # the rows of metrics.jsonl

    def __fspath__(self) -> str:
        """It stands for its folder, as in `evaluate(run)`."""
        return str(self.folder)


def train(
    data: object,
    *,
    model: str | None = None,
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
    routing: str | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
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
    split. The options are those of `partwhole train`, and what is left as None has its default, is chosen
    from the data, or with `resume` is as the run began. Under `torchrun`, every process makes the same call.
    """
    given = {name: value for name, value in locals().items() if name != "data" and value is not None}
    started, team = time.monotonic(), Team.join()
    options = validated(Options, given, "the training options")
    if options.tensorboard:
        summary_writer()

    with contextlib.ExitStack() as stack:
        display = stack.enter_context(Display(options.quiet, silent=not team.is_writer))
        out_folder, folder, stored = team.by_writer(lambda: _opened(data, options, stack))
        if stored:
            options = planning.resumed_options(options, given, stored.config, out_folder)
        elif options.start_from:
            options = validated(
                Options, fine_tuning.inherited_options(options.start_from, given), "the training options"
            )
        with memory.explained(options):
            return _session(data, options, out_folder, folder, stored, started, team, display)


def _opened(data: object, options: Options, stack: contextlib.ExitStack) -> tuple[Path, Path, Checkpoint | None]:
    """The run's folder, which is this process's until `stack` closes, where it trains, and what there is to resume.

    A run that overwrites another trains in a subfolder, and the old one stays whole until it has finished.
    """
    folder = _default_folder(data, options) if options.out is None else options.out.expanduser()
    stack.enter_context(run_folder.claimed(folder))
    pending = folder / run_folder.PENDING
    for each in (pending, folder) if options.resume else ():
        if stored := Checkpoint.read(each):
            return folder, each, stored
    if options.start_from and run_folder.locate(options.start_from).resolve() == folder.resolve():
        raise InputError(
            f"{folder} is the run to start from, and would be lost; choose another folder for the new one."
        )
    run_folder.require_free(folder, options.overwrite)
    return folder, pending if holds_run(folder) or pending.exists() else folder, None


def _session(
    data: object,
    options: Options,
    out: Path,
    folder: Path,
    stored: Checkpoint | None,
    started: float,
    team: Team,
    display: Display,
) -> Run:
    device, began = team.device(options.device), stored and stored.config.training
    check_precision(options.precision, device)
    rations = Rations(dict(began.rations) if began else {}, not began or began.even_rations, team, display)
    has_weights = stored is not None and (stored.state is None or stored.at.step > 0)
    source = fine_tuning.Source.read(options.start_from) if options.start_from and not has_weights else None
    with seeded(options.seed):
        kind = model_class(planning.model_and_fields(options)[0])
        intake = take_in(data, options, kind, rations, display, source, stored.config if stored else None)
        if len(set(team.gathered((intake.digest, intake.validation_digest)))) > 1:
            raise InputError("The processes have read different images; give each machine the same data.")
        if stored:
            team.by_writer(lambda: planning.check_same_data(stored.config, intake, out))
            if stored.state is None:
                display.say(f"{folder} is finished, so there is nothing to resume.")
                return Run(folder, team.by_writer(lambda: run_folder.load(folder)).to(device), stored.at.history)
        model, recipe = planning.planned(options, intake, stored, folder, display)
    display.say(summary.of_choices(model.to(device), recipe, options.minutes))
    rest, held = _for_learner(model, intake, options, rations, display)
    training = Training(
        data=intake.found.source,
        images=len(intake.found.train or ()),
        digest=intake.digest,
        validation_digest=intake.validation_digest,
        validation=intake.held_share,
        held_out=intake.held_out,
        rations=rations.shares,
        even_rations=rations.is_even,
        options=options.decisive(),
        recipe=recipe,
    )
    config = RunConfig.of(model, seed=options.seed, training=training)

    stepper, at = Stepper(model.learner, recipe, options, team), stored.at if stored else Position()
    if stored and stored.state and at.step:
        stepper.load_state_dict(stored.state)
    memory.require_room(stepper, rest)
    if options.resume:
        display.say(
            f"Resuming at step {at.step:,}, {at.progress:.0%} of the way." if at.step else "Starting at step 0."
        )
    budget = _budget(model, recipe, rest, held, at, options.minutes, started)
    display.shows_balanced_accuracy = any(summary.is_uneven(split) for split in (intake.found.train, held) if split)

    with held_back() as interruption:
        own = folder if team.is_writer else None
        keeper = Keeper(own, out, config, model, options.checkpoint_every, interruption, display)
        team.by_writer(lambda: keeper.begin(stepper, at, intake.history))
        display.begin(at.progress)
        try:
            with keeper.on_tensorboard(at) if options.tensorboard and own else contextlib.nullcontext():
                fit(stepper, rest, held, budget, at, keeper, display)
        except DivergedError as error:
            diverged = replace(config, training=replace(training, diverged=True))
            team.by_writer(lambda: run_folder.write_run(folder, diverged, model, at.history))
            if folder != out:
                raise DivergedError(f"{error} Those are in {folder}, and {out} keeps the older run.") from None
            raise
        except Exception as error:
            if not at.step and memory.is_out_of_memory(error):
                keeper.abandon()
            raise
        model.familiar = familiar_bounds(model.learner.eval(), rest, held)
        config = replace(config, familiar=model.familiar, training=replace(training, finished=True))
        team.by_writer(lambda: _finish(out, folder, config, model.eval(), intake, at.history))
    display.say(f"Saved the run in {out}")
    if model.needs_labels and (doubt := summary.of_failure(model.learner, rest, held, at.history[-1], options.minutes)):
        display.warn(doubt)
    return Run(out, model.eval(), at.history)


def _for_learner(
    model: Model, intake: Intake, options: Options, rations: Rations, display: Display
) -> tuple[Split, Split | None]:
    if model.learner is model:
        return intake.train, intake.validation
    splits = {"train": intake.train} | ({"validation": intake.validation} if intake.validation else {})
    if options.minutes:
        splits = rations.affordable(splits, lambda few: encoded(model, few), 40 * options.minutes, "Encoding")
    with display.counting("Caching the backbone's features", sum(map(len, splits.values()))) as advance:
        splits = {name: encoded(model, split, advance) for name, split in splits.items()}
    return splits["train"], splits.get("validation")


def _budget(
    model: Model, recipe: Recipe, train: Split, held: Split | None, at: Position, minutes: float | None, started: float
) -> Budget:
    if not minutes:
        return StepBudget(recipe.epochs * math.ceil(len(train) / recipe.batch_size))
    closing_batches = task_of(model).closing_passes(train, held) / recipe.batch_size
    return TimeBudget(started, 60 * minutes, closing_batches, at.step, at.progress)


def _finish(
    out: Path, folder: Path, config: RunConfig, model: Model, intake: Intake, history: list[dict[str, Any]]
) -> None:
    """The checkpoint goes last, so a run that is killed here still resumes."""
    run_folder.write_run(folder, config, model, history)
    draw_run(folder, model, intake.validation or intake.train, history)
    if folder == out:
        retried((folder / run_folder.RESUME).unlink)
    else:
        run_folder.replace_run(folder, out)


def _default_folder(data: object, options: Options) -> Path:
    """The first of the numbered names that is free, or to resume, the last that is taken."""
    label, source = Path(data).resolve().name if isinstance(data, str | os.PathLike) else "data", options.start_from
    name = f"{label}-{run_folder.read_config(source).model if source else planning.model_and_fields(options)[0]}"
    taken = []

    def is_taken(candidate: str) -> bool:
        taken.append(candidate)
        return Path("runs", candidate).exists()

    free = unused_name(name, is_taken)
    return Path("runs", taken[-2] if options.resume and len(taken) > 1 else free)
