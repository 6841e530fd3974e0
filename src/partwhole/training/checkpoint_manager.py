"""Keeping a run's folder up to date while it trains."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from partwhole.data import Split
from partwhole.data.fingerprints import SeenImages
from partwhole.errors import DivergedError, InputError, needs_extra
from partwhole.exporting.saving import write_run
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.files import replace_path, retried
from partwhole.runtime.interruption import Interruption
from partwhole.storage import replacement, run_folder
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_files import BOARD, BOARD_SUFFIX
from partwhole.training.checkpoint import Checkpoint, TrainerState
from partwhole.training.destination import Destination
from partwhole.training.illustration import draw_run
from partwhole.training.memory import is_out_of_memory
from partwhole.training.train_step import TrainStep

_INTERVAL_SECONDS = 30.0
_MAX_TIME_FRACTION = 0.01  # that checkpoints may take, unless the user sets their interval


@dataclasses.dataclass
class CheckpointManager:
    """Writes the run folder from the main process. A run that is killed at any moment can be resumed."""

    destination: Destination
    config: RunConfig
    model: Model
    train_step: TrainStep
    interruption: Interruption
    display: Display
    tensorboard: Any = None
    due: float = 0.0  # the time of the next checkpoint

    @contextlib.contextmanager
    def training(self, state: TrainerState, seen: SeenImages) -> Iterator[None]:
        """Around the training loop: writes the first checkpoint, and tidies up if training fails."""
        context, (out, folder) = self.train_step.context, self.destination
        if not state.step:
            context.run_on_main(lambda: self._create(state, seen))
        self.due = time.monotonic() + (self.train_step.options.checkpoint_every or _INTERVAL_SECONDS)
        try:
            with contextlib.ExitStack() as stack:
                if self.train_step.options.tensorboard and context.is_main:
                    self._open_tensorboard(state, stack)
                yield
        except DivergedError as error:
            context.run_on_main(lambda: write_run(folder, self._config_with(diverged=True), self.model, state.history))
            if self.destination.overwrites:
                raise DivergedError(f"{error} Those are in {folder}, and {out} keeps the older run.") from None
            raise
        except Exception as error:
            # The run has learned nothing. Without it, the command can be repeated with a smaller batch.
            if not state.step and is_out_of_memory(error) and context.is_main:
                with contextlib.suppress(OSError):
                    (replacement.discard if self.destination.overwrites else replacement.remove_run)(folder)
            raise

    def is_due(self) -> bool:
        return self.train_step.context.is_main and time.monotonic() >= self.due

    def save(self, state: TrainerState, is_interrupted: bool) -> None:
        """Write a checkpoint. A full disk gives only a warning, since there may be room by the next one."""
        (out, folder), start = self.destination, time.monotonic()
        if self.train_step.context.is_main:
            try:
                Checkpoint(self.config, state, self.train_step.state_dict()).write(folder)
                write_run(folder, self.config, self.model, state.history)
            except InputError as error:
                self.display.warn(f"The last checkpoint stays as it is. {error}")
            default = max(_INTERVAL_SECONDS, (time.monotonic() - start) / _MAX_TIME_FRACTION)
            self.due = time.monotonic() + (self.train_step.options.checkpoint_every or default)
        if is_interrupted:
            advice = f"add --out {out} --resume, and leave out any --overwrite"
            advice += "; until it finishes, the folder keeps the older run" if self.destination.overwrites else ""
            self.display.say(f"Stopped at step {state.step:,}. To go on, {advice}.")
            raise KeyboardInterrupt

    def finish(self, state: TrainerState, examples: Split) -> None:
        """Write the finished run and its pictures. The checkpoint is removed last, so a run killed here resumes."""
        out, folder = self.destination
        write_run(folder, self._config_with(finished=True), self.model, state.history)
        draw_run(folder, self.model, examples, state.history)
        if self.destination.overwrites:
            run_folder.replace_run(folder, out)
        else:
            retried((folder / run_folder.RESUME).unlink)

    def log(self, metrics: dict[str, Any]) -> None:
        for name, value in metrics.items() if self.tensorboard else ():
            if name != "step":
                is_of_split = name.startswith(("train_", "validation_"))
                self.tensorboard.add_scalar(name.replace("_", "/", is_of_split), value, metrics["step"])

    def _create(self, state: TrainerState, seen: SeenImages) -> None:
        """Write the run's first files, which appear all together or not at all."""
        out, folder = self.destination
        with replacement.staging(out) as staged:
            Checkpoint(self.config, state, self.train_step.state_dict()).write(staged)
            run_folder.write_constants(staged, self.model, seen)
            write_run(staged, self.config, self.model, state.history)
            if self.destination.overwrites:
                nested = [path.relative_to(staged).as_posix() for path in staged.glob("*/*")]
                replacement.require_no_collision(out, nested)  # fail now, and not after training
                replacement.discard(folder)
                replace_path(staged, folder)
            else:
                replacement.install(staged, out)

    def _config_with(self, **outcome: Any) -> RunConfig:
        assert self.config.training is not None
        training = dataclasses.replace(self.config.training, **outcome)
        return RunConfig.of(self.model, seed=self.config.seed, training=training)

    def _open_tensorboard(self, state: TrainerState, stack: contextlib.ExitStack) -> None:
        """On resuming, TensorBoard drops the points from the last finished epoch on, so that epoch is logged again."""
        first, folder = state.history[-1]["step"] if state.history else 0, self.destination.folder / BOARD
        writer = summary_writer()(folder, purge_step=first, flush_secs=10, filename_suffix=BOARD_SUFFIX)
        self.tensorboard = stack.enter_context(writer)
        for metrics in state.history[-1:]:
            self.log(metrics)


def summary_writer() -> Any:
    with needs_extra("tensorboard", "Logging to TensorBoard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter
