"""The individual votes behind located instances, at any round of routing."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.models.pose.detector import Detector
from partwhole.models.pose.instances import Instance
from partwhole.models.pose.networks import cell_centres
from partwhole.models.pose.pyramid import Origin
from partwhole.ops.voting import OUTLIER_DENSITY, Wholes

_MIN_PRESENCE = 0.3  # a position that is less likely to show an object is left out


class InstanceVotes(NamedTuple):
    """Frames are (x, y, angle, scale) in the image's pixels, as an instance's are."""

    frame: Tensor  # (4,): of the whole at that round
    positions: Tensor  # (voters, 2): the x and y of the grid positions around it that show an object
    frames: Tensor  # (voters, hypotheses, 4): where each hypothesis puts the whole
    labels: Tensor  # int64 (voters, hypotheses): its likeliest class
    priors: Tensor  # (voters, hypotheses): its probability, from the voter's own pixels
    assignments: Tensor  # (voters, hypotheses): the probability that it is right, and that the voter is of this whole


@torch.inference_mode()
def instance_votes(
    detector: Detector, origins: Mapping[Instance, Origin], iterations: int | None
) -> dict[Instance, InstanceVotes]:
    """Each instance's votes after that many rounds of routing or, with None, against its verified frame."""
    by_tile = defaultdict[int, list[Instance]](list)
    for instance, origin in origins.items():
        by_tile[id(origin.detections)].append(instance)
    found = {}
    for instances in by_tile.values():
        detections, rows = origins[instances[0]].detections, [origins[each].candidate for each in instances]
        wholes = detections.wholes
        if iterations is not None:
            wholes, rows = detector.replay(detections, rows, iterations), list(range(len(rows)))
        for instance, row in zip(instances, rows, strict=True):
            found[instance] = _read(origins[instance], wholes, row, instance)
    return {instance: found[instance] for instance in origins}


def _read(origin: Origin, wholes: Wholes, row: int, instance: Instance) -> InstanceVotes:
    votes, is_present = origin.detections.votes, wholes.presences[0, row] >= _MIN_PRESENCE
    cells, likelihoods = wholes.parts[0, row, is_present], wholes.likelihoods[0, row, is_present]
    matrix = origin.to_image.to(votes.frames)
    zoom = instance.scale / math.exp(origin.detections.frames[0, origin.candidate, 3])

    def in_image(frames: Tensor) -> Tensor:
        centres = frames[..., :2] * matrix.diagonal() + matrix[:, 2]
        return torch.cat([centres, frames[..., 2:3], zoom * frames[..., 3:].exp()], -1)

    positions = cell_centres(cells, votes, torch.get_default_dtype())
    probs = votes.log_probs[0].flatten(0, 1)[cells].exp()
    return InstanceVotes(
        frame=in_image(wholes.frames[0, row]),
        positions=positions * matrix.diagonal() + matrix[:, 2],
        frames=in_image(votes.frames[0].flatten(0, 1)[cells]),
        labels=probs.argmax(2),
        priors=probs.sum(2),
        assignments=likelihoods / (likelihoods.sum(1, keepdim=True) + OUTLIER_DENSITY),
    )
