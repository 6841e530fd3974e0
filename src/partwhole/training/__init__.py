"""Training. Start at `session.train`."""

from partwhole.training.session import Run, train

__all__ = ["Run", "train"]
