"""Instances drawn on their image: each box with its upward axis and label, and on request its parts' votes."""

import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from partwhole.console.printing import shown
from partwhole.drawing.canvas import rgb
from partwhole.drawing.encoding import encode_png
from partwhole.models.pose import Pose
from partwhole.models.pose.instances import Instance
from partwhole.tasks.locate.metrics import Truth
from partwhole.tasks.locate.scenes import Scored

Point = tuple[float, float]

# Bright enough for black text, and for lines on any photograph, which get a dark outline.
_CLASS_COLOURS = ("#00e5ff", "#ffd600", "#76ff03", "#ff9ee0", "#ffab40", "#b388ff", "#64ffda", "#82b1ff")
_WHITE, _RED = "#ffffff", "#ff1744"
_MIN_SIDE = 320  # a smaller image is enlarged to about twice this, so that labels can be read
_MAX_SUPERSAMPLED_PIXELS = 2**22
_MAX_LABEL_LENGTH = 32
_SHEET_COLUMNS, _SHEET_CELL = 4, 400


def picture_of(model: Pose, path: Path, instances: Sequence[Instance], votes: bool) -> bytes:
    """The file is read again, since a grey model has not seen its colours."""
    channels = model.config.image_shape[0]
    image = model.preprocessing.read_full_size(path, 3 if channels == 1 else channels)
    zoom = 1 if (side := max(image.shape[1:])) >= _MIN_SIDE else math.ceil(2 * _MIN_SIDE / side)
    return encode_png(draw_instances(image, instances, model.classes, zoom, votes=votes))


def draw_instances(
    image: Tensor,
    instances: Sequence[Instance],
    classes: Sequence[str],
    zoom: float = 1,
    *,
    votes: bool = False,
    false: Sequence[object] = (),
    missed: Sequence[Truth] = (),
) -> Image.Image:
    """`false` instances are drawn in red, and `missed` objects as red crosses."""
    photo = Image.fromarray((rgb(image) * 255).round().astype(np.uint8))
    size = max(round(zoom * photo.width), 1), max(round(zoom * photo.height), 1)
    # Pillow does not antialias lines, so they are drawn larger and shrunk.
    factor = 2 if math.prod(size) <= _MAX_SUPERSAMPLED_PIXELS else 1
    overlay = Image.new("RGBA", (factor * size[0], factor * size[1]))
    sides = [each.scale * max(each.size) for each in instances] or [min(photo.size) / 4]
    pen = _Pen(overlay, factor * zoom, max(zoom * float(np.median(sides)) / 80, 1.3) * factor)
    colours = [_RED if each in false else _colour(classes.index(each.label)) for each in instances]
    for instance, colour in zip(instances, colours, strict=True):
        pen.line([*instance.corners, instance.corners[0]], colour)
        if votes:
            _draw_votes(pen, instance)
        _draw_axis(pen, instance, colour, votes)
    for truth in missed:
        pen.cross(truth.frame.x, truth.frame.y, _RED)
    for instance, colour in zip(instances, colours, strict=True):
        label = shown(instance.label)
        label = label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"
        pen.tag(sorted(instance.corners, key=lambda corner: corner[1]), f"{label}  {instance.score:.2f}", colour)
    photo, overlay = photo.resize(size, Image.Resampling.BICUBIC), overlay.reduce(factor)
    photo.paste(overlay, mask=overlay)
    return photo


def scene_sheet(scenes: Sequence[Scored], classes: Sequence[str]) -> bytes:
    """Scored scenes in a grid, with their mistakes in red."""
    cells = []
    for name, read, instances, result in scenes:
        zoom = _SHEET_CELL / max((image := read()).shape[1:])
        cells.append(draw_instances(image, instances, classes, zoom, false=result.false, missed=result.missed))
        if isinstance(name, str):
            _Pen(cells[-1], 1, 1.3).tag([(0, cells[-1].height)], shown(Path(name).name), _WHITE)
    width, height = (max(cell.size[axis] for cell in cells) + 4 for axis in (0, 1))
    columns = min(len(cells), _SHEET_COLUMNS)
    sheet = Image.new("RGB", (columns * width, math.ceil(len(cells) / columns) * height), "white")
    for index, cell in enumerate(cells):
        sheet.paste(cell, (index % columns * width + 2, index // columns * height + 2))
    return encode_png(sheet)


def _colour(label: int) -> str:
    return _CLASS_COLOURS[label % len(_CLASS_COLOURS)]


def _draw_axis(pen: "_Pen", instance: Instance, colour: str, is_short: bool) -> None:
    """An arrow to the top of the upright object: from its centre or, to leave room for the votes, from its box."""
    top, head = -instance.size[1] / 2, 0.07 * max(instance.size)
    start, tip = (top, top - 2 * head) if is_short else (0, top)
    points = [(0, start), (0, tip), (-0.6 * head, tip + head), (0.6 * head, tip + head)]
    start_point, tip_point, left, right = (tuple(point) for point in instance.frame.apply(points).tolist())
    pen.line([start_point, tip_point, left, tip_point, right], colour)
    pen.keep_clear([tip_point, left, right])
    pen.dot(instance.x, instance.y, colour)


def _draw_votes(pen: "_Pen", instance: Instance) -> None:
    """A line from each part to where it puts the whole's centre, in red if it disagrees."""
    for part in instance.parts:
        colour = _WHITE if part.agreement >= 0.5 else _RED
        pen.line([(part.x, part.y), (part.vote.x, part.vote.y)], colour, 0.6)
        pen.dot(part.x, part.y, colour)


class _Pen:
    """Draws at the image's own coordinates on a canvas that is `zoom` times as large."""

    def __init__(self, canvas: Image.Image, zoom: float, width: float) -> None:
        self.draw, self.size, self.zoom, self.width = ImageDraw.Draw(canvas), canvas.size, zoom, width
        font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
        self.is_taken = np.zeros((canvas.height // 4 + 1, canvas.width // 4 + 1), bool)
        self.font = ImageFont.truetype(font, max(round(8 * width), 1))

    def line(self, points: Sequence[Point], colour: str, weight: float = 1.0) -> None:
        scaled = [(self.zoom * x, self.zoom * y) for x, y in points]
        for fill, width in (("#000000a0", weight + 0.8), (colour, weight)):
            self.draw.line(scaled, fill, max(round(width * self.width), 1), joint="curve")

    def dot(self, x: float, y: float, colour: str) -> None:
        self.draw.circle((self.zoom * x, self.zoom * y), 1.8 * self.width, colour, "black")

    def cross(self, x: float, y: float, colour: str) -> None:
        arm = 7 * self.width / self.zoom
        for slope in (arm, -arm):
            self.line([(x - arm, y - slope), (x + arm, y + slope)], colour, 1.5)

    def keep_clear(self, points: Sequence[Point]) -> None:
        """Tags will avoid the box around these points."""
        scaled, margin = self.zoom * np.array(points), 2 * self.width
        corners = np.array([scaled.min(0) - margin, scaled.max(0) + margin])
        (left, top), (right, bottom) = corners.clip(min=0).astype(int) // 4
        self.is_taken[top : bottom + 1, left : right + 1] = True

    def tag(self, points: Sequence[Point], text: str, colour: str) -> None:
        """Text on a plate within the canvas, on the first of the `points` where it hides least of tags and arrows."""
        width, height = self.font.getlength(text) + 3 * self.width, 10 * self.width

        def corner(point: Point, share_on_left: float) -> Point:
            left, bottom = self.zoom * point[0] - share_on_left * width, self.zoom * point[1]
            return max(min(left, self.size[0] - width), 0), max(min(bottom, self.size[1]) - height, 0)

        def area(place: Point) -> NDArray[np.bool_]:
            left, top = int(place[0]) // 4, int(place[1]) // 4
            return self.is_taken[top : top + math.ceil(height / 4), left : left + math.ceil(width / 4)]

        places = itertools.starmap(corner, itertools.product(points, (0.5, 1, 0)))
        left, top = min(places, key=lambda place: int(area(place).sum()))
        area((left, top))[:] = True
        self.draw.rectangle((left, top, left + width, top + height), colour)
        self.draw.text((left + width / 2, top + height / 2), text, "black", self.font, anchor="mm")
