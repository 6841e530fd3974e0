"""From any image to a model's input, in the same way in training and afterwards."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import images
from partwhole.data.dataset import Loose, Source, Split
from partwhole.data.ground import Drawings, border, common_ground, lifted, strengthened
from partwhole.data.rows import Rows, in_chunks, spool
from partwhole.errors import InputError

T = TypeVar("T")
Shape = tuple[int, int, int]  # channels, height, width
Resize = Literal["pad", "crop", "stretch"]

_LUMA = (0.299, 0.587, 0.114)
_FAINT = 0.05
_MOST_UNEVEN = 0.15  # the deviation along a border that can still be paper
_AT_ONCE = 32
_MOST_DECODERS = 4  # each may hold a whole photograph


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    resize: Resize = "stretch"  # what happens to an image whose proportions are not the model's
    white: int | None = None  # of the training images, where most of them have over 8 bits
    ground: images.Ground | None = None  # what nearly all of them have at their border
    drawings: Drawings | None = None  # how they sit in their frame, where they are drawings
    unscaled: bool = False  # whether all of them had the model's size already

    def read(self, source: Source, shape: Shape) -> Tensor:
        """One image as float32 in [0, 1]."""
        return self._sized(self._scaled(*self._decoded(source, shape))[None], shape)[0]

    def read_stranger(self, source: Source, shape: Shape) -> tuple[Tensor, str | None]:
        """`read` for an image that may not be made like the training ones, and what is odd about it, if anything."""
        raw, white = self._decoded(source, shape)
        pixels = self._scaled(raw, white)
        image = self._sized(pixels[None], shape)[0]
        if raw.dtype != torch.uint8 and 1 < white < (self.white or 0):
            return image, f"never passes {white:,}, so it is read as a dark image with white at {self.white:,}"
        if self.is_blank(image):
            return image, "is blank"
        ground = common_ground(image[None])
        is_inverted = ground and self.ground and ground != self.ground
        polarity = f"has a {ground} ground and the model learned on {self.ground} ones, so its polarity"
        if not self.drawings or not ground or border(image).std() > _MOST_UNEVEN:
            return image, f"{polarity} is inverted and the answer may be wrong" if is_inverted else None

        ink = _in_channels(pixels[None], 1)[0, 0] / (255 if pixels.dtype == torch.uint8 else 1)
        ink, changes = ink if ground == "dark" else 1 - ink, []
        if is_inverted or border(ink).median() > _FAINT:
            ink = lifted(ink)
            changes.append(f"{polarity} was inverted" if is_inverted else "had its ground cleared")
        if ink.shape != shape[1:] and ink.any() and (framed := self.drawings.framed(ink, shape[1:])) is not None:
            ink = framed
            changes.append("was centred and scaled like the training drawings")
        if not changes:
            return image, None
        ink = strengthened(self._sized(ink[None, None], shape)[0])
        return ink if self.ground == "dark" else 1 - ink, "; it ".join(changes)

    def is_blank(self, image: Tensor) -> bool:
        """Whether it has nothing on it, where every training image had a drawing."""
        return bool(self.drawings and image.max() - image.min() < _FAINT)

    def prepare(
        self, split: Split, shape: Shape, advance: Callable[[int], object] = int
    ) -> tuple[Split | None, list[InputError]]:
        """The readable images of `split`, if any, at `shape`, and an error for each of the others.

        Each is decoded once. `advance` is told how many more are done.
        """
        if not isinstance(split.images, Loose):
            return replace(split, images=self._prepared_array(split.images, shape)), []
        kept: list[int] = []
        errors: list[InputError] = []

        def readable(loose: Loose) -> Iterator[Tensor]:
            yield torch.empty(0, *shape)
            for index, image in enumerate(tried(lambda index: self.read(loose[index], shape), len(loose))):
                advance(1)
                if isinstance(image, InputError):
                    errors.append(image)
                else:
                    kept.append(index)
                    yield image[None]

        stored = spool(self._stored(torch.cat(few)) for few in batched(readable(split.images), _AT_ONCE))
        rest = split.take(torch.tensor(kept, dtype=torch.long))
        return replace(rest, images=stored) if kept else None, errors

    def _prepared_array(self, array: Tensor | Rows, shape: Shape) -> Tensor | Rows:
        if array.dtype == torch.uint8 and tuple(array.shape[1:]) == shape:
            return array
        white = images.white_of(in_chunks(array), "The array of images")
        require_channels(array.shape[1], shape[0], "The array of images")
        return spool(
            self._stored(self._sized(self._scaled(few, white), shape))
            for chunk in in_chunks(array)
            for few in chunk.split(_AT_ONCE)
        )

    def _decoded(self, source: Source, shape: Shape) -> tuple[Tensor, int]:
        pixels = images.decode(source, side=max(shape[1:]), ground=self.ground, bands=shape[0] in (2, 4))
        require_channels(len(pixels), shape[0], images.name_of(source))
        return pixels, images.white_of([pixels], images.name_of(source))

    def _scaled(self, pixels: Tensor, white: int) -> Tensor:
        """A dark frame from a 16-bit camera looks like a 12-bit one, so the training images' white comes first."""
        if pixels.dtype == torch.uint8:
            return pixels
        return (pixels / (max(white, self.white or 1) if white > 1 else 1)).clamp(0, 1)

    def _sized(self, pixels: Tensor, shape: Shape) -> Tensor:
        """Maps (count, channels, height, width), uint8 or in [0, 1], to float32 (count, *shape)."""
        channels, *size = shape
        zooms = [wanted / length for wanted, length in zip(size, pixels.shape[2:], strict=True)]
        if self.resize == "crop":
            pixels = _centred(pixels, [max(1, round(wanted / max(zooms))) for wanted in size])
        inner = [max(1, round(length * min(zooms))) for length in pixels.shape[2:]] if self.resize == "pad" else size
        if all(wanted - length <= 1 for wanted, length in zip(size, inner, strict=True)):
            inner = size  # the model's shape is itself rounded
        if list(pixels.shape[2:]) != inner:
            pixels = functional.interpolate(pixels, inner, mode="bilinear", antialias=True)
        pixels = _in_channels(pixels, channels) / (255 if pixels.dtype == torch.uint8 else 1)
        if inner == size:
            return pixels
        fill = border(pixels).median(2).values[..., None, None]
        return _centred(pixels - fill, size) + fill

    def _stored(self, image: Tensor) -> Tensor:
        return image.half() if self.white else (255 * image).round().to(torch.uint8)


def tried(read: Callable[[int], T], count: int) -> Iterable[T | InputError]:
    """`read(0)` to `read(count - 1)` in order, on several threads, with the error in place of each that fails."""

    def attempt(index: int) -> T | InputError:
        try:
            return read(index)
        except InputError as error:
            return InputError(str(error))  # without the traceback, which holds the pixels

    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_DECODERS)) as pool:
        for batch in batched(range(count), _AT_ONCE):
            yield from pool.map(attempt, batch)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """As `itertools.batched` from Python 3.12."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def require_channels(found: int, wanted: int, owner: str) -> None:
    if found != wanted and not {found, wanted} == {1, 3}:
        raise InputError(f"{owner} has {found} channels and the model takes {wanted}; make the two agree.")


def _in_channels(pixels: Tensor, channels: int) -> Tensor:
    """As float32. Grey that was saved as colour comes back exactly."""
    if (pixels.shape[1], channels) != (3, 1):
        return pixels.float().expand(-1, channels, -1, -1)
    red, green, blue = pixels.float().split(1, 1)
    return green + _LUMA[0] * (red - green) + _LUMA[2] * (blue - green)


def _centred(pixels: Tensor, size: list[int]) -> Tensor:
    """Cropped, or padded with zeros, to `size`."""
    rows, columns = (wanted - length for wanted, length in zip(size, pixels.shape[2:], strict=True))
    return functional.pad(pixels, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
