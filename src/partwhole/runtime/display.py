"""Training progress, on standard error."""

import contextlib
import inspect
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import Any

from rich import progress as rich
from rich.console import Console

_LOG_SECONDS = 15.0
_EPOCH_SECONDS = 3.0  # a small set has a hundred quick epochs


def warn(message: str) -> None:
    """`warnings.warn`, attributed to the caller's own line however deep in the package it arises."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in ("partwhole", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class Display:
    """A live bar on a terminal. Anywhere else, such as a log file, a line at intervals."""

    def __init__(self, quiet: bool, silent: bool = False) -> None:
        """`quiet` still shows warnings. `silent` is for a process whose warnings another one shows."""
        quiet, self.silent = quiet or silent, silent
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
        self.first, self.latest = 0.0, ""

    def __enter__(self) -> "Display":
        self.start = self.logged = time.monotonic()
        self.reported = -_EPOCH_SECONDS
        self.bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def say(self, message: str) -> None:
        self.console.print(message)

    def warn(self, message: str) -> None:
        """Shown even when progress is not."""
        if not self.silent:
            warn(message)

    @contextlib.contextmanager
    def counting(self, doing: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with the number of items newly done."""
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self._show(done / total, f"{doing}: {done:,} of {total:,}")

        yield advance

    def begin(self, progress: float, format_metrics: Callable[[Mapping[str, float]], str]) -> None:
        """Start the clock for the estimate of the time left. A resumed run begins at a `progress` above 0."""
        self.start, self.first, self.format_metrics = time.monotonic(), progress, format_metrics

    def set_metrics(self, metrics: Mapping[str, float]) -> None:
        self.latest = self.format_metrics(metrics)

    def step(self, epoch: int, progress: float) -> None:
        left = (time.monotonic() - self.start) * (1 - progress) / max(progress - self.first, 1e-9)
        minutes, seconds = divmod(round(left), 60)
        self._show(progress, f"{progress:4.0%}  epoch {epoch}  {self.latest}  {minutes}:{seconds:02} left")

    def epoch(self, metrics: dict[str, Any], is_last: bool) -> None:
        if metrics["seconds"] < self.reported + _EPOCH_SECONDS and not is_last:
            return
        self.reported = metrics["seconds"]
        rows = {
            split: {key.removeprefix(f"{split}_"): value for key, value in metrics.items() if key.startswith(split)}
            for split in ("train", "validation")
        }
        scores = [f"{split} {self.format_metrics(row)}" for split, row in rows.items() if row]
        self.say(f"Epoch {metrics['epoch']:g}: {'; '.join(scores)}")

    def _show(self, progress: float, text: str) -> None:
        self.bar.update(self.task, completed=progress, description=text)
        if not self.live and time.monotonic() - self.logged >= _LOG_SECONDS:
            self.logged = time.monotonic()
            self.say(text)
