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
    config, (height, width) = detector.config, images.shape[2:]
    class_sides = images.new_tensor([max(box) for box in pyramid.boxes]).float()
    images = 1 - images if config.paper == "light" else images
    levels = []
    for level, side in enumerate(pyramid.sides()):
        zoom = round(_PRECISION * config.object_size / side)
        rows, columns = (torch.sym_max((n * zoom + _PRECISION // 2) // _PRECISION, 8) for n in (height, width))
        resized = functional.interpolate(images.float(), (rows, columns), mode="bilinear", antialias=zoom < _PRECISION)
        found = detector(resized.to(images.dtype), prune=False)
        x, y, angle, log_scale = found.frames.unbind(2)
        scale = side * log_scale.exp() / class_sides[found.labels]
        is_in_range = (scale >= pyramid.scales[0] / SCALE_SLACK) & (scale <= pyramid.scales[1] * SCALE_SLACK)
        frames = torch.stack([x * width / columns, y * height / rows, angle, scale], 2)
        pixel = torch.full_like(scale, side / config.object_size)
        stds = found.stds * torch.stack([pixel, pixel, torch.ones_like(scale), scale], 2)
        levels.append((found.scores * is_in_range, found.labels, frames, stds, torch.full_like(scale, level)))
    scores, labels, frames, stds, owners = (torch.cat(each, 1) for each in zip(*levels, strict=True))

    if len(levels) > 1:
        reach = OTHER_LEVEL_PLACE * frames[..., 3:] * class_sides[labels].unsqueeze(2)
        distances = (frames[:, :, None, :2] - frames[:, None, :, :2]).square().sum(3).sqrt()
        is_rival = (distances < reach.maximum(reach.mT)) & (owners.unsqueeze(2) != owners.unsqueeze(1))
        scores = scores * (scores >= (is_rival * scores.unsqueeze(1)).amax(2))
    scores, order = (scores * (scores >= threshold)).sort(1, descending=True)
    is_found = scores > 0
    frames, stds = (
        each.gather(1, order.unsqueeze(2).expand(-1, -1, 4)) * is_found.unsqueeze(2) for each in (frames, stds)
    )
    return Candidates(scores, labels.gather(1, order) * is_found, frames, stds)
