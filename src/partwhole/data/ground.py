"""Whether images are light on dark or dark on light. A model trained on one misreads the other."""

from typing import Literal

import torch
from torch import Tensor

Ground = Literal["dark", "light"]


def common_ground(images: Tensor) -> Ground | None:
    """The ground that 99% of the images show at their border, if any. Takes uint8, or floats in [0, 1]."""
    border = torch.cat([images[..., [0, -1], :].flatten(1), images[..., :, [0, -1]].flatten(1)], 1)
    brightness = border.median(1).values / (1 if images.is_floating_point() else 255)
    if (brightness < 0.4).float().mean() >= 0.99:
        return "dark"
    return "light" if (brightness > 0.6).float().mean() >= 0.99 else None
