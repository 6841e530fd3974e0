"""What `locate` finds: instances, and the parts that voted for them."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole.geometry import Frame, invert_affine, similarity_matrix, transform_points
from partwhole.models.pose.detector import Detections
from partwhole.models.pose.networks import STRIDE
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


def read_instance(
    detections: Detections, index: int, label: str, size: tuple[float, float], object_size: int, to_image: Tensor
) -> Instance:
    """One candidate of a single image's detections.

    Args:
        size: the width and height of its class's box at scale 1, in the image's pixels.
        to_image: the matrix (2, 3) from the pixels that the detector saw to the image's. It scales and shifts.
    """
    (x_pixel, _, left), (_, y_pixel, top) = to_image.tolist()
    pixel = (x_pixel + y_pixel) / 2
    zoom = pixel * object_size / max(size)

    def moved(point: list[float]) -> tuple[float, float]:
        return left + x_pixel * point[0], top + y_pixel * point[1]

    def in_image(frame: list[float]) -> Frame:
        return Frame(*moved(frame), frame[2], zoom * math.exp(frame[3]))

    box = detections.frames.new_tensor(size) * (object_size / max(size))
    parts = [
        Part(
            name=name, **vars(in_image(frame)), agreement=agreement, vote=in_image(vote), cells=tuple(map(moved, cells))
        )
        for name, frame, agreement, vote, cells in _parts(detections, index, box)
    ]
    frame, (x, y, angle, log_scale) = in_image(detections.frames[0, index].tolist()), detections.stds[0, index].tolist()
    return Instance(
        label=label,
        score=float(detections.scores[0, index]),
        **vars(frame),
        uncertainty={"x": pixel * x, "y": pixel * y, "angle": angle, "scale": frame.scale * log_scale},
        size=size,
        parts=tuple(parts),
    )


class _Group(NamedTuple):
    """The fields of a `Part`, in the detector's pixels and with log scales."""

    name: str
    frame: list[float]
    agreement: float
    vote: list[float]
    cells: list[list[float]]


def _parts(detections: Detections, index: int, box: Tensor) -> list[_Group]:
    """Groups the voting cells by the ninth of the box in which they lie."""
    votes, wholes, whole = detections.votes, detections.wholes, detections.frames[0, index]
    cells, presences, likelihoods = wholes.parts[0, index], wholes.presences[0, index], wholes.likelihoods[0, index]
    assignments = likelihoods.sum(1) / (likelihoods.sum(1) + OUTLIER_DENSITY)
    columns = votes.frames.shape[2]
    places = (torch.stack([cells % columns, cells // columns], 1) + 0.5).to(whole) * STRIDE
    x, y, angle, log_scale = whole
    upright = transform_points(places, invert_affine(similarity_matrix(x, y, angle, log_scale.exp()))) / box
    # The middle band is narrower than a third, because an object seldom reaches the edges of its photo.
    bands = (upright > -0.12).long() + (upright > 0.12).long()
    ninths = torch.arange(len(PART_NAMES), device=whole.device).unsqueeze(1)
    members = ((3 * bands[:, 1] + bands[:, 0] == ninths) & (upright.abs().amax(1) <= 0.55)).to(whole)

    presence = members @ presences
    centres = (members * presences) @ places / presence.clamp(min=1e-6).unsqueeze(1)
    # Given that a cell shows an object at all, the probability that it is this one.
    supports = likelihoods.sum(1) / (likelihoods.sum(1) + OUTLIER_DENSITY * presences).clamp(min=1e-12)
    agreements = (members * presences) @ supports / presence.clamp(min=1e-6)
    # The axes are now the cell in the window, the hypothesis, and the coordinate.
    frames = votes.frames[0].flatten(0, 1)[cells]
    weights = assignments.unsqueeze(1) * likelihoods / likelihoods.sum(1, keepdim=True).clamp(min=1e-12)
    offsets = members @ (weights.unsqueeze(2) * frame_difference(frames, whole)).sum(1)
    supporting = whole + offsets / (members @ assignments).clamp(min=1e-12).unsqueeze(1)
    strengths = votes.log_probs[0].flatten(0, 1)[cells].exp().sum(2) * presences.unsqueeze(1)
    strongest = frames.flatten(0, 1)[(members.unsqueeze(2) * strengths).flatten(1).argmax(1)]
    chosen = torch.where(agreements.unsqueeze(1) >= _MIN_AGREEMENT, supporting, strongest)
    own = torch.cat([centres, chosen[:, 2:]], 1)
    points = [places[mask].tolist() for mask in members * presences >= _MIN_PRESENCE]
    groups = map(_Group, PART_NAMES, own.tolist(), agreements.tolist(), chosen.tolist(), points)
    return [group for group in groups if group.cells]
