"""Choosing the threshold, and telling the user what it can promise."""

from collections.abc import Callable, Sequence
from pathlib import Path

from torch import Tensor

from partwhole.data.dataset import Source
from partwhole.data.readers.files import Folder, find_images
from partwhole.data.readers.inspection import open_inspection_set
from partwhole.errors import InputError
from partwhole.models.inspector.calibration import images_needed, threshold_between, threshold_for
from partwhole.runtime import display as progress

MAX_NAMED = 10  # images, in warnings of one kind


def format_threshold(threshold: float) -> str:
    """As a user typed it, if that has up to four decimals. One that was computed is rounded to three."""
    return f"{threshold:g}" if round(threshold, 4) == threshold else f"{threshold:.3f}"


def for_rate(scores: Sequence[float], rate: float, warn: Callable[[str], object] = progress.warn) -> float:
    threshold = threshold_for(scores, rate)
    if len(scores) < (needed := images_needed(rate)):
        warn(
            f"{len(scores):,} scores of good images are too few to promise {100 * rate:g}% false alarms, so the "
            f"threshold is an estimate; give at least {needed:,} good images."
        )
    return threshold


def chosen(good: Sequence[float], defective: Sequence[float], rate: float, display: progress.Display) -> float:
    """From the scores of the good images, and of the known defects if there are any."""
    if not defective:
        threshold = for_rate(good, rate, display.warn)
        display.say(
            f"The threshold is {format_threshold(threshold)}, for {100 * rate:g}% false alarms. A typical good piece "
            "scores 1."
        )
        return threshold
    threshold = threshold_between(good, defective)
    caught, alarms = (sum(score > threshold for score in scores) for scores in (defective, good))
    is_clean = caught == len(defective) and alarms <= rate * len(good)
    (display.say if is_clean else display.warn)(
        f"The threshold is {format_threshold(threshold)}, which flags {caught:,} of {len(defective):,} known defects "
        f"and {alarms:,} of {len(good):,} good images."
    )
    return threshold


def open_defects(folder: str | None) -> list[Source]:
    """All the images of a plain folder, or those of a test set that are not its good ones."""
    if folder is None:
        return []
    if not (path := Path(folder).expanduser()).is_dir() or not Folder(path).image_folders:
        return list(find_images([path]))
    data = open_inspection_set(path)
    if not (defects := [image for image, kind in zip(data.images, data.kinds, strict=True) if kind is not None]):
        raise InputError(f"{path} has only good images; give a folder of defective ones, or set no defects.")
    return defects


def are_suspect(scores: Tensor, is_outlier: Tensor, threshold: float, rate: float) -> Tensor:
    """The outliers, and the other good images over the threshold unless the rate of false alarms accounts for them."""
    is_over = (scores > threshold) & ~is_outlier
    return is_outlier | is_over if is_over.sum() > rate * len(scores) else is_outlier


def warn_of_suspects(names: Sequence[str], scores: Tensor, is_suspect: Tensor, display: progress.Display) -> None:
    worst = [index for index in scores.argsort(descending=True).tolist() if is_suspect[index]]
    for index in worst[:MAX_NAMED]:
        display.warn(
            f"{names[index]} may be defective: it scores {scores[index]:.2f} against the other good images, where 1 is "
            "typical. If it is, remove it and train again, or such defects will pass. If not, add more like it."
        )
    if len(worst) > MAX_NAMED:
        display.warn(f"{len(worst) - MAX_NAMED:,} more of the good images score nearly as high.")
