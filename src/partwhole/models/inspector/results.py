"""What the inspector says of one image, in that image's own pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from partwhole.data.transforms.input_transform import InputTransform
from partwhole.geometry import Frame
from partwhole.models.inspector.findings import Fault, Kind
from partwhole.parsing.tree import Region

NO_PIECE = "no piece found"
_DIRECTIONS = ("right of", "above and right of", "above", "above and left of", "left of")
_DIRECTIONS += ("below and left of", "below", "below and right of")  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One thing that is wrong with a piece."""

    kind: Kind
    part: str | None  # its name, such as "part 3". None for the background, or if there is no piece
    region: Region  # for a misplaced part, around both where it is and where it should be
    peak: tuple[float, float]  # the (x, y) of the highest score
    score: float
    message: str  # its directions are as the image shows them

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"region": self.region._asdict(), "peak": dict(zip("xy", self.peak, strict=True))}


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """The verdict on one image. One that cannot be read has an `error`, and counts as defective."""

    path: str | None = None
    score: float  # about 1 for a good piece, and higher is worse
    defective: bool
    threshold: float
    frame: Frame | None = None  # of the piece, or of the whole image if the run aligns nothing. None without a piece
    findings: list[Finding] = field(default_factory=list)  # the strongest first
    nearest: str | None = None  # the name of the good image that is most like it
    heat_map: Tensor | None = field(default=None, repr=False, compare=False)  # (height, width), perhaps smaller
    warning: str | None = None
    error: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        values = {name: value for name, value in vars(self).items() if name != "heat_map"}
        frame = self.frame and dict(vars(self.frame))
        return values | {"frame": frame, "findings": [finding.to_dict() for finding in self.findings]}


def finding_of(fault: Fault, to_image: InputTransform, names: Sequence[str]) -> Finding:
    """`to_image` maps the fault's cells to the user's pixels, and `names` are the parts', from 1."""
    height, width = to_image.output_size
    limits = np.array([width, height])
    cells = np.argwhere(fault.mask)[:, ::-1]
    corners = to_image.map_points(np.concatenate([cells + corner for corner in np.ndindex(2, 2)])).numpy()
    left, top = np.floor(corners.min(0)).clip(0, limits - 1).astype(int).tolist()
    right, bottom = np.ceil(corners.max(0)).clip(1, limits).astype(int).tolist()
    peak = to_image.map_points([fault.peak[1] + 0.5, fault.peak[0] + 0.5]).numpy().clip(0.5, limits - 0.5)
    x, y = (round(value, 1) for value in peak.tolist())
    region = Region(min(top, int(y)), min(left, int(x)), max(bottom, int(y) + 1), max(right, int(x) + 1))
    name = names[fault.part - 1] if fault.part else None
    shift = (to_image.map_points(fault.shift) - to_image.map_points((0, 0))).tolist()
    message = _message(fault, name or "the background", shift)
    return Finding(kind=fault.kind, part=name, region=region, peak=(x, y), score=fault.score, message=message)


def _message(fault: Fault, name: str, shift: Sequence[float]) -> str:
    found, expected = fault.counts
    tally = f" ({found} found, {expected} expected)"
    match fault.kind:
        case "missing":
            return f"{name} is missing{tally * (0 < found < expected)}"
        case "extra":
            return f"there is an extra {name}{tally * (found > expected)}"
        case "misplaced":
            direction = _DIRECTIONS[round(math.atan2(-shift[1], shift[0]) / (math.pi / 4)) % 8]
            return f"{name} is {math.hypot(*shift):.0f} pixels {direction} its place"
        case "wrong size":
            return f"{name} is too {'large' if fault.ratio > 1 else 'small'}, with {fault.ratio:.0%} of its usual area"
    return f"{name} does not go with the rest of the piece" if fault.is_familiar else f"{name} has an unusual surface"
