"""From any image to a model's input, in the same way in training and afterwards."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.dataset import Loose, Source, Split
from partwhole.data.readers import images
from partwhole.data.readers.pixel_range import PixelRange, extremes, range_for, range_of
from partwhole.data.rows import Rows, in_chunks, spool
from partwhole.data.transforms.background import Drawings, border, strengthened
from partwhole.data.transforms.input_transform import InputTransform, Size, size_of
from partwhole.data.transforms.polarity import FAINT, cleaned, inverted_note, is_unusual
from partwhole.errors import InputError

T = TypeVar("T")
Shape = tuple[int, int, int]  # channels, height, width
Resize = Literal["pad", "crop", "stretch"]
Warn = Callable[[str], object]  # receives a warning about an image, phrased to follow the image's name

_LUMA = (0.299, 0.587, 0.114)
_DRAWING_SIDE = 256  # a drawing may be a small part of its photograph, which is therefore decoded larger
_CHUNK_VALUES = 2**18
_ARRAY = "The array of images"
_AT_ONCE = 32
_MOST_DECODERS = 4  # each may hold a whole photograph


class Preprocessed(NamedTuple):
    image: Tensor  # float32 (channels, height, width) in [0, 1]
    transform: InputTransform  # from the upright source image at full size to `image`
    warning: str | None  # phrased to follow the image's name


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """How a run reads images. Training decides the fields from its images, and the run stores them."""

    resize: Resize = "stretch"  # how to fit an image of another aspect ratio than the model's
    white: int | None = None  # the value that maps to 1, if most training images have over 8 bits
    black: int = 0  # the value that maps to 0; negative for signed data
    fractional: bool = False  # whether the training values had fractions although their maximum is over 1
    ground: images.Ground | None = None  # the background that nearly all training images have at their border
    drawings: Drawings | None = None  # how the training images are placed, if they are drawings
    unscaled: bool = False  # whether all training images had the model's size already

    @property
    def range(self) -> PixelRange | None:
        return PixelRange(self.black, self.white, self.fractional) if self.white else None

    def read(self, source: Source, shape: Shape) -> Tensor:
        """One image as float32 in [0, 1], scaled and resized, without the checks and corrections of `preprocess`."""
        return self._resize(self._decode(source, shape[0], max(shape[1:]), str)[0][None], shape)[0]

    def read_full_size(self, source: Source, channels: int, warn: Warn = str) -> Tensor:
        """One upright image at its own size, as float32 (channels, height, width) in [0, 1]. Polarity is kept."""
        return _to_channels(self._decode(source, channels, None, warn)[0][None], channels)[0]

    def preprocess(self, source: Source, shape: Shape, may_move: bool = True) -> Preprocessed:
        """Read an image that may differ from the training images, and say how it differs.

        A drawing is cleaned up to match the training drawings, and with `may_move` centred and scaled like them.
        """
        notes: list[str] = []
        pixels, decoding = self._decode(source, shape[0], max(shape[1:]), notes.append)
        image, transform = self._resize(pixels[None], shape)[0], self.transform(size_of(pixels), shape[1:]) @ decoding
        if isinstance(source, np.ndarray | Tensor) and _is_flattened(pixels, shape):
            warning = (
                "is an array of {}×{}, which is read as one image but may be flattened images; "
                "reshape it to (-1, {}, {}, {})".format(*pixels.shape[1:], *shape)
            )
            return Preprocessed(image, transform, warning)
        if self.drawings and images.is_shrunk_when_decoded(source):
            pixels, decoding = self._decode(source, shape[0], max(*shape[1:], _DRAWING_SIDE), str)
        if corrected := self._correct_polarity(image, pixels, may_move, notes.append):
            image, transform = corrected[0], corrected[1] @ decoding
        return Preprocessed(image, transform, "; it ".join(notes) or None)

    def read_stranger(self, source: Source, shape: Shape, may_move: bool = True) -> tuple[Tensor, str | None]:
        """`preprocess` without the transform."""
        image, _, warning = self.preprocess(source, shape, may_move)
        return image, warning

    def transform(self, input_size: Size, output_size: Size) -> InputTransform:
        """How `resize` fits an image of one size into another."""
        cropped, resized = self._fit_sizes(input_size, output_size)
        return (
            _centring(resized, output_size) @ InputTransform.resize(cropped, resized) @ _centring(input_size, cropped)
        )

    def is_blank(self, image: Tensor) -> bool:
        """Whether the image is empty, although every training image had a drawing."""
        return bool(self.drawings and image.max() - image.min() < FAINT)

    def resized(self, image: Tensor, shape: Shape) -> Tensor:
        """Fit an image that is already in [0, 1] to another shape."""
        require_channels(len(image), shape[0], images.UNNAMED)
        return self._resize(image[None], shape)[0]

    def prepare(
        self,
        split: Split,
        shape: Shape,
        advance: Callable[[int], object] = int,
        warn: Callable[[int, str], object] | None = None,
    ) -> tuple[Split | None, list[InputError]]:
        """Decode and resize a split's images and masks to `shape`.

        Args:
            advance: receives the number of images newly done.
            warn: if given, images are checked as in `preprocess`, and it receives each warning with its image's index.

        Returns:
            The readable images, or None if there are none, and an error for each unreadable one.
        """
        may_move = not split.masks  # the masks of a split share one transform
        split = replace(
            split, masks={name: self._prepare_masks(masks, shape[1:]) for name, masks in split.masks.items()}
        )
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
        """Apply the polarity checks and corrections of `preprocess` to a split that was prepared without them."""
        assert not isinstance(split.images, Loose)
        _, channels, height, width = split.images.shape
        if not self._has_unusual(split.images):
            return split
        chunks = self._prepared_chunks(split.images, (channels, height, width), PixelRange(0, 1), False, warn)
        return replace(split, images=spool(chunks))

    def _prepare_masks(self, masks: Tensor | Rows, size: Size) -> Tensor | Rows:
        if masks.shape[1:] == size:
            return masks
        transform = self.transform((masks.shape[1], masks.shape[2]), size)
        step = max(1, _CHUNK_VALUES // max(math.prod(masks.shape[1:]), math.prod(size)))
        return spool(transform.warp_masks(masks[first : first + step]) for first in range(0, len(masks), step))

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
            known = range_of(in_chunks(array), _ARRAY)  # the run fixes no units, so use one range for the array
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
            sized = self._resize(pixels, shape).clone()
            if warn:
                for index in (is_unusual(sized, self.ground, self.drawings) | may_all_move).nonzero()[:, 0].tolist():
                    if corrected := self._correct_polarity(sized[index], pixels[index], may_move, notes[index].append):
                        sized[index] = corrected[0]
                for index, some in enumerate(notes):
                    if some:
                        warn(first + index, "; it ".join(some))
            yield self._stored(sized)

    def _decode(self, source: Source, channels: int, side: int | None, warn: Warn) -> tuple[Tensor, InputTransform]:
        """The pixels as uint8 or as floats in [0, 1], and the transform to them. `side` is as in `images.decode`."""
        pixels, transform = images.decode(source, side=side, ground=self.ground, bands=channels in (2, 4), warn=warn)
        require_channels(len(pixels), channels, images.name_of(source))
        scaled, (notes,) = _scaled(pixels[None], self.range, images.name_of(source))
        for note in notes:
            warn(note)
        return scaled[0], transform

    def _correct_polarity(
        self, image: Tensor, pixels: Tensor, may_move: bool, warn: Warn
    ) -> tuple[Tensor, InputTransform] | None:
        """A cleaned-up drawing to replace `image`, which is `pixels` resized, and the transform from `pixels` to it.

        Returns None if `image` should stay.
        """
        channels, height, width = image.shape
        if self.ground is None:
            return None
        if self.drawings is None or len(pixels) in (2, 4):
            if is_unusual(image[None], self.ground, None):
                warn(f"{inverted_note(self.ground)} is inverted and the answer may be wrong")
            return None
        grey = _to_channels(pixels[None], 1)[0, 0]
        if (found := cleaned(grey, self.ground, self.drawings, (height, width), may_move, warn)) is None:
            return None
        ink, cropping = found
        ink = strengthened(self._resize(ink[None, None], (channels, height, width))[0])
        return ink if self.ground == "dark" else 1 - ink, self.transform(
            cropping.output_size, (height, width)
        ) @ cropping

    def _fit_sizes(self, size: Size, target: Size) -> tuple[Size, Size]:
        """The sizes after the centre crop and after the resize. Padding then brings the second to `target`."""
        zooms = target[0] / size[0], target[1] / size[1]
        if self.resize == "crop":
            return (max(1, round(target[0] / max(zooms))), max(1, round(target[1] / max(zooms)))), target
        if self.resize == "stretch":
            return size, target
        resized = max(1, round(size[0] * min(zooms))), max(1, round(size[1] * min(zooms)))
        # The model's shape was itself rounded, so a single pixel of padding is not worth adding.
        return size, target if max(target[0] - resized[0], target[1] - resized[1]) <= 1 else resized

    def _resize(self, pixels: Tensor, shape: Shape) -> Tensor:
        """Map (count, channels, height, width), as uint8 or in [0, 1], to float32 (count, *shape)."""
        cropped, resized = self._fit_sizes(size_of(pixels), (shape[1], shape[2]))
        if cropped != size_of(pixels):
            pixels = _crop_or_pad(pixels, cropped)
        if resized != cropped:
            pixels = functional.interpolate(pixels, resized, mode="bilinear", antialias=True)
        pixels = _to_channels(pixels, shape[0])
        if resized == tuple(shape[1:]):
            return pixels
        fill = border(pixels).median(2).values[..., None, None]
        return _crop_or_pad(pixels - fill, shape[1:]) + fill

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


def _to_channels(pixels: Tensor, channels: int) -> Tensor:
    """Convert between grey and colour, as float32 in [0, 1]. Grey that was saved as colour comes back exactly."""
    maximum = 255 if pixels.dtype == torch.uint8 else 1
    if (pixels.shape[1], channels) != (3, 1):
        return pixels.float().expand(-1, channels, -1, -1) / maximum
    red, green, blue = pixels.float().split(1, 1)
    return (green + _LUMA[0] * (red - green) + _LUMA[2] * (blue - green)) / maximum


def _centring(input_size: Size, output_size: Size) -> InputTransform:
    """The transform of `_crop_or_pad`."""
    offset = (output_size[1] - input_size[1]) // 2, (output_size[0] - input_size[0]) // 2
    return InputTransform.axis_aligned(input_size, output_size, offset=offset)


def _crop_or_pad(pixels: Tensor, size: Size) -> Tensor:
    """Crop about the centre, or pad with zeros, to `size`."""
    rows, columns = size[0] - pixels.shape[2], size[1] - pixels.shape[3]
    return functional.pad(pixels, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2))
