"""Keeping a run's folder up to date while it trains."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from partwhole.data.fingerprints import History
from partwhole.errors import InputError, needs_extra
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.interruption import Interruption
from partwhole.storage import replacement, run_folder
from partwhole.storage.files import replace_path
from partwhole.storage.run_config import RunConfig
from partwhole.storage.run_files import BOARD, BOARD_SUFFIX
from partwhole.training.checkpoint import Checkpoint, Position
from partwhole.training.stepper import Stepper

_SECONDS = 30.0
_MOST_SHARE = 0.01  # of the time, that checkpoints take unless their interval is given


@dataclasses.dataclass
class Keeper:
    """Only the writer has a `folder`. Each step leaves it in a state from which the run resumes."""

    folder: Path | None  # where the run trains
    out: Path  # where it ends up: `folder`, or the older run that holds `folder`
    config: RunConfig
    model: Model
    seconds: float | None  # between checkpoints
    interruption: Interruption
    display: Display
    board: Any = None
    due: float = 0.0

    @property
    def signal(self) -> int:
        return self.interruption.signal

    def is_due(self) -> bool:
        return self.folder is not None and time.monotonic() >= self.due

    def begin(self, stepper: Stepper, at: Position, history: History) -> None:
        """The run's first files appear all together or not at all."""
        assert self.folder is not None
        if not at.step:
            with replacement.staging(self.out) as staged:
                Checkpoint(self.config, at, stepper.state_dict()).write(staged)
                run_folder.write_constants(staged, self.model, history)
                run_folder.write_run(staged, self.config, self.model, at.history)
                if self.folder == self.out:
                    replacement.install(staged, self.out)
                else:
                    nested = [path.relative_to(staged).as_posix() for path in staged.glob("*/*")]
                    replacement.require_no_collision(self.out, nested)  # now, and not after training
                    replacement.discard(self.folder)
                    replace_path(staged, self.folder)
        self.due = time.monotonic() + (self.seconds or _SECONDS)

    def abandon(self) -> None:
        """Remove a run that has learned nothing, so that the command can be repeated with other options."""
        with contextlib.suppress(OSError):
            if self.folder == self.out:
                replacement.remove_run(self.out)
            elif self.folder is not None:
                replacement.discard(self.folder)

    def checkpoint(self, stepper: Stepper, at: Position, signal: int) -> None:
        """A full disk does not end the run, since there may be room by the next time. A `signal` does."""
        if self.folder is not None:
            start = time.monotonic()
            try:
                Checkpoint(self.config, at, stepper.state_dict()).write(self.folder)
                run_folder.write_run(self.folder, self.config, self.model, at.history)
            except InputError as error:
                self.display.warn(f"The last checkpoint stays as it is. {error}")
            self.due = time.monotonic() + (self.seconds or max(_SECONDS, (time.monotonic() - start) / _MOST_SHARE))
            if signal:
                advice = f"add --out {self.out} --resume, and leave out any --overwrite"
                advice += "" if self.folder == self.out else "; until it finishes, the folder keeps the older run"
                self.display.say(f"Stopped at step {at.step:,}. To go on, {advice}.")
        if signal:
            raise KeyboardInterrupt

    def log(self, metrics: dict[str, Any]) -> None:
        for name, value in metrics.items() if self.board else ():
            if name != "step":
                is_of_split = name.startswith(("train_", "validation_"))
                self.board.add_scalar(name.replace("_", "/", is_of_split), value, metrics["step"])

    @contextlib.contextmanager
    def on_tensorboard(self, at: Position) -> Iterator[None]:
        """Points from before an interruption are withdrawn, from the last finished epoch on, which is logged again."""
        assert self.folder is not None
        first = at.history[-1]["step"] if at.history else 0
        writer = summary_writer()(self.folder / BOARD, purge_step=first, flush_secs=10, filename_suffix=BOARD_SUFFIX)
        with writer as self.board:
            for metrics in at.history[-1:]:
                self.log(metrics)
            yield


def summary_writer() -> Any:
    with needs_extra("tensorboard", "Logging to TensorBoard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter
