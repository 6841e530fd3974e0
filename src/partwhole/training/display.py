"""Training progress, on standard error."""

import time
from types import TracebackType
from typing import Any

from rich import progress as rich
from rich.console import Console

_LOG_SECONDS = 15.0


class Display:
    """A live bar on a terminal. Anywhere else, such as a log file, a line at intervals."""

    def __init__(self, quiet: bool) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self.live = self.console.is_terminal or self.console.is_jupyter
        self.bar = rich.Progress(
            rich.BarColumn(bar_width=20),
            rich.TextColumn("{task.description}"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=quiet or not self.live,
        )
        self.task = self.bar.add_task("", total=1)
        self.averages: list[float] = []

    def __enter__(self) -> "Display":
        self.start = self.logged = time.monotonic()
        self.bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def say(self, message: str) -> None:
        self.console.print(message)

    def step(self, epoch: int, progress: float, loss: float, accuracy: float) -> None:
        latest = [loss, accuracy]
        self.averages = [0.9 * old + 0.1 * new for old, new in zip(self.averages or latest, latest, strict=True)]
        now = time.monotonic()
        minutes, seconds = divmod(round((now - self.start) * (1 - progress) / max(progress, 1e-9)), 60)
        text = (
            f"{progress:4.0%}  epoch {epoch}  loss {self.averages[0]:.4f}  accuracy {self.averages[1]:.2%}  "
            f"{minutes}:{seconds:02} left"
        )
        self.bar.update(self.task, completed=progress, description=text)
        if not self.live and now - self.logged >= _LOG_SECONDS:
            self.logged = now
            self.say(text)

    def epoch(self, metrics: dict[str, Any]) -> None:
        scores = [
            f"{split} loss {metrics[f'{split}_loss']:.4f}, accuracy {metrics[f'{split}_accuracy']:.2%}"
            for split in ("train", "validation")
            if f"{split}_loss" in metrics
        ]
        self.say(f"Epoch {metrics['epoch']:g}: {'; '.join(scores)}")
