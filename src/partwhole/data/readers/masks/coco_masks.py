"""From a COCO file's polygons and run lengths to a mask for each photograph."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from partwhole.data.readers.images import MAX_PIXELS
from partwhole.data.readers.masks.coco_file import Annotation, CocoFile, CocoImage, image_entries, load_coco
from partwhole.data.readers.masks.fitting import Mask, Size, Warn
from partwhole.data.readers.masks.names import LEVELS
from partwhole.data.readers.masks.pairing import pair
from partwhole.data.readers.own_outputs import is_drawn
from partwhole.errors import InputError, needs_extra

Polygons = list[np.ndarray]  # each (corners, 2), as x and y
RunLengths = dict[str, Any]


def read_coco_masks(source: Path, photos: Sequence[str], warn: Warn) -> dict[str | None, dict[str, Mask]]:
    """For each level, the masks of the photographs that the file lists."""
    coco = load_coco(source)
    paired = pair(source, image_entries(coco, source), photos)
    if not (images := {photo: coco.images[index] for photo, index in paired.items()}):
        return {}
    listed, wanted = {image.id for image in coco.images}, {image.id: image for image in images.values()}
    if strays := [each.image_id for each in coco.annotations if each.image_id not in listed]:
        warn(
            f"Annotations in {source} are left out, since it lists no image with their image_id: {len(strays):,}, "
            f"such as one for {strays[0]}."
        )
    if len(strays) == len(coco.annotations) and not is_drawn(source):
        raise InputError(f"{source} has no annotations of its images; give a COCO file of instances.")

    levels = _levels_by_category(coco, source)
    instances: dict[tuple[str | None, str], list[Annotation]] = defaultdict(list)
    for annotation in coco.annotations:
        if annotation.image_id in wanted and not annotation.iscrowd:
            if not annotation.segmentation:
                raise InputError(
                    f"An annotation of {wanted[annotation.image_id].file_name} in {source} has no segmentation, and a "
                    "box is not a mask; export polygons or run lengths, as for instance segmentation."
                )
            level = levels.get(annotation.category_id) if levels else "wholes"
            instances[level, annotation.image_id].append(annotation)
    return {
        level: {
            photo: Mask(source, partial(_decode, source, image, instances[level, image.id]))
            for photo, image in images.items()
        }
        for level in LEVELS
        if level in (levels.values() or ["wholes"])
    }


def _levels_by_category(coco: CocoFile, source: Path) -> dict[str | None, str]:
    """Empty unless the categories are levels. Roboflow adds one that nothing uses."""
    levels: dict[str | None, str] = {each.id: each.name for each in coco.categories or () if each.name in LEVELS}
    are_all = set(levels.values()) == set(LEVELS) and all(each.category_id in levels for each in coco.annotations)
    return levels if are_all or is_drawn(source) else {}


def _decode(source: Path, image: CocoImage, instances: Sequence[Annotation], photo_size: Size) -> np.ndarray:
    try:
        shapes = [_shape(each.segmentation) for each in instances]
        size = _canvas_size(image, shapes, photo_size)
        areas = [each.area or 0.0 for each in instances]
        if not all(0 < area < math.inf for area in areas):
            areas = [int(np.count_nonzero(_draw([shape], size, source))) for shape in shapes]
        return _draw([shapes[index] for index in np.argsort(np.negative(areas), kind="stable")], size, source)
    except InputError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"A segmentation of {image.file_name} in {source} cannot be read ({error}); give polygons as "
            "[[x1, y1, x2, y2, ...]] in pixels, or run lengths as counts and size."
        ) from error


def _shape(segmentation: Any) -> Polygons | RunLengths:
    if isinstance(segmentation, dict):
        if not {"counts", "size"} <= segmentation.keys():
            raise ValueError("it lacks counts or size")
        return segmentation
    if not isinstance(segmentation, list):
        raise ValueError("it is neither a list nor an object")
    rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
    numbers = [np.array(ring, dtype=float) for ring in rings]
    if any(each.size % 2 or not np.isfinite(each).all() for each in numbers):
        raise ValueError("a polygon lacks a coordinate")
    # COCO itself has a few polygons of two corners, which are drawn as lines.
    if not (polygons := [each.reshape(-1, 2) for each in numbers if each.size >= 4]):
        raise ValueError("its polygons have too few corners")
    return polygons


def _canvas_size(image: CocoImage, shapes: Sequence[Polygons | RunLengths], photo_size: Size) -> Size:
    """The size of the image that the shapes were drawn on."""
    height, width = (image.height, image.width) if image.height and image.width else photo_size
    if run_lengths := next((shape for shape in shapes if isinstance(shape, dict)), None):
        height, width = map(int, run_lengths["size"])
    elif corners := [polygon for shape in shapes if isinstance(shape, list) for polygon in shape]:
        right, bottom = np.concatenate(corners).max(0)
        if max(right, bottom) <= 1:
            raise ValueError("no coordinate is over 1")
        # Some tools draw on the upright photograph, but record the size that it is stored at.
        if (width, height) == photo_size and (right > width + 1 or bottom > height + 1):
            height, width = photo_size
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"its image is {width}×{height}")
    return height, width


def _draw(shapes: Sequence[Polygons | RunLengths], size: Size, source: Path) -> np.ndarray:
    """Each shape has the next id, and lies over those before it."""
    canvas = Image.new("I", size[::-1])
    pen = ImageDraw.Draw(canvas)
    for number, shape in enumerate(shapes, 1):
        if isinstance(shape, dict):
            canvas.paste(number, mask=Image.fromarray(_from_run_lengths(shape, size, source)))
        else:
            for polygon in shape:
                pen.polygon(polygon.ravel().tolist(), fill=number)
    return np.asarray(canvas)


def _from_run_lengths(runs: RunLengths, size: Size, source: Path) -> np.ndarray:
    """bool (height, width). Runs go down the columns, and the first is of background."""
    if tuple(map(int, runs["size"])) != size:
        raise ValueError("the image's run lengths differ in size")
    if isinstance(runs["counts"], str):
        with needs_extra("coco", f"Reading the compressed run lengths in {source}"):
            from pycocotools import mask

        compressed = {"size": list(size), "counts": runs["counts"]}
        pixels = mask.decode(compressed)
        if np.count_nonzero(pixels) != mask.area(compressed):
            raise ValueError("its run lengths do not fill the image")
        return pixels > 0
    counts = np.array(runs["counts"], dtype=np.int64)
    if counts.sum() != math.prod(size):
        raise ValueError("its run lengths do not fill the image")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size, order="F")
