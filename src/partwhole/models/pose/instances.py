"""What `locate` finds: instances, and the parts that voted for them."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole.geometry import Frame, invert_affine, similarity_matrix, transform_points
from partwhole.models.pose.detector import Detections
from partwhole.models.pose.networks import cell_centres
from partwhole.ops.voting import OUTLIER_DENSITY, frame_difference

PART_NAMES = ("top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom", "bottom right")
_MIN_PRESENCE = 0.4  # a part with no cell this likely to show an object is hidden, or is background
_MIN_AGREEMENT = 0.2  # with less, a part reports the whole that it voted for instead


@dataclass(frozen=True, kw_only=True)
class _Placed:
    x: float
    y: float
    angle: float
    scale: float

    @property
    def frame(self) -> Frame:
        return Frame(self.x, self.y, self.angle, self.scale)


@dataclass(frozen=True, kw_only=True)
class Part(_Placed):
    """A ninth of an instance's box: where it is, with the angle and scale of its vote."""

    name: str  # its place in the upright object
    agreement: float  # from 0 to 1: the share of its votes that support the instance
    vote: Frame  # where it says that the whole is
    cells: tuple[tuple[float, float], ...] = field(repr=False)  # the (x, y) of the positions that cast its votes

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        frame, vote = dataclasses.asdict(self.frame), dataclasses.asdict(self.vote)
        return {"name": self.name, **frame, "agreement": self.agreement, "vote": vote}


@dataclass(frozen=True, kw_only=True)
class Instance(_Placed):
    """An object in an image. `x`, `y`, `angle` and `scale` are its `Frame`, in the image's own pixels."""

    label: str
    score: float  # from 0 to 1
    uncertainty: dict[str, float] = field(repr=False, hash=False)  # the standard deviations of x, y, angle and scale
    size: tuple[float, float] = field(repr=False)  # the width and height of its box at scale 1
    parts: tuple[Part, ...] = field(repr=False, hash=False)

    @property
    def corners(self) -> list[tuple[float, float]]:
        """The (x, y) of the upright object's top left, top right, bottom right and bottom left."""
        x, y = self.size[0] / 2, self.size[1] / 2
        return [(right, down) for right, down in self.frame.apply([(-x, -y), (x, -y), (x, y), (-x, y)]).tolist()]

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        head = {"label": self.label, "score": self.score, **dataclasses.asdict(self.frame)}
        parts = [part.to_dict() for part in self.parts]
        return {**head, "uncertainty": dict(self.uncertainty), "corners": self.corners, "parts": parts}


def read_instances(
    detections: Detections,
    indices: Tensor,
    classes: Sequence[str],
    sizes: Sequence[tuple[float, float]],
    object_size: int,
    to_image: Tensor,
) -> list[Instance]:
    """Some candidates of a single image's detections.

    Args:
        sizes: the width and height of each class's box at scale 1, in the image's pixels.
        to_image: the matrix (2, 3) from the pixels that the detector saw to the image's. It scales and shifts.
    """
    if not len(indices):
        return []
    fields = detections.labels, detections.scores, detections.frames, detections.stds
    labels, scores, frames, stds = (each[0, indices].tolist() for each in fields)
    boxes = detections.frames.new_tensor([sizes[label] for label in labels])
    groups = _parts(detections, indices, boxes * (object_size / boxes.amax(1, keepdim=True)))
    return [
        _instance(classes[label], sizes[label], object_size, to_image, score, frame, std, parts)
        for label, score, frame, std, parts in zip(labels, scores, frames, stds, groups, strict=True)
    ]


class _Group(NamedTuple):
    """The fields of a `Part`, in the detector's pixels and with log scales."""

    name: str
    frame: list[float]
    agreement: float
    vote: list[float]
    cells: list[list[float]]


def _instance(
    label: str,
    size: tuple[float, float],
    object_size: int,
    to_image: Tensor,
    score: float,
    whole: list[float],
    stds: list[float],
    groups: list[_Group],
) -> Instance:
    (x_pixel, _, left), (_, y_pixel, top) = to_image.tolist()
    pixel = (x_pixel + y_pixel) / 2
    zoom = pixel * object_size / max(size)

    def moved(point: list[float]) -> tuple[float, float]:
        return left + x_pixel * point[0], top + y_pixel * point[1]

    def in_image(frame: list[float]) -> Frame:
        return Frame(*moved(frame), frame[2], zoom * math.exp(frame[3]))

    parts = [
        Part(
            name=name, **vars(in_image(frame)), agreement=agreement, vote=in_image(vote), cells=tuple(map(moved, cells))
        )
        for name, frame, agreement, vote, cells in groups
    ]
    frame, (x, y, angle, log_scale) = in_image(whole), stds
    return Instance(
        label=label,
        score=score,
        **vars(frame),
        uncertainty={"x": pixel * x, "y": pixel * y, "angle": angle, "scale": frame.scale * log_scale},
        size=size,
        parts=tuple(parts),
    )


def _parts(detections: Detections, indices: Tensor, boxes: Tensor) -> list[list[_Group]]:
    """Groups each candidate's voting cells by the ninth of its box in which they lie."""
    votes, wholes, whole = detections.votes, detections.wholes, detections.frames[0, indices, None]
    cells, presences, likelihoods = (each[0, indices] for each in (wholes.parts, wholes.presences, wholes.likelihoods))
    # The axes are the candidate, the ninth or the cell in the window, and a last one for matrix products.
    presences, totals = presences.unsqueeze(2), likelihoods.sum(2, keepdim=True)
    assignments = totals / (totals + OUTLIER_DENSITY)
    places = cell_centres(cells, votes, whole.dtype)
    x, y, angle, log_scale = whole.unbind(2)
    upright = transform_points(places, invert_affine(similarity_matrix(x, y, angle, log_scale.exp()))) / boxes[:, None]
    # The middle band is narrower than a third, because an object seldom reaches the edges of its photo.
    bands = (upright > -0.12).long() + (upright > 0.12).long()
    ninths = (3 * bands[..., 1] + bands[..., 0]).where(upright.abs().amax(2) <= 0.55, -1)
    members = (ninths[:, None] == torch.arange(len(PART_NAMES), device=whole.device)[:, None]).to(whole)

    presence = (members @ presences).clamp(min=1e-6)
    centres = members @ (presences * places) / presence
    # Given that a cell shows an object at all, the probability that it is this one.
    supports = totals / (totals + OUTLIER_DENSITY * presences).clamp(min=1e-12)
    agreements = members @ (presences * supports) / presence
    frames = votes.frames[0].flatten(0, 1)[cells]  # (candidates, cells, hypotheses, 4)
    weights = assignments * likelihoods / totals.clamp(min=1e-12)
    offsets = members @ (weights.unsqueeze(3) * frame_difference(frames, whole.unsqueeze(1))).sum(2)
    supporting = whole + offsets / (members @ assignments).clamp(min=1e-12)
    strengths = votes.log_probs[0].flatten(0, 1)[cells].exp().sum(3) * presences
    strongest = (members.unsqueeze(3) * strengths.unsqueeze(1)).flatten(2).argmax(2, keepdim=True)
    chosen = torch.where(agreements >= _MIN_AGREEMENT, supporting, frames.flatten(1, 2).take_along_dim(strongest, 1))
    own = torch.cat([centres, chosen[..., 2:]], 2)

    shown, found = ninths.where(presences[..., 0] >= _MIN_PRESENCE, -1), []
    lists = (each.tolist() for each in (shown, places, own, agreements[..., 0], chosen))
    for cell_ninths, cell_places, *fields in zip(*lists, strict=True):
        points = defaultdict(list)
        for ninth, place in zip(cell_ninths, cell_places, strict=True):
            points[ninth].append(place)
        groups = map(_Group, PART_NAMES, *fields, (points[ninth] for ninth in range(len(PART_NAMES))))
        found.append([group for group in groups if group.cells])
    return found
