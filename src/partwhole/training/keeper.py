"""Keeping a run's folder up to date while it trains."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from partwhole.errors import InputError, needs_extra
from partwhole.models.base import Model
from partwhole.runtime.display import Display
from partwhole.runtime.interruption import Interruption
from partwhole.storage import run_folder
from partwhole.storage.run_config import RunConfig
from partwhole.training.checkpoint import Checkpoint, Position
from partwhole.training.stepper import Stepper

_SECONDS = 30.0
_MOST_SHARE = 0.01  # of the time, that checkpoints take unless their interval is given


@dataclasses.dataclass
class Keeper:
    """Only the writer has a `folder`. Each step leaves it in a state from which the run resumes."""

    folder: Path | None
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

    def begin(self, stepper: Stepper, at: Position, fingerprints: Tensor) -> None:
        """The checkpoint comes first, and only then does an older run give way."""
        assert self.folder is not None
        if not at.step:
            Checkpoint(self.config, at, stepper.state_dict()).write(self.folder)
            run_folder.start_afresh(self.folder, self.model, fingerprints)
            run_folder.write_run(self.folder, self.config, self.model, at.history)
        self.due = time.monotonic() + (self.seconds or _SECONDS)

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
                advice = f"add --out {self.folder} --resume, and leave out any --overwrite"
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
        with summary_writer()(self.folder / run_folder.BOARD, purge_step=first, flush_secs=10) as self.board:
            for metrics in at.history[-1:]:
                self.log(metrics)
            yield


def summary_writer() -> Any:
    with needs_extra("tensorboard", "Logging to TensorBoard"):
        from torch.utils.tensorboard import SummaryWriter
    return SummaryWriter
