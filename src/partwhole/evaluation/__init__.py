"""Applying a trained model: scores, predictions and pictures."""

from partwhole.evaluation.prediction import Prediction, predict
from partwhole.evaluation.report import evaluate

__all__ = ["Prediction", "evaluate", "predict"]
