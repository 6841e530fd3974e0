"""Comparing an image's background with that of the training images, and cleaning up drawings to match."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.readers.images import Background
from partwhole.data.transforms.background import DrawingStats, border, border_polarity
from partwhole.data.transforms.input_transform import InputTransform, size_of

MIN_CONTRAST = 0.05  # a pixel nearer than this to the background is background, and an image with less is blank
_MAX_SEARCHED_PIXELS = 2**19


def is_unusual(images: Tensor, background: Background | None, drawings: DrawingStats | None) -> Tensor:
    """Which of the images (count, channels, height, width), in [0, 1], have another background or are blank."""
    if background is None:
        return torch.zeros(len(images), dtype=torch.bool)
    if drawings is None:
        return border_polarity(images)["light" if background == "dark" else "dark"]
    inks = images if background == "dark" else 1 - images
    edge = (border(inks).flatten(1) > MIN_CONTRAST).float().mean(1)
    # A drawing may touch the edge, and a photograph may have a black frame, so the blank area counts too.
    blank = (inks <= MIN_CONTRAST).float().mean((1, 2, 3))
    is_clean = ((edge <= 0.02) & (drawings.rectangles | (blank >= 0.35))) | ((edge <= 0.25) & (blank >= 0.5))
    return ~is_clean | (images.amax((1, 2, 3)) - images.amin((1, 2, 3)) < MIN_CONTRAST)


def polarity_warning(trained: Background) -> str:
    """The start of a warning, which the caller completes with "was inverted" or "is inverted"."""
    other = "light" if trained == "dark" else "dark"
    return f"has a {other} background and the model was trained on {trained} ones, so its polarity"


def clean_drawing(
    grey: Tensor,
    background: Background,
    drawings: DrawingStats,
    size: tuple[int, int],
    may_move: bool,
    warn: Callable[[str], object],
) -> tuple[Tensor, InputTransform] | None:
    """A drawing (height, width) as white on black, and the transform to it. None if the image should stay as it is.

    Args:
        grey: the image (height, width), in [0, 1].
        size: the (height, width) of the model's input.
        may_move: whether the drawing may be cut out, centred and scaled.
        warn: receives what was changed, or why no drawing was found.
    """
    if grey.max() - grey.min() < MIN_CONTRAST:
        warn("is blank")
        return None
    ink, changes = grey if background == "dark" else 1 - grey, []
    transform = InputTransform.axis_aligned(size_of(grey), size_of(grey))
    is_clean = not is_unusual(grey[None, None], background, drawings)
    # A sheet on a black desk has the training images' border, so it is known only by its shape.
    may_be_sheet = may_move and grey.shape != size and not drawings.rectangles and (ink > 0.3).float().mean() > 0.1
    if not is_clean or may_be_sheet:
        from partwhole.data.transforms import drawings as search  # SciPy and scikit-image are slow to import

        small = _shrink_to(grey, _MAX_SEARCHED_PIXELS).numpy()
        try:
            found = search.drawing_on_sheet(small) if is_clean else search.find_drawing(small, may_move)
        except search.NoDrawingError as reason:
            warn(
                f"is left as it is, since no drawing was found: {reason}. These weights know drawings, so the answer "
                "may be wrong; give a drawing on plain paper, or train on images like this one"
            )
            return None
        if found:
            ink = torch.from_numpy(found.ink).float()
            crop = InputTransform.axis_aligned(small.shape, size_of(ink), offset=(-found.corner[0], -found.corner[1]))
            transform = crop @ InputTransform.resize(size_of(grey), small.shape)
            is_inverted = found.is_dark == (background == "dark")
            changes.append(
                f"{polarity_warning(background)} was inverted" if is_inverted else "had its background removed"
            )
    if may_move and ink.shape != size and ink.any() and (framed := drawings.reframe(ink, size)) is not None:
        ink, transform = framed[0], framed[1] @ transform
        changes.append("was centred and scaled like the training drawings")
    if not changes:
        return None
    warn("; it ".join(changes))
    return ink, transform


def _shrink_to(grey: Tensor, pixels: int) -> Tensor:
    zoom = math.sqrt(pixels / grey.numel())
    size = [max(1, round(zoom * length)) for length in grey.shape]
    return grey if zoom >= 1 else functional.interpolate(grey[None, None], size, mode="bilinear", antialias=True)[0, 0]
