"""Training, evaluation and the run folder."""

from partwhole.training.evaluation import evaluate
from partwhole.training.onnx_export import export
from partwhole.training.prediction import Prediction, predict
from partwhole.training.run_folder import load, save
from partwhole.training.session import train

__all__ = ["Prediction", "evaluate", "export", "load", "predict", "save", "train"]
