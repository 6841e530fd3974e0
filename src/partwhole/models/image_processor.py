"""The normalisation that a backbone's image processor applies, measured by running it on plain colours.

Reading its config is not enough: each class has its own defaults, and its own keys for scaling and channel order.
"""

from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from PIL import Image

from partwhole.errors import InputError
from partwhole.models.backbone_source import Location, first_line, loading

ChannelOrder = Literal["rgb", "bgr"]

_FILES = ("preprocessor_config.json", "processor_config.json")
_SCALING_KEYS = ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")
# Black and the primaries determine an affine map, and the last colour tests that the processor is one.
_COLOURS = ((0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (60, 120, 200))


class PixelStatistics(NamedTuple):
    """A backbone takes (image - mean) / std, for an image in [0, 1] whose channels are put in `channel_order` first."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    channel_order: ChannelOrder = "rgb"


def measure_processor(source: str | Path) -> PixelStatistics | None:
    """None if the backbone has no image processor. One that cannot be fetched, run or reproduced is refused."""
    with loading(source) as transformers, torch.device("cpu"):
        location = Location.of(source)
        try:
            processor = _load_processor(transformers, location)
            images = [Image.new("RGB", (64, 64), colour) for colour in _COLOURS]
            statistics = _fit_statistics(np.asarray(processor(images, return_tensors="pt")["pixel_values"], np.float64))
            if getattr(processor, "do_flip_channel_order", False) and statistics.channel_order != "bgr":
                raise ValueError("its settings ask for BGR, and its class gives RGB")
        except Exception as error:  # transformers and the Hub's client raise many types
            if all(map(location.lacks, _FILES)):
                return None
            raise InputError(
                f"The image processor of the backbone {source} cannot be used ({first_line(error)[:200]}); download "
                f"or repair its {_FILES[0]}, or set the model's mean, std and channel_order yourself."
            ) from error
    return statistics


def _load_processor(transformers: Any, location: Location) -> Any:
    try:
        return transformers.AutoImageProcessor.from_pretrained(
            location.name, revision=location.revision, trust_remote_code=False
        )
    except (ImportError, ValueError) as error:
        # Some processors, such as DINOv3's, need torchvision. ViT's applies the same scaling without it.
        settings = transformers.ImageProcessingMixin.get_image_processor_dict(
            location.name, revision=location.revision
        )[0]
        if "torchvision" not in str(error).lower() or not {"image_mean", "image_std"} <= settings.keys():
            raise
        kept = {key: settings[key] for key in (*_SCALING_KEYS, "do_flip_channel_order") if key in settings}
        return transformers.ViTImageProcessorPil(**kept)


def _fit_statistics(outputs: np.ndarray) -> PixelStatistics:
    """Solves for mean, std and channel order, given the processor's outputs for `_COLOURS`."""
    if outputs.ndim != 4 or outputs.shape[1] != 3:
        raise ValueError("it does not give images of three channels")
    found = outputs[:, :, outputs.shape[2] // 2, outputs.shape[3] // 2]  # the edges may be padding
    orders: dict[ChannelOrder, list[int]] = {"rgb": [0, 1, 2], "bgr": [2, 1, 0]}
    for order, channels in orders.items():
        gain = (found[1:4] - found[0])[channels, [0, 1, 2]]
        expected = np.array(_COLOURS)[:, channels] / 255 * gain + found[0]
        if (gain > 0).all() and (np.abs(found - expected) <= 1e-3 * gain).all():
            return PixelStatistics(_rounded(-found[0] / gain), _rounded(1 / gain), order)
    raise ValueError("it does more than scale and shift each channel")


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """Six significant digits hide the processor's float32 error, and adding 0.0 turns -0.0 into 0.0."""
    return tuple(float(f"{value:.6g}") + 0.0 for value in values)
