"""A first look at a split: the sizes and the kind of its images, before any is kept."""

import math
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

from partwhole.data.dataset import Loose, Split, even_sample
from partwhole.data.readers import images
from partwhole.data.readers.pixel_range import Extremes, PixelRange, common_range, extremes, range_of
from partwhole.data.rows import in_chunks
from partwhole.data.transforms.preprocessing import Preprocessing, Resize, tried
from partwhole.errors import InputError

_COLOUR_SAMPLE = 256
_TINT = 0.02  # between channels, as a share of the brightest value. Lossy formats leave a little in grey images


@dataclass(frozen=True)
class Survey:
    sizes: Counter[tuple[int, int]]  # how many images have each (height, width)
    channels: int  # 1 for grey that was saved as colour
    range: PixelRange | None  # where most images have over 8 bits

    @property
    def white(self) -> int | None:
        return self.range.white if self.range else None

    def preprocessing(self, resize: Resize) -> Preprocessing:
        """One that reads all images in these images' pixel range."""
        return Preprocessing(resize=resize, **(asdict(self.range) if self.range else {}))

    def size_within(self, pixels: int) -> tuple[int, int]:
        """The median (height, width), shrunk to about `pixels` in all if it is larger."""
        area = statistics.median_high(height * width for height, width in self.sizes.elements())
        aspect = statistics.median_high(height / width for height, width in self.sizes.elements())
        area = min(area, pixels)
        return max(1, round(math.sqrt(area * aspect))), max(1, round(math.sqrt(area / aspect)))


def survey(split: Split, advance: Callable[[int], object] = int) -> Survey:
    """Unreadable images are passed over, unless there is no other. `advance` is told how many more are done."""
    if not isinstance(split.images, Loose):
        _, channels, height, width = split.images.shape
        is_grey = channels == 3 and not any(_is_tinted(chunk) for chunk in in_chunks(split.images))
        is_deep = split.images.dtype != torch.uint8
        pixel_range = range_of(in_chunks(split.images), "The array of images") if is_deep else None
        return Survey(Counter({(height, width): len(split)}), 1 if is_grey else channels, pixel_range)

    loose, sizes, deep = split.images, Counter[tuple[int, int]](), []
    for index, found in enumerate(tried(lambda index: images.glance(loose[index]), len(loose))):
        advance(1)
        if not isinstance(found, InputError):
            sizes[found[0]] += 1
            deep += [index] * found[1]

    def look(index: int) -> tuple[int, list[Extremes]]:
        pixels, name = images.decode(source := sample[index], side=32)[0], images.name_of(source)
        channels = 1 if len(pixels) == 3 and not _is_tinted(pixels) else len(pixels)
        values = extremes(pixels[None].float(), name)
        common_range(values, name)  # raises for an image that fits no range, which must not spoil that of the rest
        return channels, values

    # One bright frame settles a deep set's scale, so all of those are looked at.
    is_deep = len(deep) > sizes.total() / 2
    sample = loose.take(torch.tensor(deep) if is_deep else even_sample(split, _COLOUR_SAMPLE))
    looks = list(tried(look, len(sample)))
    if not (good := [found for found in looks if not isinstance(found, InputError)]):
        raise InputError(f"No training image can be used. {looks[0]}")
    pixel_range = common_range([found[1][0] for found in good], "The set of training images") if is_deep else None
    return Survey(sizes, max(found[0] for found in good), pixel_range)


def _is_tinted(pixels: Tensor) -> bool:
    return bool((pixels.amax(-3) - pixels.amin(-3)).max() > _TINT * pixels.max())
