"""Images, alone and in grids."""

from collections.abc import Mapping

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn import functional

from partwhole.drawing.canvas import png, rgb, show
from partwhole.drawing.encoding import encode_png

_THUMBNAIL_SIDE = 192


def plain(image: Tensor) -> bytes:
    """One image, pixel for pixel. A second or fourth channel goes in the alpha band, where a model reads it."""
    pixels = image.detach().float().cpu().clamp(0, 1).permute(1, 2, 0).numpy() if len(image) in (2, 4) else rgb(image)
    return encode_png(Image.fromarray((pixels * 255).round().astype(np.uint8)))


def thumbnails(images: Tensor) -> Tensor:
    """A batch on the CPU, shrunk if need be to the size at which a sheet shows it."""
    images, zoom = images.detach().float().cpu(), _THUMBNAIL_SIDE / max(images.shape[2:])
    size = [max(1, round(zoom * side)) for side in images.shape[2:]]
    return images if zoom >= 1 else functional.interpolate(images, size, mode="bilinear", antialias=True)


def image_rows(rows: Mapping[str, Tensor]) -> bytes:
    """A titled row for each batch of images. Of a stereo pair, the left one is shown."""
    count = len(next(iter(rows.values())))
    figure = Figure(figsize=(count + 0.5, 1.05 * len(rows)), layout="constrained")
    for axes, (title, images) in zip(figure.subplots(len(rows), 1, squeeze=False)[:, 0], rows.items(), strict=True):
        spaced = functional.pad(thumbnails(images[:, :1] if images.shape[1] == 2 else images), (0, 1), value=1)
        show(axes, rgb(torch.cat(spaced.unbind(), 2)))
        axes.set_ylabel(title)
    return png(figure)
