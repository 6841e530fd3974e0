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
    """Ends training early enough for a last validation and the pictures to finish by `deadline`."""

    def __init__(self, deadline: float, seconds: float, validation_batches: float) -> None:
        self.deadline, self.validation_batches = deadline, validation_batches
        # A very short budget is not all lost to start-up.
        self.least = min(seconds / 2, _LEAST_SECONDS)
        self.start, self.reached = time.monotonic(), 0.0

    def progress(self, step: int) -> float:
        if step:
            spent = time.monotonic() - self.start
            # A forward pass takes about a third of a step.
            closing = _PICTURE_SECONDS + self.validation_batches * spent / step / 3
            available = max(self.deadline - closing - self.start, self.least)
            self.reached = min(max(self.reached, spent / available), 1.0)
        return self.reached


Budget = StepBudget | TimeBudget
