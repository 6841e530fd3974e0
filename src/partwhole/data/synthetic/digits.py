"""Harder digits, made from MNIST: overlapping ones, and affine ones."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import SPLITS, DataSet, Split, SplitName, unlabelled
from partwhole.data.readers.downloads import PUBLISHED, open_published
from partwhole.data.rows import DiskArray, GeneratedImages, spool
from partwhole.data.synthetic.figures import uniform
from partwhole.data.synthetic.scenes import layered
from partwhole.data.transforms.motions import apply_motion
from partwhole.geometry import clockwise_rotation

PAIR_SIDE, AFFINE_SIDE = 36, 40
_CHUNK = 2000
_DEGREES, _SHEAR, _SCALES = 20, 0.2, (0.8, 1.2)
_SEED = 20_171_026
_TRANSFER_NOTE = "Augmentation imitates the test split of affine-mnist; to measure transfer, train with --no-augment."


def mnist(split: SplitName) -> Split:
    return open_published("mnist", (split,)).splits[split]


def overlapping(digits: Split, count: int, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """MultiMNIST (Sabour et al. 2017) before it is added up: chunks of uint8 (count, 2, 36, 36), and their classes.

    The two digits are of different classes, and each is shifted by up to four pixels along each axis.
    """
    for chosen, corners in random_pairs(digits, count, seed):
        pixels = _pixels(digits, chosen.flatten())
        yield _placed(pixels, corners, PAIR_SIDE).view(-1, 2, PAIR_SIDE, PAIR_SIDE), digits.labels[chosen]


def random_pairs(digits: Split, count: int, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """The random choices of `overlapping`, in chunks: the digits' indices (count, 2) and corners (2 × count, 2)."""
    generator, height = torch.Generator().manual_seed(seed), digits.batch(slice(1))[0].shape[2]
    for first in range(0, count, _CHUNK):
        chosen = torch.randint(len(digits), (min(_CHUNK, count - first), 2), generator=generator)
        while (alike := digits.labels[chosen[:, 0]] == digits.labels[chosen[:, 1]]).any():
            chosen[alike, 1] = torch.randint(len(digits), (int(alike.sum()),), generator=generator)
        yield chosen, torch.randint(PAIR_SIDE - height + 1, (chosen.numel(), 2), generator=generator)


def added(layers: Tensor) -> Tensor:
    return layers.sum(1, keepdim=True, dtype=torch.int16).clamp(max=255).byte()


def multi_mnist(digits: Split, count: int, seed: int) -> Split:
    masks = []

    def images() -> Iterator[Tensor]:
        for layers, classes in overlapping(digits, count, seed):
            masks.append(_label_masks(classes))
            yield added(layers)

    return Split(spool(images()), torch.cat(masks))


def endless_multi_mnist(digits: Split, count: int, seed: int) -> Split:
    """`multi_mnist`, but training draws new pairs at every step, since the paper's 60 million are too many to store."""

    def draw(count: int) -> tuple[Tensor, Tensor]:
        chunks = overlapping(digits, count, int(torch.randint(2**62, ())))
        layers, classes = map(torch.cat, zip(*chunks, strict=True))
        return added(layers), _label_masks(classes)

    split = multi_mnist(digits, count, seed)
    assert isinstance(split.images, DiskArray)
    return replace(split, images=GeneratedImages(**vars(split.images), labels=split.labels, draw=draw))


def digit_pairs(digits: Split, count: int, seed: int) -> Split:
    """Without labels, and with a mask of wholes in which the first digit is in front."""
    chunks = (layered(layers[:, :, None] / 255) for layers, _ in overlapping(digits, count, seed))
    images, _, wholes = torch.cat(list(chunks), 1)
    return unlabelled(images[:, None], masks={"wholes": wholes})


def affine_mnist(digits: Split, seed: int, *, distorted: bool, copies: int = 1) -> Split:
    """Each digit anywhere on 40×40 that keeps its ink in the frame. If `distorted`, turned, sheared and scaled too."""
    generator, order = torch.Generator().manual_seed(seed), torch.arange(len(digits)).repeat(copies)

    def chunk(indices: Tensor) -> Tensor:
        pixels = centred(_pixels(digits, indices))
        if distorted:
            pixels = (255 * apply_motion(pixels / 255, _distortions(len(pixels), generator))).round().byte()
        ink = torch.stack([pixels[:, 0].amax(2), pixels[:, 0].amax(1)], 1).bool().byte()
        before, after = ink.argmax(2), ink.flip(2).argmax(2)  # the blank rows and columns on either side
        moves = (torch.rand(before.shape, generator=generator) * (before + after + 1)).long() - before
        return _placed(pixels, moves, AFFINE_SIDE)

    return Split(spool(map(chunk, order.split(_CHUNK))), digits.labels[order])


def centred(images: Tensor) -> Tensor:
    margin = (AFFINE_SIDE - images.shape[2]) / 2
    return functional.pad(images, [math.floor(margin), math.ceil(margin)] * 2)


def open_digits(name: str, splits: tuple[SplitName, ...]) -> DataSet:
    """The named sets. No digit is in two splits, and only the test split of `affine-mnist` is distorted."""
    found = {}
    for split in splits:
        digits, seed = source_digits(split), _SEED + len(split)
        if name == "multi-mnist":
            make = endless_multi_mnist if split == "train" else multi_mnist
            found[split] = make(digits, {"train": 200_000, "validation": 3000, "test": 10_000}[split], seed)
        else:
            found[split] = affine_mnist(digits, seed, distorted=split == "test", copies=2 if split == "train" else 1)
    train, validation, test = (found.get(split) for split in SPLITS)
    notes = (_TRANSFER_NOTE,) if name == "affine-mnist" and train else ()
    return DataSet(
        name, PUBLISHED["mnist"].classes, train=train, validation=validation, test=test, layout="generated", notes=notes
    )


def source_digits(split: SplitName) -> Split:
    """MNIST, with the last twentieth of its training images for validation."""
    digits = mnist("test" if split == "test" else "train")
    if split == "test":
        return digits
    return digits.take(torch.arange(len(digits)).tensor_split([len(digits) * 19 // 20])[split == "validation"])


def _label_masks(classes: Tensor) -> Tensor:
    """From each pair's two classes (count, 2) to bool (count, 10)."""
    return functional.one_hot(classes, 10).any(1)


def _pixels(digits: Split, indices: Tensor) -> Tensor:
    return (255 * digits.batch(indices)[0]).round().byte()


def _placed(pixels: Tensor, corners: Tensor, side: int) -> Tensor:
    """Each of (count, 1, height, width) on a black square, with its first pixel at a row and column of `corners`."""
    room = max(side, *pixels.shape[2:])
    windows = functional.pad(pixels[:, 0], [room] * 4).unfold(1, side, 1).unfold(2, side, 1)
    return windows[torch.arange(len(pixels)), room - corners[:, 0], room - corners[:, 1], None]


def _distortions(count: int, generator: torch.Generator) -> Tensor:
    motions, shears = torch.eye(3).repeat(count, 1, 1), torch.eye(2).repeat(count, 1, 1)
    shears[:, 0, 1] = uniform(-_SHEAR, _SHEAR, (count,), generator)
    turns = clockwise_rotation(uniform(-_DEGREES, _DEGREES, (count,), generator))
    motions[:, :2, :2] = uniform(*_SCALES, (count, 2, 1), generator) * (shears @ turns)
    return motions
