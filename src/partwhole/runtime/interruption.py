"""Deferring the signals that ask a process to stop, until the run has a checkpoint."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

_ECHO_SECONDS = 2.0  # a repeat within this time is ignored, since `torchrun` forwards the terminal's Ctrl-C
# SIGBREAK exists only on Windows. It is Ctrl-Break, and stands in for SIGTERM, which no process there can send.
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGBREAK")


@dataclass
class Interruption:
    signal: int = 0  # its number, or 0 if none has arrived
    since: float = 0.0


@contextlib.contextmanager
def deferred_signals() -> Iterator[Interruption]:
    """A signal within the block takes effect when it ends. A second one does at once."""
    pending = Interruption()

    def release(number: int) -> None:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        if number:
            signal.raise_signal(number)

    def note(number: int, frame: object) -> None:
        if not pending.signal:
            pending.signal, pending.since = number, time.monotonic()
        elif time.monotonic() - pending.since > _ECHO_SECONDS:
            release(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _SIGNAL_NAMES if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in numbers if is_main}
    handlers = {number: handler for number, handler in handlers.items() if handler not in (None, signal.SIG_IGN)}
    for number in handlers:
        signal.signal(number, note)
    try:
        yield pending
    finally:
        release(pending.signal)
