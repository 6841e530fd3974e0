"""Make two kinds for `partwhole study locate --data OUT`:

    python scripts/make_locate_scenes.py SCREWS FACES PHOTOGRAPHS OUT

SCREWS is MVTec AD's screw folder, FACES the ORL folder of 40 people, and PHOTOGRAPHS any folder of backgrounds.
Scenes show other screws and other people than training does, and validation and test share neither those nor a
background.
"""

import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy import ndimage
from skimage.filters import threshold_otsu

from partwhole.data.synthetic.pieces import TRAY_SIZE, write_trays

SIDE = 150


def upright_screw(path: Path) -> Image.Image:
    """The photo turned until the screw's head is up, with the screw as its alpha band."""
    photo = Image.open(path).convert("L")
    regions = ndimage.label(ndimage.binary_closing(np.array(photo) < threshold_otsu(np.array(photo)), iterations=3))[0]
    mask = ndimage.binary_fill_holes(regions == 1 + np.bincount(regions.ravel())[1:].argmax())
    points = np.argwhere(mask)[:, ::-1] + 0.5
    mean = points.mean(0)
    axis = np.linalg.eigh(np.cov(points.T))[1][:, 1]
    along = (points - mean) @ axis
    middle = (along.max() + along.min()) / 2
    # The head is heavier than the tip, so the centre of mass lies on its side of the middle.
    centre, (x, y) = mean + middle * axis, axis * -np.sign(middle)
    turn = {"angle": math.degrees(math.atan2(x, -y)), "center": tuple(centre)}
    turn |= {"translate": tuple(np.array(photo.size) / 2 - centre), "resample": Image.Resampling.BICUBIC}
    sprite = photo.rotate(**turn, fillcolor=int(np.median(photo))).resize((SIDE, SIDE)).convert("RGB")
    sprite.putalpha(Image.fromarray(255 * mask.astype(np.uint8)).rotate(**turn).resize((SIDE, SIDE)))
    return sprite


def oval_face(path: Path) -> Image.Image:
    sprite = Image.open(path).convert("RGB")
    mask = Image.new("L", sprite.size)
    ImageDraw.Draw(mask).ellipse((2, 2, sprite.width - 3, sprite.height - 3), 255)
    sprite.putalpha(mask.filter(ImageFilter.GaussianBlur(1.5)))
    return sprite


def save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.convert("L").save(path)


screws, faces, photographs, out = map(Path, sys.argv[1:])
good, unseen = (sorted(screws.glob(f"{split}/good/*")) for split in ("train", "test"))
people = [sorted(folder.iterdir()) for folder in sorted(faces.iterdir()) if folder.is_dir()]
backgrounds = sorted(photographs.iterdir())
save(upright_screw(good[0]), out / "screw/train/screw/0.png")
for path in (path for person in people[:24] for path in person):
    save(Image.open(path), out / f"face/train/face/{path.parent.name}-{path.stem}.png")
for path in (path for person in people[32:] for path in person):
    save(Image.open(path), out / f"face/portraits/{path.parent.name}/{path.stem}.png")
for number, (split, pieces, group) in enumerate(
    [("validation", good[1:], people[24:32]), ("test", unseen, people[32:])]
):

    def background(rng, choices=backgrounds[number::2]):
        return ImageOps.fit(Image.open(rng.choice(choices)).convert("L").convert("RGB"), TRAY_SIZE)

    write_trays(out / "screw" / split, {"screw": list(map(upright_screw, pieces))}, background, 100)
    write_trays(
        out / "face" / split, {"face": [oval_face(path) for person in group for path in person]}, background, 100
    )
