"""How the good images were taken, and how a new image differs from them."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from partwhole.data.transforms.input_transform import Size, size_of
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.geometry import Frame

_PROPORTION_TOLERANCE = 0.03
_MIN_RESOLUTION = 0.5  # against the good images'


def measure(sizes: Sequence[Size], input_size: Size, preprocessing: Preprocessing) -> dict[str, Any]:
    """For the model's `task_state`: the usual `zoom` from a good image to the input, and whether all fill that."""
    zooms = sorted(_zoom(size, input_size, preprocessing) for size in sizes)
    return {
        "zoom": zooms[len(zooms) // 2] if zooms else 1.0,
        "same_proportions": all(are_alike(size, input_size) for size in sizes),
    }


def are_alike(size: Sequence[int], other: Sequence[int]) -> bool:
    """In their proportions."""
    return abs(math.log(size[0] / size[1] * other[1] / other[0])) <= _PROPORTION_TOLERANCE


def differences(image: Tensor, input_size: Size, preprocessing: Preprocessing, state: dict[str, Any]) -> list[str]:
    """What may make a good piece score badly, each phrased to follow the image's name."""
    notes, size = [], size_of(image)
    if state.get("same_proportions") and not are_alike(size, input_size):
        notes.append("has other proportions than the good images, so its piece may be taken at the wrong size")
    if _MIN_RESOLUTION * _zoom(size, input_size, preprocessing) > max(state.get("zoom", 1), 1):
        notes.append("has far fewer pixels than the good images, so its blur may be taken for a defect")
    if len(image) == 3 and image[0].equal(image[1]) and image[0].equal(image[2]) and image.max() > image.min():
        notes.append("is grey, and the good images have colour, so it may be taken for a defect")
    return notes


def _zoom(size: Size, input_size: Size, preprocessing: Preprocessing) -> float:
    return preprocessing.transform(size, input_size).map_frame(Frame()).scale
