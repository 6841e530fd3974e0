"""From the errors of good pieces, each left out in turn, to the scale of the scores and their threshold."""

import math
import statistics
from collections.abc import Sequence

import scipy
import torch
from torch import Tensor

from partwhole.errors import InputError
from partwhole.models.inspector.config import MIN_RATE
from partwhole.models.inspector.grids import blurred
from partwhole.models.inspector.head import Head

_SPREAD = 0.1  # of the logarithms of good pieces' scores
_PRIOR_SPREADS = (0.15, 0.35, 0.6)  # assumed for each channel, before the images are seen
_MIN_ERRORS = (1.0, 1e-4, 1e-2)  # far below a camera's noise, for images that are nearly copies of one another
_PRIOR_IMAGES = 8  # that the assumed spreads count for
_MIN_FOR_QUANTILES = 19
_OUTLIER_SCORE = 1.6
_OUTLIER_DEVIATIONS = 4.0


def calibrate(head: Head, errors: Tensor) -> Tensor:
    """Sets the head's scales from errors (images, channels, rows, columns), and returns those images' scores."""
    count = len(errors)
    # A defect among the good images must not make its place look noisy.
    clipped = errors.minimum(3 * errors.amax((2, 3)).median(0).values[:, None, None])
    head.usual = _usual(clipped.mean(0, keepdim=True))[0]
    without_each = _usual((clipped.sum(0) - clipped) / (count - 1))
    peaks = (errors / without_each).amax((2, 3)).clamp(min=0.3).log()
    centres = peaks.quantile(0.5, 0)
    spreads = (peaks.quantile(0.84, 0) - peaks.quantile(0.16, 0)) / 2
    variances = (count * spreads**2 + _PRIOR_IMAGES * torch.tensor(_PRIOR_SPREADS) ** 2) / (count + _PRIOR_IMAGES)
    head.levels, head.exponents = centres.exp(), _SPREAD / variances.sqrt()
    return head.calibrated(errors, without_each).amax((1, 2, 3))


def _usual(means: Tensor) -> Tensor:
    """Half of it is the mean over all places, so that a speck on a quiet background does not outweigh the piece."""
    usual = blurred(means.movedim(1, 3)).movedim(3, 1) + means.mean((2, 3), keepdim=True)
    usual += torch.tensor(_MIN_ERRORS)[:, None, None]
    usual[:, -1] = usual[:, -1].mean((1, 2), keepdim=True)  # composition is one number for the whole piece
    return usual


def are_outliers(scores: Tensor) -> Tensor:
    """Which of the good images score far above the rest."""
    logs = (scores + 1e-6).log()
    spread = 1.48 * (logs - logs.median()).abs().median()
    return (scores > _OUTLIER_SCORE) & (logs > logs.median() + _OUTLIER_DEVIATIONS * spread)


def images_needed(rate: float) -> int:
    """For a new good piece to beat them all with at most this probability."""
    return math.ceil(1 / rate - 1e-9) - 1


def threshold_for(scores: Sequence[float], rate: float) -> float:
    """The score that a new good piece exceeds at this rate.

    With enough good pieces it is their conformal quantile. With fewer it assumes that their scores are log-normal.
    """
    if not MIN_RATE <= rate <= 0.5:
        raise InputError(f"The false-alarm rate is {rate:g}; give a fraction from {MIN_RATE:g} to 0.5, such as 0.05.")
    count = len(scores)
    is_enough = count >= _MIN_FOR_QUANTILES
    if is_enough and count >= images_needed(rate):
        return max(sorted(scores)[math.ceil((count + 1) * (1 - rate) - 1e-9) - 1], 1.0)
    logs = [math.log(max(score, 1e-6)) for score in scores]
    # Among so few, one odd piece would lift the threshold over most defects.
    logs = [min(each, statistics.median(logs) + 2 * _SPREAD) for each in logs]
    degrees = count - 1 + _PRIOR_IMAGES
    variance = (count * statistics.pvariance(logs) + _PRIOR_IMAGES * _SPREAD**2) / degrees
    margin = -scipy.special.stdtrit(degrees, rate) * math.sqrt(variance * (1 + 1 / count))
    return max(math.exp(max(statistics.fmean(logs), 0) + margin), max(scores) if is_enough else 0)


def threshold_between(good: Sequence[float], defective: Sequence[float]) -> float:
    """The one with the most detections less false alarms (Youden's index), in the middle of its gap, and at least 1."""
    goods, defects = torch.tensor(good), torch.tensor(defective)
    values = torch.cat([goods, defects]).unique()
    # A defect far above all the good pieces says little of where the next will lie.
    middles = (values[:-1] * values[1:]).sqrt().minimum(values[:-1] * math.exp(2 * _SPREAD))
    candidates = torch.cat([middles, values[-1:]]).clamp(min=1).flip(0)[:, None]
    gains = (defects > candidates).float().mean(1) - (goods > candidates).float().mean(1)
    return float(candidates[gains.argmax()])
