"""From any image to a model's input, in the same way in training and afterwards."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from partwhole.aliases import Aliased
from partwhole.data.dataset import LazyImages, Source, Split
from partwhole.data.parallel import READ_AHEAD, batched, map_images
from partwhole.data.readers import images
from partwhole.data.readers.pixel_range import PixelRange, array_range, scale_images
from partwhole.data.rows import DiskArray, in_chunks, spool
from partwhole.data.transforms.background import DrawingStats, normalise_strokes
from partwhole.data.transforms.input_transform import InputTransform, Size, size_of
from partwhole.data.transforms.polarity import MIN_CONTRAST, clean_drawing, is_unusual, polarity_warning
from partwhole.data.transforms.resize import (
    Resize,
    Shape,
    require_channels,
    resize_images,
    resize_transform,
    to_channels,
)
from partwhole.errors import InputError

Warn = Callable[[str], object]  # receives a warning about an image, phrased to follow the image's name

_DRAWING_SIDE = 256  # a drawing may be a small part of its photograph, which is therefore decoded larger
_CHUNK_VALUES = 2**18
_ARRAY = "The array of images"


class Preprocessed(NamedTuple):
    image: Tensor  # float32 (channels, height, width) in [0, 1]
    transform: InputTransform  # from the upright source image at full size to `image`
    warning: str | None  # phrased to follow the image's name


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Aliased):
    """How a run reads images. Training decides the fields from its images, and the run stores them."""

    resize: Resize = "stretch"  # how to fit an image of another aspect ratio than the model's
    max_value: int | None = None  # the value that maps to 1, if most training images have over 8 bits
    min_value: int = 0  # the value that maps to 0; negative for signed data
    fractional: bool = False  # whether the training values had fractions although their maximum is over 1
    background: images.Background | None = None  # the background that nearly all training images have at their border
    drawings: DrawingStats | None = None  # how the training images are placed, if they are drawings
    unscaled: bool = False  # whether all training images had the model's size already

    @property
    def range(self) -> PixelRange | None:
        return PixelRange(self.min_value, self.max_value, self.fractional) if self.max_value else None

    def read(self, source: Source, shape: Shape) -> Tensor:
        """One image as float32 in [0, 1], scaled and resized, without the checks and corrections of `preprocess`."""
        return self._read(source, shape, str)[0].image

    def read_full_size(self, source: Source, channels: int, warn: Warn = str) -> Tensor:
        """One upright image at its own size, as float32 (channels, height, width) in [0, 1]. Polarity is kept."""
        return to_channels(self._decode(source, channels, None, warn)[0][None], channels)[0]

    def read_scene(self, source: Source, channels: int) -> tuple[Tensor, str | None]:
        """`read_full_size`, and its warnings as one that is phrased to follow the image's name."""
        notes: list[str] = []
        return self.read_full_size(source, channels, notes.append), "; it ".join(notes) or None

    def preprocess(self, source: Source, shape: Shape, may_move: bool = True) -> Preprocessed:
        """Read an image that may differ from the training images, and say how it differs.

        A drawing is cleaned up to match the training drawings, and with `may_move` centred and scaled like them.
        """
        notes: list[str] = []
        (image, transform, _), pixels, decoding = self._read(source, shape, notes.append)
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

    def read_with_warning(self, source: Source, shape: Shape, may_move: bool = True) -> tuple[Tensor, str | None]:
        """`preprocess` without the transform."""
        image, _, warning = self.preprocess(source, shape, may_move)
        return image, warning

    def transform(self, input_size: Size, output_size: Size) -> InputTransform:
        """How `resize` fits an image of one size into another."""
        return resize_transform((input_size[0], input_size[1]), (output_size[0], output_size[1]), self.resize)

    def is_blank(self, image: Tensor) -> bool:
        """Whether the image is empty, although every training image had a drawing."""
        return bool(self.drawings and image.max() - image.min() < MIN_CONTRAST)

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
            The readable images with their `original_sizes`, or None if there are none, and an error for each
            unreadable one.
        """
        may_move = not split.masks  # the masks of a split share one transform
        split = replace(
            split, masks={name: self._prepare_masks(masks, shape[1:]) for name, masks in split.masks.items()}
        )
        if not isinstance(split.images, LazyImages):
            array = split.images
            if split.original_sizes is None:
                split = replace(split, original_sizes=torch.tensor(array.shape[2:]).expand(len(split), 2))
            return replace(split, images=self._prepare_array(array, shape, may_move, warn)), []
        lazy, errors = split.images, list[InputError]()
        sizes: dict[int, Size] = {}  # of the readable images, by index

        def read(index: int) -> Preprocessed:
            return self.preprocess(lazy[index], shape, may_move) if warn else self._read(lazy[index], shape, str)[0]

        def readable() -> Iterator[Tensor]:
            yield torch.empty(0, *shape)
            for index, result in enumerate(map_images(read, len(lazy))):
                advance(1)
                if isinstance(result, InputError):
                    errors.append(result)
                    continue
                if warn and result.warning:
                    warn(index, result.warning)
                sizes[index] = result.transform.input_size
                yield result.image[None]

        stored = spool(self._to_storage_dtype(torch.cat(chunk)) for chunk in batched(readable(), READ_AHEAD))
        if not sizes:
            return None, errors
        kept = split.take(torch.tensor(list(sizes)))
        return replace(kept, images=stored, original_sizes=torch.tensor(list(sizes.values()))), errors

    def match_polarity(self, split: Split, warn: Callable[[int, str], object]) -> Split:
        """Apply the polarity checks and corrections of `preprocess` to a split that was prepared without them."""
        assert not isinstance(split.images, LazyImages)
        _, channels, height, width = split.images.shape
        if not self._has_unusual(split.images):
            return split
        chunks = self._prepare_chunks(split.images, (channels, height, width), PixelRange(0, 1), False, warn)
        return replace(split, images=spool(chunks))

    def _prepare_masks(self, masks: Tensor | DiskArray, size: Size) -> Tensor | DiskArray:
        if masks.shape[1:] == size:
            return masks
        transform = self.transform((masks.shape[1], masks.shape[2]), size)
        step = max(1, _CHUNK_VALUES // max(math.prod(masks.shape[1:]), math.prod(size)))
        return spool(transform.warp_masks(masks[first : first + step]) for first in range(0, len(masks), step))

    def _has_unusual(self, array: Tensor | DiskArray) -> bool:
        chunks = in_chunks(array) if self.background else ()
        return any(is_unusual(_as_floats(chunk), self.background, self.drawings).any() for chunk in chunks)

    def _prepare_array(
        self, array: Tensor | DiskArray, shape: Shape, may_move: bool, warn: Callable[[int, str], object] | None
    ) -> Tensor | DiskArray:
        if array.dtype == torch.uint8 and tuple(array.shape[1:]) == shape and not (warn and self._has_unusual(array)):
            return array
        require_channels(array.shape[1], shape[0], _ARRAY)
        pixel_range = None if array.dtype == torch.uint8 else array_range(in_chunks(array), self.range, _ARRAY)
        return spool(self._prepare_chunks(array, shape, pixel_range, may_move, warn))

    def _prepare_chunks(
        self,
        array: Tensor | DiskArray,
        shape: Shape,
        pixel_range: PixelRange | None,
        may_move: bool,
        warn: Callable[[int, str], object] | None,
    ) -> Iterator[Tensor]:
        step = max(1, _CHUNK_VALUES // max(math.prod(array.shape[1:]), math.prod(shape)))
        may_all_move = bool(self.drawings) and may_move and tuple(array.shape[2:]) != shape[1:]
        for first in range(0, len(array), step):
            pixels, notes = scale_images(array[first : first + step], pixel_range, _ARRAY)
            sized = self._resize(pixels, shape).clone()
            if warn:
                for index in (
                    (is_unusual(sized, self.background, self.drawings) | may_all_move).nonzero()[:, 0].tolist()
                ):
                    if corrected := self._correct_polarity(sized[index], pixels[index], may_move, notes[index].append):
                        sized[index] = corrected[0]
                for index, messages in enumerate(notes):
                    if messages:
                        warn(first + index, "; it ".join(messages))
            yield self._to_storage_dtype(sized)

    def _read(self, source: Source, shape: Shape, warn: Warn) -> tuple[Preprocessed, Tensor, InputTransform]:
        """The resized image, followed by what `_decode` gave."""
        pixels, decoding = self._decode(source, shape[0], max(shape[1:]), warn)
        transform = self.transform(size_of(pixels), shape[1:]) @ decoding
        return Preprocessed(self._resize(pixels[None], shape)[0], transform, None), pixels, decoding

    def _decode(self, source: Source, channels: int, side: int | None, warn: Warn) -> tuple[Tensor, InputTransform]:
        """The pixels as uint8 or as floats in [0, 1], and the transform to them. `side` is as in `images.decode`."""
        pixels, transform = images.decode(
            source, side=side, background=self.background, bands=channels in (2, 4), warn=warn
        )
        require_channels(len(pixels), channels, images.name_of(source))
        scaled, (notes,) = scale_images(pixels[None], self.range, images.name_of(source))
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
        if self.background is None:
            return None
        if self.drawings is None or len(pixels) in (2, 4):
            if is_unusual(image[None], self.background, None):
                warn(f"{polarity_warning(self.background)} is inverted and the answer may be wrong")
            return None
        grey = to_channels(pixels[None], 1)[0, 0]
        if (found := clean_drawing(grey, self.background, self.drawings, (height, width), may_move, warn)) is None:
            return None
        ink, cropping = found
        ink = normalise_strokes(self._resize(ink[None, None], (channels, height, width))[0])
        transform = self.transform(cropping.output_size, (height, width)) @ cropping
        return ink if self.background == "dark" else 1 - ink, transform

    def _resize(self, pixels: Tensor, shape: Shape) -> Tensor:
        return resize_images(pixels, shape, self.resize)

    def _to_storage_dtype(self, image: Tensor) -> Tensor:
        return image.half() if self.max_value else (255 * image).round().to(torch.uint8)


def _as_floats(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()


def _is_flattened(pixels: Tensor, shape: Shape) -> bool:
    """Whether each row has as many values as a whole image of the model's."""
    return (
        len(pixels) == 1 and pixels.shape[2] != shape[2] and pixels.shape[2] in (math.prod(shape), math.prod(shape[1:]))
    )
