"""Finding a drawing in a scan or a photograph of it, and telling it from any other photograph."""

from typing import NamedTuple

import numpy as np
import scipy
import skimage

_MIN_CONTRAST = 0.06
_MIN_SHEET = 0.04  # the smallest sheet of paper, as a fraction of the image's area
_WINDOW = 0.35  # the top-hat's size relative to the image's shorter side: wider than strokes, narrower than shadows
_MAX_INK = 0.45  # the fraction of the paper that strokes may cover
_MAX_CLUTTER = 0.02  # the fraction of the paper that may be stained or textured
_MAX_MARKS = 40  # a mark is a connected component of the strokes
_SPECK = 0.03  # a mark smaller than this fraction of the largest is noise


class NoDrawingError(Exception):
    """Its message says why none was found."""


class Drawing(NamedTuple):
    ink: np.ndarray  # (height, width), from 0 where there is paper to 1
    is_dark: bool  # whether it was darker than its paper
    corner: tuple[int, int] = (0, 0)  # the (x, y) in the image at which `ink` starts


def find_drawing(grey: np.ndarray, find_sheet: bool = True) -> Drawing:
    """The drawing in float32 (height, width) in [0, 1]. With `find_sheet`, a desk around the paper is cropped off."""
    if min(grey.shape) >= 128:
        grey = scipy.ndimage.gaussian_filter(grey, 0.7)  # against sensor noise
    if find_sheet and (on_sheet := drawing_on_sheet(grey)):
        return on_sheet
    try:
        return _on_plain_paper(grey) or _on_uneven_paper(grey)
    except NoDrawingError:
        # The paper may run out of the frame, with a textured desk beside it.
        paper = _largest_region(grey > skimage.filters.threshold_otsu(grey)) if find_sheet else None
        is_sheet = paper is not None and paper.mean() > 0.5 and paper.sum() >= 0.98 * _hull(paper).volume
        if paper is not None and is_sheet and (on_sheet := _drawing_within(grey, paper)):
            return on_sheet
        raise


def drawing_on_sheet(grey: np.ndarray) -> Drawing | None:
    """What is drawn on a rectangular sheet that lies on a lighter or darker desk, if the image shows that."""
    is_light = grey > skimage.filters.threshold_otsu(grey)
    sheet = _largest_region(~is_light if _edge(is_light).mean() > 0.5 else is_light)
    return _drawing_within(grey, sheet) if sheet is not None and _is_rectangular(sheet) else None


def _largest_region(mask: np.ndarray) -> np.ndarray | None:
    """The largest connected component, with its holes filled. None if it is too small or too sparse to be a sheet."""
    regions, count = scipy.ndimage.label(mask)
    if not count:
        return None
    region = regions == 1 + np.bincount(regions.ravel())[1:].argmax()
    filled = scipy.ndimage.binary_fill_holes(region)
    return filled if filled.sum() >= max(_MIN_SHEET * mask.size, 64) and region.sum() >= 0.7 * filled.sum() else None


def _hull(mask: np.ndarray) -> "scipy.spatial.ConvexHull":
    return scipy.spatial.ConvexHull(np.argwhere(mask & ~scipy.ndimage.binary_erosion(mask)), qhull_options="QJ")


def _is_rectangular(mask: np.ndarray) -> bool:
    hull = _hull(mask)
    corners = hull.points[hull.vertices] @ np.array([1, 1j])
    # The smallest rectangle around a convex shape has a side along one of its edges.
    turned = corners * np.exp(-1j * np.angle(corners - np.roll(corners, 1)))[:, None]
    sides = np.stack([np.ptp(turned.real, axis=1), np.ptp(turned.imag, axis=1)], 1) + 1
    short, long = sorted(sides[sides.prod(1).argmin()])
    return bool(mask.sum() >= 0.88 * short * long and short >= 0.4 * long)


def _drawing_within(grey: np.ndarray, sheet: np.ndarray) -> Drawing | None:
    """The drawing inside the mask `sheet`. Pixels outside it take the nearest inside value, which hides the desk."""
    depth = scipy.ndimage.distance_transform_edt(np.pad(sheet, 1))[1:-1, 1:-1]
    inside = depth > 1 + 0.03 * np.sqrt(sheet.sum())
    if not inside.any():
        return None
    (box,) = scipy.ndimage.find_objects(inside.astype(int))
    nearest = scipy.ndimage.distance_transform_edt(~inside[box], return_distances=False, return_indices=True)
    try:
        drawing = _on_uneven_paper(grey[box][tuple(nearest)], inside[box])
    except NoDrawingError:
        return None
    drawing = drawing._replace(corner=(box[1].start, box[0].start))
    # A bold 0 or 8 is nearly a rectangle too, but its holes are much wider than strokes on a sheet.
    return drawing if scipy.ndimage.distance_transform_edt(drawing.ink > 0.5).max() - 0.5 < 0.23 * depth.max() else None


def _on_plain_paper(grey: np.ndarray) -> Drawing | None:
    """Subtract paper of one brightness, as in a scan, keeping filled shapes and grey levels. None if it is uneven."""
    level = np.median(_edge(grey))
    darkest, lightest = level - grey.min(), grey.max() - level
    is_dark, contrast = bool(darkest > lightest), max(darkest, lightest)
    is_paper = abs(grey - level) <= 0.1 * contrast
    if contrast < _MIN_CONTRAST or min(darkest, lightest) > 0.2 * contrast:
        return None
    if _edge(is_paper).mean() < 0.98 or is_paper.mean() < 0.4:
        return None
    ink = (level - grey if is_dark else grey - level) / contrast
    high, middle = np.quantile(_edge(ink), [0.9, 0.5])
    floor = high + 2 * (high - middle)
    ink = ((ink - floor) / max(1 - floor, 0.05)).clip(0, 1)
    # A soft shadow or a photographed object has wide areas of half-tones, which the edges of strokes do not.
    half_tones = scipy.ndimage.binary_erosion((ink > 0.1) & (ink < 0.6), iterations=max(2, min(grey.shape) // 40))
    return Drawing(ink, is_dark) if half_tones.sum() <= 0.05 * (ink > 0.1).sum() else None


def _on_uneven_paper(grey: np.ndarray, inside: np.ndarray | None = None) -> Drawing:
    """Evens out the lighting with a top-hat transform, and thresholds the rest by Otsu's method."""
    inside = np.ones(grey.shape, bool) if inside is None else inside
    candidates = [_top_hat(grey) * inside, _top_hat(1 - grey) * inside]
    masks = [_marks(ink) for ink in candidates]
    # Try dark ink and light ink. Under the wrong guess the marks are gaps between strokes, which have no contrast with
    # the paper around them.
    dark, light = _contrast(grey, masks[0], 0.2), _contrast(1 - grey, masks[1], 0.2)
    if max(dark, light) < _MIN_CONTRAST:  # a deep shadow beside the strokes fills the darkest fifth of their surround
        dark, light = _contrast(grey, masks[0], 0.5), _contrast(1 - grey, masks[1], 0.5)
    is_dark = dark >= light
    ink, mask = (candidates[0], masks[0]) if is_dark else (candidates[1], masks[1])
    if (contrast := _contrast(grey if is_dark else 1 - grey, mask, 0.5)) < _MIN_CONTRAST:
        raise NoDrawingError("nothing on it stands out as a stroke")

    if min(dark, light) > max(0.3 * contrast, _MIN_CONTRAST):
        raise NoDrawingError("it has both light and dark shapes, as a photograph does")

    near = scipy.ndimage.binary_dilation(mask, iterations=2)
    paper = inside & ~near
    if mask.sum() > _MAX_INK * inside.sum() or _edge(mask).mean() > 0.12 or not paper.any():
        raise NoDrawingError("too little of it is plain paper")
    floor, strength = np.median(ink[paper]), np.quantile(ink[mask], 0.75)
    ink = (ink - floor) / max(strength - floor, 1e-3)
    if (ink[paper] > 0.3).mean() > _MAX_CLUTTER or scipy.ndimage.label(mask, np.ones((3, 3)))[1] > _MAX_MARKS:
        raise NoDrawingError("its background has too much texture or noise")
    if _is_shaded(ink, mask) or _has_other_edges(grey, mask, paper, contrast):
        raise NoDrawingError("it has shaded shapes, as a photograph does")
    return Drawing((((ink - 0.2) / 0.8).clip(0, 1) * near).astype(np.float32), is_dark)


def _top_hat(grey: np.ndarray) -> np.ndarray:
    """How much darker each pixel is than the paper around it, as a fraction of the paper's brightness."""
    window = max(3, round(_WINDOW * min(grey.shape))) | 1
    # With the edge repeated, a narrow shadow or strip of desk along it is wider than the window, and so is no stroke.
    paper = scipy.ndimage.grey_closing(np.pad(grey, window, mode="edge"), size=window)[window:-window, window:-window]
    return (paper - grey) / np.maximum(paper, 0.2)


def _marks(ink: np.ndarray) -> np.ndarray:
    """The mask of the strokes, without specks, and without what reaches in from the edge unless that is all."""
    # Otsu's method would split the paper's own noise where there is very little ink.
    threshold = max(skimage.filters.threshold_otsu(ink), 0.35 * ink.max())
    regions, count = scipy.ndimage.label(ink > threshold, np.ones((3, 3)))
    areas = np.bincount(regions.ravel(), minlength=count + 1)
    areas[0] = 0
    inner = areas.copy()
    inner[_edge(regions)] = 0
    areas = inner if inner.max() > 0.2 * areas.max() else areas
    return (areas > _SPECK * areas.max())[regions]


def _contrast(grey: np.ndarray, mask: np.ndarray, quantile: float) -> float:
    """How much darker the marks are than that quantile of what lies around them."""
    if not mask.any() or mask.all():
        return -1.0
    (box,) = scipy.ndimage.find_objects(mask.astype(int))
    # Wide enough to reach the paper even from the hole of a bold 0.
    margin = 2 + max(*(each.stop - each.start for each in box), min(grey.shape) // 2) // 4
    around = tuple(slice(max(each.start - margin, 0), each.stop + margin) for each in box)
    return float(np.quantile(grey[around][~mask[around]], quantile) - np.median(grey[mask]))


def _is_shaded(ink: np.ndarray, mask: np.ndarray) -> bool:
    """Whether the marks are thick and unevenly dark inside. A blob is allowed less of that than a broad stroke."""
    depth = scipy.ndimage.distance_transform_edt(mask)
    core = depth >= max(3, 0.4 * depth.max())
    if core.sum() <= 0.15 * mask.sum():
        return False
    is_blob = depth.max() > 0.15 * np.ptp(np.argwhere(mask), axis=0).max()
    return bool(np.ptp(np.quantile(ink[core], [0.1, 0.9])) > (0.25 if is_blob else 0.45))


def _has_other_edges(grey: np.ndarray, mask: np.ndarray, paper: np.ndarray, contrast: float) -> bool:
    """Whether there are more edges away from the marks than a shadow and the paper's outline account for."""
    gradient = scipy.ndimage.morphological_gradient(scipy.ndimage.uniform_filter(grey, 3), size=3)
    edges = gradient > max(0.15 * contrast, 0.06)
    far = paper & ~scipy.ndimage.binary_dilation(mask, iterations=max(3, min(grey.shape) // 30))
    return bool((edges & far).sum() > min(12 * sum(grey.shape), 0.4 * far.sum()))


def _edge(image: np.ndarray) -> np.ndarray:
    return np.concatenate([image[[0, -1]].ravel(), image[:, [0, -1]].ravel()])
