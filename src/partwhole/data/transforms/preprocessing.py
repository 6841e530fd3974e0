"""From any image to a model's input, in the same way in training and afterwards."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import Loose, Source, Split
from partwhole.data.readers import images
from partwhole.data.readers.pixel_range import PixelRange, extremes, range_for, range_of
from partwhole.data.rows import Rows, in_chunks, spool
from partwhole.data.transforms.background import Drawings, border, strengthened
from partwhole.data.transforms.polarity import FAINT, cleaned, inverted_note, is_unusual
from partwhole.errors import InputError

T = TypeVar("T")
Shape = tuple[int, int, int]  # channels, height, width
Resize = Literal["pad", "crop", "stretch"]
Warn = Callable[[str], object]  # is told what is odd about an image, in words that follow its name

_LUMA = (0.299, 0.587, 0.114)
_DRAWING_SIDE = 256  # a drawing may be a small part of its photograph, which is therefore decoded larger
_CHUNK_VALUES = 2**18
_ARRAY = "The array of images"
_AT_ONCE = 32
_MOST_DECODERS = 4  # each may hold a whole photograph


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    resize: Resize = "stretch"  # what happens to an image whose proportions are not the model's
    white: int | None = None  # of the training images, where most of them have over 8 bits
    black: int = 0  # below 0 where their values are signed
    fractional: bool = False  # whether their values have fractions, though white is over 1
    ground: images.Ground | None = None  # what nearly all of them have at their border
    drawings: Drawings | None = None  # how they sit in their frame, where they are drawings
    unscaled: bool = False  # whether all of them had the model's size already

    @property
    def range(self) -> PixelRange | None:
        return PixelRange(self.black, self.white, self.fractional) if self.white else None

    def read(self, source: Source, shape: Shape) -> Tensor:
        """One image as float32 in [0, 1], scaled and resized but not checked."""
        return self._sized(self._decoded(source, shape, max(shape[1:]), str)[None], shape)[0]

    def read_stranger(self, source: Source, shape: Shape, may_move: bool = True) -> tuple[Tensor, str | None]:
        """`read` for an image that may not be made like the training ones, and what is odd about it, if anything.

        A drawing is cleaned up to match the training drawings, and with `may_move` centred and scaled like them.
        """
        notes: list[str] = []
        pixels = self._decoded(source, shape, max(shape[1:]), notes.append)
        image = self._sized(pixels[None], shape)[0]
        if isinstance(source, np.ndarray | Tensor) and _is_flattened(pixels, shape):
            return image, (
                "is an array of {}×{}, which is read as one image but may be flattened images; "
                "reshape it to (-1, {}, {}, {})".format(*pixels.shape[1:], *shape)
            )
        if self.drawings and images.is_shrunk_when_decoded(source):
            pixels = self._decoded(source, shape, max(*shape[1:], _DRAWING_SIDE), str)
        return self._matched(image, pixels, may_move, notes.append), "; it ".join(notes) or None

    def is_blank(self, image: Tensor) -> bool:
        """Whether it has nothing on it, where every training image had a drawing."""
        return bool(self.drawings and image.max() - image.min() < FAINT)

    def resized(self, image: Tensor, shape: Shape) -> Tensor:
        """An image that is in [0, 1] already, at another shape."""
        require_channels(len(image), shape[0], images.UNNAMED)
        return self._sized(image[None], shape)[0]

    def prepare(
        self,
        split: Split,
        shape: Shape,
        advance: Callable[[int], object] = int,
        warn: Callable[[int, str], object] | None = None,
    ) -> tuple[Split | None, list[InputError]]:
        """The readable images of `split`, if any, at `shape`, and an error for each of the others.

        Each is decoded once, as `read` does. Given `warn` it is as `read_stranger` does, and `warn` is told the
        index of each odd image and what is odd. `advance` is told how many more are done.
        """
        may_move = not split.masks
        if not isinstance(split.images, Loose):
            return replace(split, images=self._prepared_array(split.images, shape, may_move, warn)), []
        loose, kept, errors = split.images, list[int](), list[InputError]()

        def read(index: int) -> tuple[Tensor, str | None]:
            source = loose[index]
            return self.read_stranger(source, shape, may_move) if warn else (self.read(source, shape), None)

        def readable() -> Iterator[Tensor]:
            yield torch.empty(0, *shape)
            for index, result in enumerate(tried(read, len(loose))):
                advance(1)
                if isinstance(result, InputError):
                    errors.append(result)
                    continue
                if warn and result[1]:
                    warn(index, result[1])
                kept.append(index)
                yield result[0][None]

        stored = spool(self._stored(torch.cat(few)) for few in batched(readable(), _AT_ONCE))
        rest = split.take(torch.tensor(kept, dtype=torch.long))
        return replace(rest, images=stored) if kept else None, errors

    def matched(self, split: Split, warn: Callable[[int, str], object]) -> Split:
        """A prepared split, with the checks and corrections of polarity that `read_stranger` makes."""
        assert not isinstance(split.images, Loose)
        _, channels, height, width = split.images.shape
        if not self._has_unusual(split.images):
            return split
        chunks = self._prepared_chunks(split.images, (channels, height, width), PixelRange(0, 1), False, warn)
        return replace(split, images=spool(chunks))

    def _has_unusual(self, array: Tensor | Rows) -> bool:
        chunks = in_chunks(array) if self.ground else ()
        return any(is_unusual(_as_floats(chunk), self.ground, self.drawings).any() for chunk in chunks)

    def _prepared_array(
        self, array: Tensor | Rows, shape: Shape, may_move: bool, warn: Callable[[int, str], object] | None
    ) -> Tensor | Rows:
        if array.dtype == torch.uint8 and tuple(array.shape[1:]) == shape and not (warn and self._has_unusual(array)):
            return array
        require_channels(array.shape[1], shape[0], _ARRAY)
        known = self.range
        if array.dtype != torch.uint8 and (known is None or known.white == 1):
            known = range_of(in_chunks(array), _ARRAY)  # training fixed no units, and one array has just one
        return spool(self._prepared_chunks(array, shape, known, may_move, warn))

    def _prepared_chunks(
        self,
        array: Tensor | Rows,
        shape: Shape,
        known: PixelRange | None,
        may_move: bool,
        warn: Callable[[int, str], object] | None,
    ) -> Iterator[Tensor]:
        step = max(1, _CHUNK_VALUES // max(math.prod(array.shape[1:]), math.prod(shape)))
        may_all_move = bool(self.drawings) and may_move and tuple(array.shape[2:]) != shape[1:]
        for first in range(0, len(array), step):
            pixels, notes = _scaled(array[first : first + step], known, _ARRAY)
            sized = self._sized(pixels, shape).clone()
            if warn:
                for index in (is_unusual(sized, self.ground, self.drawings) | may_all_move).nonzero()[:, 0].tolist():
                    sized[index] = self._matched(sized[index], pixels[index], may_move, notes[index].append)
                for index, some in enumerate(notes):
                    if some:
                        warn(first + index, "; it ".join(some))
            yield self._stored(sized)

    def _decoded(self, source: Source, shape: Shape, side: int, warn: Warn) -> Tensor:
        """At about its own size, as uint8 or in [0, 1]."""
        pixels = images.decode(source, side=side, ground=self.ground, bands=shape[0] in (2, 4), warn=warn)
        require_channels(len(pixels), shape[0], images.name_of(source))
        scaled, (notes,) = _scaled(pixels[None], self.range, images.name_of(source))
        for note in notes:
            warn(note)
        return scaled[0]

    def _matched(self, image: Tensor, pixels: Tensor, may_move: bool, warn: Warn) -> Tensor:
        """`image`, which is `pixels` at the model's shape, or in its place the drawing that is found in `pixels`."""
        channels, height, width = image.shape
        if self.ground is None:
            return image
        if self.drawings is None or len(pixels) in (2, 4):
            if is_unusual(image[None], self.ground, None):
                warn(f"{inverted_note(self.ground)} is inverted and the answer may be wrong")
            return image
        grey = _in_channels(pixels[None], 1)[0, 0] / (255 if pixels.dtype == torch.uint8 else 1)
        if (ink := cleaned(grey, self.ground, self.drawings, (height, width), may_move, warn)) is None:
            return image
        ink = strengthened(self._sized(ink[None, None], (channels, height, width))[0])
        return ink if self.ground == "dark" else 1 - ink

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


def _scaled(pixels: Tensor, known: PixelRange | None, owner: str) -> tuple[Tensor, list[list[str]]]:
    """Images (count, channels, height, width) as uint8 or in [0, 1], and for each any doubts about its range."""
    if pixels.dtype == torch.uint8:
        return pixels, [[] for _ in range(len(pixels))]
    pixels = pixels.float()
    ranges, notes = zip(
        *(
            range_for(image, values, known, owner)
            for image, values in zip(pixels, extremes(pixels, owner), strict=True)
        ),
        strict=True,
    )
    if len(set(ranges)) == 1:
        scaled = ranges[0].scaled(pixels)
    else:
        scaled = torch.stack([each.scaled(image) for each, image in zip(ranges, pixels, strict=True)])
    return scaled, [[note] if note else [] for note in notes]


def _as_floats(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()


def _is_flattened(pixels: Tensor, shape: Shape) -> bool:
    """Whether each row has as many values as a whole image of the model's."""
    return (
        len(pixels) == 1 and pixels.shape[2] != shape[2] and pixels.shape[2] in (math.prod(shape), math.prod(shape[1:]))
    )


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
