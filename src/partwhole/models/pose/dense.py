"""The search as one graph of tensors, for batches and for export. `pyramid.search` is its tiled, pruned twin."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.models.pose.detector import Detector
from partwhole.models.pose.pyramid import OTHER_LEVEL_PLACE, SCALE_SLACK, Pyramid

_PRECISION = 1024  # a level's size is computed in integers, which an exported graph can do for any image


class Candidates(NamedTuple):
    """Best first. Their number depends only on the images' size, and every field of one that was not found is 0."""

    scores: Tensor  # (batch, candidates)
    labels: Tensor  # int64 (batch, candidates)
    frames: Tensor  # (batch, candidates, 4): x, y, angle and scale, as in `Frame`
    uncertainties: Tensor  # the standard deviations of `frames`


def search_batch(detector: Detector, images: Tensor, pyramid: Pyramid, threshold: float) -> Candidates:
    config, sides = detector.config, pyramid.sides()
    mosaic, tops, zooms = _mosaic(1 - images if config.paper == "light" else images, sides, config.object_size)
    found = detector(mosaic, prune=False)
    x, y, angle, log_scale = found.frames.unbind(2)
    levels = ((y.unsqueeze(2) >= tops - config.object_size / 2).sum(2) - 1).clamp(min=0)
    places = torch.stack([x, y - tops[levels]], 2) / zooms[levels]
    object_sides = x.new_tensor(sides)[levels] * log_scale.exp()
    scale = object_sides / x.new_tensor([max(box) for box in pyramid.boxes])[found.labels]
    frames = torch.cat([places, torch.stack([angle, scale], 2)], 2)
    stds = found.stds * torch.cat([1 / zooms[levels], torch.stack([torch.ones_like(scale), scale], 2)], 2)
    is_in_range = (scale >= pyramid.scales[0] / SCALE_SLACK) & (scale <= pyramid.scales[1] * SCALE_SLACK)
    scores, labels = found.scores * (is_in_range & (places[..., 0] < images.shape[3] + object_sides / 8)), found.labels

    if len(sides) > 1:
        reach = OTHER_LEVEL_PLACE * object_sides.unsqueeze(2)
        distances = (places.unsqueeze(2) - places.unsqueeze(1)).square().sum(3).sqrt()
        is_rival = (distances < reach.maximum(reach.mT)) & (levels.unsqueeze(2) != levels.unsqueeze(1))
        scores = scores * (scores >= (is_rival * scores.unsqueeze(1)).amax(2))
    scores, order = (scores * (scores >= threshold)).sort(1, descending=True)
    is_found = scores > 0
    frames, stds = (
        each.gather(1, order.unsqueeze(2).expand(-1, -1, 4)) * is_found.unsqueeze(2) for each in (frames, stds)
    )
    return Candidates(scores, labels.gather(1, order) * is_found, frames, stds)


def _mosaic(images: Tensor, sides: list[float], object_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The levels one below another, so that one pass of the detector serves all; and each one's top and (x, y) zoom."""
    levels: list[Tensor] = []
    (height, width), tops, zooms = images.shape[2:], [0], []
    for side in sides:
        zoom = round(_PRECISION * object_size / side)
        rows, columns = ((length * zoom + _PRECISION - 1) // _PRECISION for length in (height, width))
        level = functional.interpolate(images.float(), (rows, columns), mode="bilinear", antialias=zoom < _PRECISION)
        gap = 0 if side == sides[-1] else object_size
        levels.append(functional.pad(level, (0, levels[0].shape[3] - columns if levels else 0, 0, gap), "replicate"))
        tops.append(tops[-1] + rows + gap)
        zooms.append(torch.stack([level.new_full((), columns) / width, level.new_full((), rows) / height]))
    starts = torch.stack([images.new_full((), top, dtype=torch.float32) for top in tops[:-1]])
    return torch.cat(levels, 2).to(images.dtype), starts, torch.stack(zooms)
