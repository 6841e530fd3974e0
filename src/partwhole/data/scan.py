"""A first pass over a split, which finds its images' sizes, channels and pixel range before they are resized."""

import math
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from partwhole.data.dataset import LazyImages, Split, even_sample
from partwhole.data.parallel import map_images
from partwhole.data.readers import images
from partwhole.data.readers.pixel_range import PixelRange, ValueStats, common_range, range_of, value_stats
from partwhole.data.rows import in_chunks
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.data.transforms.resize import Resize
from partwhole.errors import InputError

_COLOUR_SAMPLE = 256
# How far the channels of a grey image may differ, relative to its brightest value. Lossy formats add some colour.
_GREY_TOLERANCE = 0.02


@dataclass(frozen=True)
class ImageStats:
    sizes: Counter[tuple[int, int]]  # how many images have each (height, width)
    channels: int  # 1 for grey that was saved as colour
    range: PixelRange | None  # None unless most images have over 8 bits

    @property
    def max_value(self) -> int | None:
        return self.range.max_value if self.range else None

    def preprocessing(self, resize: Resize) -> Preprocessing:
        """A preprocessing with these images' pixel range."""
        return Preprocessing(resize=resize, **(asdict(self.range) if self.range else {}))

    def size_within(self, pixels: int) -> tuple[int, int]:
        """The median (height, width), shrunk to about `pixels` in all if it is larger."""
        area = statistics.median_high(height * width for height, width in self.sizes.elements())
        aspect = statistics.median_high(height / width for height, width in self.sizes.elements())
        area = min(area, pixels)
        return max(1, round(math.sqrt(area * aspect))), max(1, round(math.sqrt(area / aspect)))


def scan_images(split: Split, advance: Callable[[int], object] = int) -> ImageStats:
    """Unreadable images are skipped, unless all are. `advance` receives the number of images newly done."""
    if not isinstance(split.images, LazyImages):
        _, channels, height, width = split.images.shape
        is_grey = channels == 3 and not any(_has_colour(chunk) for chunk in in_chunks(split.images))
        is_deep = split.images.dtype != torch.uint8
        pixel_range = range_of(in_chunks(split.images), "The array of images") if is_deep else None
        return ImageStats(Counter({(height, width): len(split)}), 1 if is_grey else channels, pixel_range)

    lazy, sizes, deep = split.images, Counter[tuple[int, int]](), []
    for index, found in enumerate(map_images(lambda index: images.read_header(lazy[index]), len(lazy))):
        advance(1)
        if not isinstance(found, InputError):
            sizes[found[0]] += 1
            deep += [index] * found[1]

    def measure(index: int) -> tuple[int, list[ValueStats]]:
        pixels, name = images.decode(source := sample[index], side=32)[0], images.name_of(source)
        channels = 1 if len(pixels) == 3 and not _has_colour(pixels) else len(pixels)
        values = value_stats(pixels[None].float(), name)
        common_range(values, name)  # raises for an image that fits no range, which must not spoil that of the rest
        return channels, values

    # A single bright image can decide the range of a 16-bit set, so such a set is decoded whole, and not sampled.
    is_deep = len(deep) > sizes.total() / 2
    sample = lazy.take(torch.tensor(deep) if is_deep else even_sample(split, _COLOUR_SAMPLE))
    results = list(map_images(measure, len(sample)))
    if not (good := [found for found in results if not isinstance(found, InputError)]):
        raise InputError(f"No training image can be used. {results[0]}")
    pixel_range = common_range([found[1][0] for found in good], "The set of training images") if is_deep else None
    return ImageStats(sizes, max(found[0] for found in good), pixel_range)


def _has_colour(pixels: Tensor) -> bool:
    return bool((pixels.amax(-3) - pixels.amin(-3)).max() > _GREY_TOLERANCE * pixels.max())
