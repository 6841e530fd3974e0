"""Comparing an image's background with that of the training images, and cleaning up drawings to match."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.readers.images import Ground
from partwhole.data.transforms.background import Drawings, border, ground_masks
from partwhole.data.transforms.input_transform import InputTransform, size_of

FAINT = 0.05
_MOST_SEARCHED_PIXELS = 2**19


def is_unusual(images: Tensor, ground: Ground | None, drawings: Drawings | None) -> Tensor:
    """Which of the images (count, channels, height, width), in [0, 1], have another background or are blank."""
    if ground is None:
        return torch.zeros(len(images), dtype=torch.bool)
    if drawings is None:
        return ground_masks(images)["light" if ground == "dark" else "dark"]
    inks = images if ground == "dark" else 1 - images
    edge = (border(inks).flatten(1) > FAINT).float().mean(1)
    # A drawing may touch the edge, and a photograph may have a black frame, so the blank area counts too.
    blank = (inks <= FAINT).float().mean((1, 2, 3))
    is_clean = ((edge <= 0.02) & (drawings.rectangles | (blank >= 0.35))) | ((edge <= 0.25) & (blank >= 0.5))
    return ~is_clean | (images.amax((1, 2, 3)) - images.amin((1, 2, 3)) < FAINT)


def inverted_note(learned: Ground) -> str:
    other = "light" if learned == "dark" else "dark"
    return f"has a {other} ground and the model learned on {learned} ones, so its polarity"


def cleaned(
    grey: Tensor,
    ground: Ground,
    drawings: Drawings,
    size: tuple[int, int],
    may_move: bool,
    warn: Callable[[str], object],
) -> tuple[Tensor, InputTransform] | None:
    """A drawing (height, width) as white on black, and the transform to it. None if the image should stay as it is.

    Args:
        grey: the image (height, width), in [0, 1].
        size: of the model's input.
        may_move: whether the drawing may be cut out, centred and scaled.
        warn: is told what was changed, or why no drawing was found.
    """
    if grey.max() - grey.min() < FAINT:
        warn("is blank")
        return None
    ink, changes = grey if ground == "dark" else 1 - grey, []
    transform = InputTransform.axis_aligned(size_of(grey), size_of(grey))
    is_clean = not is_unusual(grey[None, None], ground, drawings)
    # A sheet on a black desk has the training images' border, so it is known only by its shape.
    may_be_sheet = may_move and grey.shape != size and not drawings.rectangles and (ink > 0.3).float().mean() > 0.1
    if not is_clean or may_be_sheet:
        from partwhole.data.transforms import drawings as search  # SciPy and scikit-image are slow to import

        small = _within(grey, _MOST_SEARCHED_PIXELS).numpy()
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
            is_inverted = found.is_dark == (ground == "dark")
            changes.append(f"{inverted_note(ground)} was inverted" if is_inverted else "had its background removed")
    if may_move and ink.shape != size and ink.any() and (framed := drawings.framed(ink, size)) is not None:
        ink, transform = framed[0], framed[1] @ transform
        changes.append("was centred and scaled like the training drawings")
    if not changes:
        return None
    warn("; it ".join(changes))
    return ink, transform


def _within(grey: Tensor, pixels: int) -> Tensor:
    zoom = math.sqrt(pixels / grey.numel())
    size = [max(1, round(zoom * length)) for length in grey.shape]
    return grey if zoom >= 1 else functional.interpolate(grey[None, None], size, mode="bilinear", antialias=True)[0, 0]
