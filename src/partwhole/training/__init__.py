"""Training, evaluation and the run folder."""

from partwhole.training.evaluation import evaluate
from partwhole.training.run_folder import load, save
from partwhole.training.session import train

__all__ = ["evaluate", "load", "save", "train"]
