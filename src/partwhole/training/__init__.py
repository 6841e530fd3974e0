"""Training. `session` goes from data to a run folder, and `loop` is the loop."""

from partwhole.training.session import Run, train

__all__ = ["Run", "train"]
