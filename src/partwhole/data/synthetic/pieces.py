"""Generated pieces, and trays of them with known frames, for trying `locate` without a camera."""

import csv
import io
import math
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from partwhole.data.synthetic.files import write_image, write_new
from partwhole.errors import InputError

TRAY_SIZE = (640, 480)
_SIDE = 128
_SUPERSAMPLING = 4
_MAX_PIECES = 6
_MIN_SPACING = 0.8  # between centres, as a share of the longest side. Long pieces often touch, and sometimes cross.

Sprites = Mapping[str, Sequence[Image.Image]]  # by class: upright RGBA images at scale 1, each about its centre


def write_pieces(folder: str | Path, trays: int = 20) -> Path:
    """Write one photo of each of three pieces, and cluttered trays of them, and return the folder.

    The photos are train/CLASS/0.png. The folders validation and test each get that many trays, and a frames.csv.
    """
    if not 1 <= trays <= 10_000:
        raise InputError(f"trays is {trays}; give a number from 1 to 10,000.")
    folder, sprites = Path(folder).expanduser(), {name: [_metal(*design)] for name, design in _DESIGNS.items()}
    for name, (sprite,) in sprites.items():
        photo = Image.new("RGB", sprite.size, (232, 232, 228))
        photo.paste(sprite, mask=sprite)
        left, _, right, _ = sprite.getbbox() or (0, 0, _SIDE, _SIDE)
        margin = max(min(left, _SIDE - right) - 10, 0)  # the same on both sides, to keep the centre
        photo = photo.crop((margin, 0, _SIDE - margin, _SIDE))
        write_image(folder / "train" / name / "0.png", photo)
    for split in ("validation", "test"):
        write_trays(folder / split, sprites, _cluttered_wood, trays)
    return folder


def write_trays(folder: Path, sprites: Sprites, background: Callable[[random.Random], Image.Image], count: int) -> None:
    """Scenes of up to six sprites, at any angle and at scales from 0.85 to 1.15. The folder's name seeds them."""
    rng, table = random.Random(folder.name), io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["file_name", "label", "x", "y", "angle", "scale"])
    side = max(max(each.size) for group in sprites.values() for each in group)
    for index in range(count):
        tray, places = background(rng), list[tuple[int, int]]()
        # The counts go down from the most, so that the first tray is a full one and some are empty.
        wanted = _MAX_PIECES - index % (_MAX_PIECES + 1)
        for _ in range(200):
            x, y = (rng.randint(side // 2, length - side // 2) for length in tray.size)
            if len(places) < wanted and all(math.dist((x, y), place) > _MIN_SPACING * side for place in places):
                places.append((x, y))
        for label, (x, y) in zip(rng.sample(list(sprites) * _MAX_PIECES, _MAX_PIECES), places, strict=False):
            angle, scale = rng.uniform(-180, 180), rng.uniform(0.85, 1.15)
            _lay(tray, rng.choice(sprites[label]), x, y, angle, scale)
            writer.writerow([f"{index}.jpg", label, x, y, f"{angle:.2f}", f"{scale:.3f}"])
        write_image(folder / f"{index}.jpg", tray)
    write_new(folder / "frames.csv", table.getvalue().encode())


def _lay(tray: Image.Image, sprite: Image.Image, x: int, y: int, angle: float, scale: float) -> None:
    """Pastes a sprite in that frame, over its shadow."""
    half = max(sprite.size)
    canvas = Image.new("RGBA", (2 * half, 2 * half))
    resized = sprite.resize((2 * round(scale * sprite.width / 2), 2 * round(scale * sprite.height / 2)))
    canvas.paste(resized, (half - resized.width // 2, half - resized.height // 2))
    turned = canvas.rotate(angle, Image.Resampling.BICUBIC)
    shadow = turned.getchannel("A").filter(ImageFilter.GaussianBlur(3)).point(lambda value: value // 2)
    tray.paste("black", (x - half + 3, y - half + 4), shadow)
    tray.paste(turned, (x - half, y - half), turned)


def _cluttered_wood(rng: random.Random) -> Image.Image:
    """With coins and rods of the pieces' own colours, so that colour alone finds nothing."""
    noise = np.random.default_rng(rng.getrandbits(32))
    grain = sum(
        weight * np.asarray(Image.fromarray(noise.normal(size=cells).astype(np.float32)).resize(TRAY_SIZE))
        for cells, weight in (((4, 5), 0.08), ((60, 4), 0.07), ((240, 30), 0.05), (TRAY_SIZE[::-1], 0.02))
    )
    colour = np.array([150, 108, 72]) * rng.uniform(0.5, 1.2)
    tray = Image.fromarray((colour * (1 + np.asarray(grain)[..., None])).clip(0, 255).astype(np.uint8))
    for _ in range(7):
        width, height = rng.choice([(14, 14), (20, 20), (4, 40), (9, 24)])
        outline = [("rounded", 64 - width, 64 - height, 64 + width, 64 + height)]
        sprite = _metal(rng.choice([design[0] for design in _DESIGNS.values()]), outline, [])
        _lay(tray, sprite, rng.randrange(tray.width), rng.randrange(tray.height), rng.uniform(0, 180), 1)
    return tray


Shapes = Sequence[tuple[str, int, int, int, int]]  # each "rounded" or "square", and its left, top, right and bottom

_DESIGNS: dict[str, tuple[tuple[int, int, int], Shapes, Shapes]] = {  # the colour, the outline and the holes
    "bracket": (
        (70, 125, 200),
        [("square", 28, 18, 56, 110), ("square", 28, 84, 100, 110)],
        [("rounded", 36, 26, 48, 38), ("rounded", 36, 50, 48, 74), ("rounded", 80, 91, 92, 103)],
    ),
    "key": (
        (215, 170, 70),
        [
            ("rounded", 42, 8, 86, 52),
            ("square", 57, 46, 69, 120),
            ("square", 66, 86, 80, 95),
            ("square", 66, 103, 84, 114),
        ],
        [("rounded", 56, 16, 72, 32)],
    ),
    "spanner": (
        (185, 190, 198),
        [("rounded", 43, 6, 85, 48), ("square", 56, 40, 72, 100), ("rounded", 49, 92, 79, 122)],
        [("square", 55, 0, 73, 27), ("rounded", 57, 100, 71, 114)],
    ),
}


def _metal(colour: tuple[int, int, int], outline: Shapes, holes: Shapes) -> Image.Image:
    """A flat piece with bevelled edges, lit from the top left."""
    mask = Image.new("L", (_SUPERSAMPLING * _SIDE,) * 2)
    for shapes, fill in ((outline, 255), (holes, 0)):
        for kind, *box in shapes:
            radius = _SUPERSAMPLING * (min(box[2] - box[0], box[3] - box[1]) // 2 if kind == "rounded" else 2)
            ImageDraw.Draw(mask).rounded_rectangle([_SUPERSAMPLING * edge for edge in box], radius, fill)
    mask = mask.reduce(_SUPERSAMPLING)
    down, right = np.gradient(np.asarray(mask.filter(ImageFilter.GaussianBlur(2))) / 255)
    light = 1 + 1.8 * (down + right) + 0.1 * np.sin(np.add.outer(np.arange(_SIDE), np.arange(_SIDE)) / 14)
    sprite = Image.fromarray((light[..., None] * colour).clip(0, 255).astype(np.uint8))
    sprite.putalpha(mask)
    return sprite
