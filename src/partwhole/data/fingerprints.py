"""Recognising an image that was seen before."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from partwhole.data.dataset import LazyImages, Split
from partwhole.data.rows import in_chunks

_PROJECTIONS = 16
_TOLERANCE = 1.5 / 255  # root mean square over the pixels. Resizing rounds differently in each dtype


@dataclass(frozen=True)
class SeenImages:
    """The images that a model has seen, in its own run or in those that it was fine-tuned from.

    A hash finds an identical image. A sketch also finds one that differs by rounding. Runs of the first release have
    only hashes.
    """

    train: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))  # hashes
    train_sketches: Tensor = field(default_factory=lambda: torch.empty(0, _PROJECTIONS).half())
    validation_sketches: Tensor = field(default_factory=lambda: torch.empty(0, _PROJECTIONS).half())

    def was_trained_on(self, split: Split) -> Tensor:
        """bool (count,), for a split that was prepared as the model's own images were."""
        found = is_near(sketches(split), self.train_sketches)
        for dtype in (torch.uint8, torch.float16):  # the two in which prepared images are kept
            found |= torch.isin(fingerprints(split, dtype), self.train)
        return found


def fingerprints(split: Split, dtype: torch.dtype | None = None) -> Tensor:
    """An int64 hash of each image's pixels in a prepared split, so that a file's name and format do not matter."""
    digests = bytearray()
    for chunk in _chunks(split, dtype):
        for image in chunk.contiguous().numpy():
            digests += hashlib.blake2b(image, digest_size=8).digest()
    return torch.frombuffer(digests, dtype=torch.int64)


def sketches(split: Split) -> Tensor:
    """float16 (count, 16): a CountSketch (Charikar et al. 2002) of each image of a prepared split.

    The distance between two estimates the root mean square difference of their pixels.
    """
    found, signs = [], None
    for chunk in _chunks(split, torch.float32):
        pixels = chunk.flatten(1)
        if signs is None:  # from a hash, since a random generator's stream may change between releases
            bits = np.frombuffer(hashlib.shake_128(b"partwhole").digest(pixels.shape[1]), np.uint8) & 1
            signs = (2 * torch.from_numpy(bits).float() - 1) / pixels.shape[1] ** 0.5
        # Pixels go to the buckets round-robin, so that a small patch reaches most of them.
        padded = torch.nn.functional.pad(pixels * signs, (0, -pixels.shape[1] % _PROJECTIONS))
        found.append(padded.unflatten(1, (-1, _PROJECTIONS)).sum(1))
    return torch.cat(found).half()


def is_near(queries: Tensor, known: Tensor) -> Tensor:
    """bool (count,): whether each of the sketches `queries` is one of `known`, up to rounding."""
    from scipy.spatial import KDTree  # slow to import, and only fine-tuning needs it

    # Without duplicates, which a k-d tree cannot split.
    tree = KDTree(np.unique(known.float().numpy(), axis=0))
    return torch.from_numpy(np.isfinite(tree.query(queries.numpy(), distance_upper_bound=_TOLERANCE)[0]))


def _chunks(split: Split, dtype: torch.dtype | None) -> Iterator[Tensor]:
    assert not isinstance(split.images, LazyImages)
    for chunk in in_chunks(split.images):
        if dtype is None or dtype == chunk.dtype:
            yield chunk
        else:
            pixels = chunk / 255 if chunk.dtype == torch.uint8 else chunk.float()
            yield (255 * pixels).round().to(dtype) if dtype == torch.uint8 else pixels.to(dtype)
