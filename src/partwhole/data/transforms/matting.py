"""Separating a photographed object from a plain background."""

from typing import NamedTuple

import scipy
import torch
from torch import Tensor
from torch.nn import functional

_MAX_BORDER_DEVIATION = 0.1  # of most border pixels from their median, for a background to count as plain
_MIN_OBJECT_AREA = 0.03  # below this share of the image, the object is too like its background to cut out
_IN_PLANE = [[[0, 1, 0], [1, 1, 1], [0, 1, 0]]]  # connects the pixels of one image, and not those of the next


class Matte(NamedTuple):
    foreground: Tensor  # (count, 1, side, side), from 0 to 1: the object, or the whole photo if it was not cut out
    opaque: Tensor  # the same without its enclosed areas of the background's colour, which may be holes
    photo: Tensor  # (count, 1, side, side): 1 in the photo, and 0 in the padding that made it square
    is_cut_out: Tensor  # bool (count, 1, 1, 1)
    color: Tensor  # (count, channels, 1, 1): the median of the photo's border


def matte(
    images: Tensor,
    extents: Tensor,
    drawings: bool = False,
    tightness: Tensor | float = 0.0,
    min_area: float = _MIN_OBJECT_AREA,
) -> Matte:
    """Finds the object in each square image (count, channels, side, side) whose photo has a plain border.

    Args:
        images: on the CPU.
        extents: (count, 2): the share of the width and of the height that the photo takes, about the centre.
        drawings: whether the images are bright strokes on black, and so their own masks.
        tightness: for all images, or (count, 1, 1, 1). At 0 the object keeps faint parts and its shadow; at 1 it keeps
            only what differs strongly from the background.
        min_area: the least share of the image that is cut out.
    """
    count, channels, side, _ = images.shape
    offsets = (torch.arange(side) + 0.5 - side / 2).abs()
    x_margin, y_margin = (side / 2 * extents.view(count, 2, 1, 1, 1).unbind(1)[axis] for axis in (0, 1))
    depth = torch.minimum(x_margin - offsets, y_margin - offsets[:, None])  # in pixels, from the photo's edge
    photo = (depth > 0).float()
    if drawings:
        ink = images.amax(1, keepdim=True)
        return Matte(ink, ink, photo, torch.ones(count, 1, 1, 1).bool(), images[..., :1, :1] * 0)

    border = images.masked_fill((depth <= 0) | (depth > 2), torch.nan)
    color = border.flatten(2).nanmedian(2).values.nan_to_num().view(count, channels, 1, 1)
    deviation = (border - color).abs().amax(1).flatten(1).nanquantile(0.8, 1).nan_to_num().view(count, 1, 1, 1)
    distance = (images - color).abs().amax(1, keepdim=True) * photo
    # The threshold rises above the background's own shading, and with the object's contrast.
    threshold = (2 * deviation).maximum(0.15 * distance.amax((2, 3), keepdim=True)).clamp(min=0.02)
    strong = 0.6 * distance.where(distance > threshold, torch.nan).flatten(1).nanquantile(0.9, 1).nan_to_num()
    threshold = threshold + tightness * (strong.view(count, 1, 1, 1) - threshold).clamp(min=0)
    opaque = (distance / threshold - 0.5).clamp(0, 1)

    solid = functional.max_pool2d((opaque > 0.5).float(), 3, 1, 1).bool().numpy()
    filled = torch.from_numpy(scipy.ndimage.binary_fill_holes(solid[:, 0], _IN_PLANE)[:, None]).float()
    foreground = opaque.maximum(-functional.max_pool2d(functional.pad(-filled, (2, 2, 2, 2)), 5, 1))
    is_cut_out = (deviation < _MAX_BORDER_DEVIATION) & (foreground.mean((2, 3), keepdim=True) > min_area)
    return Matte(foreground.where(is_cut_out, photo), opaque.where(is_cut_out, photo), photo, is_cut_out, color)
