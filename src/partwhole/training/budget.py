"""How far along a run is, by steps or by the clock."""

import time

_PICTURE_SECONDS = 6.0  # reserved for drawing the pictures, and for Python's start-up and exit
_MIN_SECONDS = 10.0


class StepBudget:
    def __init__(self, steps: int) -> None:
        self.steps = steps

    def progress(self, step: int) -> float:
        return step / self.steps


class TimeBudget:
    """Ends training early enough for a last validation and the pictures to finish in time.

    The command began at `started`. A run that resumes at `step` gets the fraction 1 − `progress` of `seconds`.
    """

    def __init__(self, started: float, seconds: float, validation_batches: float, step: int, progress: float) -> None:
        seconds *= 1 - progress
        self.deadline, self.validation_batches = started + seconds, validation_batches
        # Train for at least this long, even if reading the data has used up a short budget.
        self.min_seconds = min(seconds / 2, _MIN_SECONDS)
        self.start, self.first_step, self.first, self.reached = time.monotonic(), step, progress, progress

    def progress(self, step: int) -> float:
        spent = time.monotonic() - self.start
        # A forward pass takes about a third of a step.
        closing = _PICTURE_SECONDS + self.validation_batches * spent / max(step - self.first_step, 1) / 3
        available = max(self.deadline - closing - self.start, self.min_seconds)
        self.reached = min(max(self.reached, self.first + (1 - self.first) * spent / available), 1.0)
        return self.reached


Budget = StepBudget | TimeBudget
