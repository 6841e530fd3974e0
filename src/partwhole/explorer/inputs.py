"""From the page's choice of images and edits to the pixels that a model sees, and to pictures of them."""

import functools
import io
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from partwhole.data.readers.images import read_header
from partwhole.data.transforms.background import border
from partwhole.models.base import Model
from partwhole.tasks import task_of
from partwhole.tasks.common.editing import EditedImage, as_bytes, preview, preview_size
from partwhole.tasks.common.gallery import Sample
from partwhole.tasks.common.messages import Edits

_MAX_LOSSLESS_PIXELS = 256 * 256
_MAX_JPEG_SIDE = 16_384


class Choice(NamedTuple):
    """The images of a request."""

    first: Sample | None  # None for a blank page
    second: Sample | None
    edits: Edits
    owner: Model | None = None  # for which the samples were prepared


class Canvas(NamedTuple):
    """A model's blank page and pen."""

    shape: tuple[int, int, int]
    background: float
    pen: float  # its radius, as a fraction of the longer side


@functools.lru_cache(3)  # a view's own controls leave the image as it is, and comparing runs takes three
def edited_for(model: Model, canvas: Canvas, choice: Choice) -> tuple[EditedImage, str | None]:
    """The image after the model's own preprocessing and then the edits, and a warning from reading it."""
    is_own, is_overlaid = choice.owner is model, choice.second is not None
    source, warning = _read(model, canvas, choice.first, is_own, is_overlaid)
    second = _read(model, canvas, choice.second, is_own, is_overlaid)[0] if is_overlaid else None
    if second is not None and second.shape != source.shape:
        second = model.preprocessing.resized(second, (len(source), source.shape[1], source.shape[2]))
    ink = float(border(source).median() < 0.5)
    return EditedImage(source, choice.edits, second, ink, canvas.pen), warning


@functools.lru_cache(2)
def _read(
    model: Model, canvas: Canvas, sample: Sample | None, is_own: bool, is_overlaid: bool
) -> tuple[Tensor, str | None]:
    if sample is None:
        return torch.full(canvas.shape, canvas.background), None
    if is_own and sample.prepared:
        return sample.prepared(), None
    (channels, height, width), (rows, columns) = canvas.shape, original_size(sample)
    if is_overlaid and rows <= height and columns <= width:
        # A model of overlapping objects has a larger input than one object needs, so each keeps its own size.
        image, _, warning = model.preprocessing.preprocess(sample.source(), (channels, rows, columns))
        top, left = (height - rows) // 2, (width - columns) // 2
        margins = left, width - columns - left, top, height - rows - top
        return functional.pad(image, margins, value=canvas.background), warning
    image, warning = task_of(model).read_image(model, sample.source())
    return image.float().cpu(), warning


def original_size(sample: Sample) -> tuple[int, int]:
    return read_header(sample.source())[0]


def picture_of(model: Model, sample: Sample, longest: int | None) -> tuple[bytes, str]:
    """A sample in its own colours, at its own resolution or shrunk to `longest`, as a file and its media type."""
    source, channels = sample.source(), model.config.image_shape[0]
    channels = channels if channels in (2, 4) else 3
    if longest is None:
        return encoded(model.preprocessing.read_full_size(source, channels))
    return encoded(model.preprocessing.read(source, (channels, *preview_size(read_header(source)[0], longest))))


def encoded(image: Tensor) -> tuple[bytes, str]:
    """Of a stereo pair, the left image shows."""
    pixels = as_bytes(preview(image, _MAX_JPEG_SIDE))
    picture = Image.fromarray((pixels[:3].permute(1, 2, 0) if len(pixels) >= 3 else pixels[0]).numpy())
    kind = "png" if pixels[0].numel() <= _MAX_LOSSLESS_PIXELS else "jpeg"
    picture.save(file := io.BytesIO(), kind, quality=92)
    return file.getvalue(), f"image/{kind}"
