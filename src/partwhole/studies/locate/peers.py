"""Two classical ways to find a known object, from OpenCV: template matching, and SIFT with RANSAC."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn import functional

from partwhole.data.transforms.matting import matte
from partwhole.errors import needs_extra
from partwhole.geometry import Frame
from partwhole.studies.locate.scoring import Find, Finder, without_overlaps

Photos = dict[str, Tensor]  # each class's upright photos (count, channels, height, width), at scale 1

_TEMPLATE_SIDE = 48  # larger objects are matched at this size
_ANGLES = range(-180, 180, 10)
_TEMPLATES = 4  # for a class with more photos: the means of that many clusters
_MIN_CORRELATION = 0.3
_MAX_PEAKS = 60
_SIFT_PHOTOS = 8  # of each class
_SIFT_MIN_SIDE = 112  # smaller objects are enlarged, since they would have almost no keypoints


def template_finder(photos: Photos, scales: Sequence[float]) -> Finder:
    """Normalised cross-correlation in grey, every 10°, within a mask of the object."""
    cv2 = _opencv()
    side = max(max(group.shape[2:]) for group in photos.values())
    zoom = min(_TEMPLATE_SIDE / side, 1)
    templates = []
    for label, group in photos.items():
        for template, mask in _templates(group, zoom):
            for angle, scale in itertools.product(_ANGLES, scales):
                size, centre = round(scale * len(template)), (len(template) - 1) / 2
                matrix = cv2.getRotationMatrix2D((centre, centre), angle, scale)
                matrix[:, 2] += (size - 1) / 2 - centre
                turned = (cv2.warpAffine(each, matrix, (size, size)) for each in (template, mask))
                templates.append((label, angle, scale, next(turned), (next(turned) > 0.5).astype(np.float32)))

    def find(image: Tensor) -> list[Find]:
        grey = _resized(image.mean(0)[None], zoom)[0].numpy()
        margin = math.ceil(side * zoom * max(scales) / 2)
        padded = np.pad(grey, margin, "edge")
        best, owners = np.full(grey.shape, -1, np.float32), np.zeros(grey.shape, int)
        for index, (*_, template, mask) in enumerate(templates):
            scores, start = (
                cv2.matchTemplate(padded, template, cv2.TM_CCOEFF_NORMED, mask=mask),
                margin - len(mask) // 2,
            )
            scores = scores[start : start + len(grey), start : start + grey.shape[1]]
            is_better = (scores > best) & (scores <= 1.001)  # a flat window divides by zero
            best[is_better], owners[is_better] = scores[is_better], index
        rows, columns = np.nonzero((best >= cv2.dilate(best, np.ones((3, 3)))) & (best > _MIN_CORRELATION))
        finds = []
        for peak in np.argsort(-best[rows, columns])[:_MAX_PEAKS]:
            label, angle, scale, _, mask = templates[owners[rows[peak], columns[peak]]]
            x, y = ((place[peak] + len(mask) % 2 / 2) / zoom for place in (columns, rows))
            finds.append(Find(label, Frame(x, y, angle, scale), float(best[rows[peak], columns[peak]])))
        return without_overlaps(finds, 0.5 * side)

    return find


def sift_finder(photos: Photos) -> Finder:
    """Each scene keypoint is matched to a photo's, so an object may occur often. A find's score is its inliers."""
    cv2 = _opencv()
    side = max(max(group.shape[2:]) for group in photos.values())
    zoom, sift, matcher = max(_SIFT_MIN_SIDE / side, 1), cv2.SIFT_create(contrastThreshold=0.02), cv2.BFMatcher()

    def describe(image: Tensor) -> tuple[NDArray[np.float32], Any]:
        grey = (255 * _resized(image.mean(0)[None], zoom)[0]).round().byte().numpy()
        keypoints, descriptors = sift.detectAndCompute(grey, None)
        return np.array([each.pt for each in keypoints], np.float32).reshape(-1, 2) + 0.5, descriptors

    known = [
        (label, np.array(photo.shape[:0:-1]) * zoom / 2, *describe(photo))
        for label, group in photos.items()
        for photo in group[:: math.ceil(len(group) / _SIFT_PHOTOS)]
    ]

    def find(image: Tensor) -> list[Find]:
        (places, descriptors), finds = describe(image), []
        for label, centre, own_places, own_descriptors in known:
            if len(own_places) < 3 or not len(places):
                continue
            pairs = matcher.knnMatch(descriptors, own_descriptors, k=2)
            matches = [best for best, second in pairs if best.distance < 0.8 * second.distance]  # Lowe's ratio test
            sources = (own_places[[each.trainIdx for each in matches]] - centre).astype(np.float32)
            targets = places[[each.queryIdx for each in matches]]
            for _ in range(12):
                if len(sources) < 3:
                    break
                matrix, inliers = cv2.estimateAffinePartial2D(
                    sources, targets, ransacReprojThreshold=0.04 * side * zoom
                )
                if matrix is None or (is_inlier := inliers[:, 0] > 0).sum() < 3:
                    break
                if 0.6 < math.hypot(*matrix[0, :2]) < 1.6:
                    frame = Frame.from_matrix(matrix / [1, 1, zoom])
                    finds.append(Find(label, frame, float(is_inlier.sum())))
                sources, targets = sources[~is_inlier], targets[~is_inlier]
        return without_overlaps(finds, 0.5 * side)

    return find


def _templates(photos: Tensor, zoom: float) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
    """Square grey templates. Each mask is the disc within the square, less any plain background far from the object."""
    grey = _resized(photos.mean(1), zoom)
    if len(grey) > _TEMPLATES:
        clusters = KMeans(_TEMPLATES, n_init=1, random_state=0).fit(grey.flatten(1).numpy())
        grey = torch.from_numpy(clusters.cluster_centers_).float().view(-1, *grey.shape[1:])
    side, (height, width) = max(grey.shape[1:]), grey.shape[1:]
    top, left = (side - height) // 2, (side - width) // 2
    squares = functional.pad(grey[:, None], (left, side - width - left, top, side - height - top), "replicate")
    mattes = matte(squares, torch.tensor([width / side, height / side]).expand(len(grey), 2))
    offsets = torch.arange(side) + 0.5 - side / 2
    masks = (
        functional.max_pool2d(mattes.foreground, 5, 1, 2) * mattes.photo * (offsets.hypot(offsets[:, None]) < side / 2)
    )
    return list(zip(squares[:, 0].numpy(), masks[:, 0].numpy(), strict=True))


def _resized(greys: Tensor, zoom: float) -> Tensor:
    size = [round(zoom * length) for length in greys.shape[1:]]
    return functional.interpolate(greys[None], size, mode="bilinear", antialias=True)[0]


def _opencv() -> Any:
    with needs_extra("studies", "This study"):
        import cv2
    return cv2
