"""How far along a run is, by steps or by the clock."""

import time

_PICTURE_SECONDS = 6.0  # with starting and leaving Python
_LEAST_SECONDS = 10.0


class StepBudget:
    def __init__(self, steps: int) -> None:
        self.steps = steps

    def progress(self, step: int) -> float:
        return step / self.steps


class TimeBudget:
    """Ends training early enough for a last validation and the pictures to finish in time.

    The command began at `started`. Of `seconds`, a run that resumes at `step` has only what its `progress` leaves.
    """

    def __init__(self, started: float, seconds: float, validation_batches: float, step: int, progress: float) -> None:
        seconds *= 1 - progress
        self.deadline, self.validation_batches = started + seconds, validation_batches
        # A very short budget is not all lost to start-up.
        self.least = min(seconds / 2, _LEAST_SECONDS)
        self.start, self.first_step, self.first, self.reached = time.monotonic(), step, progress, progress

    def progress(self, step: int) -> float:
        spent = time.monotonic() - self.start
        # A forward pass takes about a third of a step.
        closing = _PICTURE_SECONDS + self.validation_batches * spent / max(step - self.first_step, 1) / 3
        available = max(self.deadline - closing - self.start, self.least)
        self.reached = min(max(self.reached, self.first + (1 - self.first) * spent / available), 1.0)
        return self.reached


Budget = StepBudget | TimeBudget
