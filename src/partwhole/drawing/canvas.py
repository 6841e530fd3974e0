"""What all pictures share. Figures are made without pyplot, which keeps global state."""

import io
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from partwhole.drawing.encoding import encode_png


def rgb(image: Tensor) -> NDArray[np.float32]:
    """(channels, height, width) in [0, 1] as (height, width, 3). Anything but three channels becomes grey."""
    image = image.detach().float().cpu().clamp(0, 1)
    return (image if len(image) == 3 else image.mean(0).expand(3, -1, -1)).permute(1, 2, 0).numpy()


def show(axes: Axes, pixels: NDArray[np.floating]) -> None:
    axes.imshow(pixels, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def literal(text: str, longest: int = 200) -> str:
    """A user's text, shortened, and escaped so that Matplotlib does not read dollar signs as mathematics."""
    text = text.encode(errors="replace").decode()  # a file's name may be in no encoding
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # non-Latin names
        figure.savefig(buffer, format="png", dpi=110, bbox_inches="tight", pil_kwargs={"compress_level": 0})
    return encode_png(Image.open(buffer))
