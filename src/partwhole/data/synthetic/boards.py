"""Generated circuit boards on a belt, good and defective, for trying `inspect` without a camera."""

import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from partwhole.data.synthetic.files import write_image
from partwhole.errors import InputError

SIDE = 448  # of a photo
DEFECTS = ("missing", "extra", "misplaced", "wrong_size", "scratch", "mismatch")
_BOARD = (-150, -105, 150, 105)
_SUPERSAMPLING = 2
_VARIANTS = ((205, 45, 40), (240, 200, 40))  # the colour that a board's lamp and connector share
_FREE_PLACES = ((-25, -72), (25, 70), (-35, 68))

Color = tuple[int, int, int]


class Part(NamedTuple):
    kind: str
    x: float  # from the board's centre
    y: float
    size: float = 1.0
    color: Color = (0, 0, 0)


class Board(NamedTuple):
    image: Image.Image
    mask: Image.Image  # of the defect
    changed: Part | None  # the part that is wrong, as it should have been or, if it is extra, as it is


def write_boards(folder: str | Path, good: int = 8, test: int = 5) -> Path:
    """Write photos of boards at any angle in MVTec's layout, and return the folder.

    train/good gets `good` photos. test gets `test` for each kind of defect, with masks in ground_truth, and four
    times as many good ones. Good boards come in two variants.
    """
    if not (1 <= good <= 10_000 and 0 <= test <= 1000):
        raise InputError(f"good is {good} and test is {test}; give from 1 to 10,000, and from 0 to 1,000.")
    folder = Path(folder).expanduser()
    for name, count in {"train/good": good, "test/good": 4 * test, **{f"test/{k}": test for k in DEFECTS}}.items():
        kind = name.partition("/")[2]
        for index in range(count):
            image, mask, _ = board(random.Random(f"{name}/{index}"), index % 2, None if kind == "good" else kind)
            write_image(folder / name / f"{index:03}.jpg", image)
            if kind != "good":
                write_image(folder / "ground_truth" / kind / f"{index:03}_mask.png", mask)
    return folder


def board(rng: random.Random, variant: int, defect: str | None = None) -> Board:
    """One photo, with one of `DEFECTS` or none."""
    color = _VARIANTS[variant]
    parts = [Part("screw", x, y) for x, y in ((-122, -77), (122, -77), (122, 77))]
    parts += [Part("chip", -5, -2), Part("capacitor", 80, -15), Part("lamp", 45, -70, color=color)]
    parts = [*parts, Part("connector", -108, 35, color=color)]
    parts = [part._replace(x=part.x + rng.gauss(0, 1), y=part.y + rng.gauss(0, 1)) for part in parts]
    spoiled, changed = _spoiled(parts, defect, _VARIANTS[1 - variant], rng)
    good, piece = _drawn(parts), _drawn(spoiled)
    if defect == "scratch":
        x, y, angle = rng.uniform(-60, 60), rng.uniform(55, 75), rng.uniform(-0.5, 0.5)
        along = [(x + k * math.cos(angle), y + k * math.sin(angle) + rng.gauss(0, 1)) for k in range(-30, 31, 10)]
        ImageDraw.Draw(piece).line([_canvas(point) for point in along], (200, 215, 195), 3)
    mask = Image.fromarray(np.asarray(ImageChops.difference(good, piece)).any(2)).convert("L")

    angle, shift = rng.uniform(-180, 180), [_SUPERSAMPLING * rng.randint(-25, 25) for _ in range(2)]
    piece, mask = (
        each.rotate(angle, Image.Resampling.BILINEAR, translate=(shift[0], shift[1])).reduce(_SUPERSAMPLING)
        for each in (piece, mask)
    )
    noise = np.random.default_rng(rng.getrandbits(32))
    photo = Image.fromarray((np.array([168, 170, 174]) + noise.normal(0, 4, (SIDE, SIDE, 1))).astype(np.uint8))
    photo.paste("black", (3, 4), piece.getchannel("A").filter(ImageFilter.GaussianBlur(4)).point(lambda a: a // 2))
    photo.paste(piece, mask=piece)
    light = rng.uniform(0.92, 1.08) + rng.uniform(-0.06, 0.06) * np.linspace(-1, 1, SIDE)[:, None]
    pixels = (np.asarray(photo) * light + noise.normal(0, 2, (SIDE, SIDE, 3))).clip(0, 255).astype(np.uint8)
    return Board(Image.fromarray(pixels), mask.point(lambda value: 255 * (value > 0)), changed)


def _spoiled(parts: list[Part], defect: str | None, other: Color, rng: random.Random) -> tuple[list[Part], Part | None]:
    if defect in (None, "scratch"):
        return parts, None
    if defect == "extra":
        x, y = rng.choice(_FREE_PLACES)
        extra = rng.choice([part for part in parts if part.kind in ("screw", "lamp", "capacitor")])._replace(x=x, y=y)
        return [*parts, extra], extra
    kinds = {"mismatch": ("lamp",), "wrong_size": ("capacitor", "chip"), "misplaced": ("screw", "capacitor", "chip")}
    chosen = rng.choice([part for part in parts if part.kind in kinds.get(str(defect), (part.kind,))])
    rest = [part for part in parts if part is not chosen]
    changes = {
        "mismatch": chosen._replace(color=other),
        "wrong_size": chosen._replace(size=0.6 if chosen.kind == "chip" else rng.choice([0.6, 1.45])),
        "misplaced": chosen._replace(y=chosen.y + rng.uniform(22, 45) * (-1 if chosen.y > 50 else 1)),
    }
    return (rest if defect == "missing" else [*rest, changes[str(defect)]]), chosen


def _canvas(point: tuple[float, float]) -> tuple[float, float]:
    return _SUPERSAMPLING * (SIDE / 2 + point[0]), _SUPERSAMPLING * (SIDE / 2 + point[1])


def _drawn(parts: list[Part]) -> Image.Image:
    image = Image.new("RGBA", (_SUPERSAMPLING * SIDE,) * 2)
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle([_canvas(_BOARD[:2]), _canvas(_BOARD[2:])], 24, (24, 104, 62))
    for part in parts:
        for left, top, right, bottom, radius, color in _shapes(part):
            corners = [
                _canvas((part.x + part.size * x, part.y + part.size * y)) for x, y in ((left, top), (right, bottom))
            ]
            draw.rounded_rectangle(corners, _SUPERSAMPLING * part.size * radius, color)
    return image


def _shapes(part: Part) -> list[tuple[float, float, float, float, float, Color]]:
    """Rounded rectangles from the lowest up: the left, top, right and bottom, the corners' radius, and the colour."""
    metal, dark = (196, 198, 204), (34, 34, 38)
    pins = [(x - 2.5, -31, x + 2.5, 31, 0, metal) for x in range(-30, 31, 12)]
    sockets = [(-8, y - 5, 8, y + 5, 1, dark) for y in (-27, -9, 9, 27)]
    return {
        "screw": [(-16, -16, 16, 16, 15, metal), (-10, -2, 10, 2, 0, dark), (-2, -10, 2, 10, 0, dark)],
        "chip": [*pins, (-38, -23, 38, 23, 2, dark), (-31, -16, -24, -9, 3, (110, 110, 115))],
        "capacitor": [(-23, -23, 23, 23, 22, (36, 70, 170)), (-12, -12, 12, 12, 11, (150, 175, 225))],
        "lamp": [(-16, -16, 16, 16, 15, part.color), (-9, -9, -2, -2, 3, (255, 245, 235))],
        "connector": [(-21, -43, 21, 43, 3, part.color), *sockets],
    }[part.kind]  # type: ignore[return-value]
