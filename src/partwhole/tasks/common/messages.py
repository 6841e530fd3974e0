"""The requests that the explorer's page sends, and the encoding of the tensors that it receives."""

import base64
from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

Index = Annotated[int, Field(ge=0, le=2**24)]
Amount = Annotated[float, Field(ge=-(2**16), le=2**16)]
Fraction = Annotated[float, Field(ge=0, le=1)]  # of the image's width or height
Box = tuple[Fraction, Fraction, Fraction, Fraction]  # top, left, bottom, right
# An x or a y in the image before it is moved, as a fraction of its side. It may lie outside the image.
Coordinate = Annotated[float, Field(ge=-16, le=16)]
Point = tuple[Coordinate, Coordinate]
ImageKey = Annotated[str, Field(max_length=80)]  # "blank", or the key of a gallery's sample or of an uploaded file
Change = Literal["right", "down", "rotation", "scale", "shear"]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Edits(_Message):
    """What is done to an image, in this order."""

    shear: Annotated[float, Field(ge=-4, le=4)] = 0
    rotation: Amount = 0
    scale: Annotated[float, Field(ge=0.05, le=20)] = 1
    right: Amount = 0  # in pixels
    down: Amount = 0
    strokes: tuple[Annotated[tuple[Point, ...], Field(min_length=1)], ...] = ()  # of the pen
    moves: Annotated[tuple[tuple[Point, Point, Fraction], ...], Field(max_length=256)] = ()  # from, to, and a radius
    apart: Amount = 0  # how far right and down a second image lies
    cover: Box | None = None


class Input(_Message):
    gallery: Index = 0  # the run whose gallery holds the images
    image: ImageKey
    second: ImageKey | None = None  # laid over the first
    edits: Edits = Edits()


class ViewOptions(_Message):
    """Each view reads the fields that it needs."""

    step: Annotated[int, Field(ge=0, le=1000)] | None = None  # of routing or settling; by default the last
    whole: Index | None = None
    part: Index | None = None
    show_part: bool = False  # whether the part is lit on the image, and not the whole
    offsets: Annotated[list[Amount], Field(max_length=1024)] = []
    sweep: Change = "rotation"
    motion: dict[str, Amount] = {}
    column: tuple[Fraction, Fraction] | None = None  # its x and y
    hidden: Box | None = None
    granularity: float = 1.0
    threshold: float | None = None
    object_scale: float | None = None  # multiplies the range of scales that is searched
    other: Index = 0  # the run to compare with


class ViewRequest(_Message):
    input: Input
    options: ViewOptions = ViewOptions()
    has_picture: bool = False  # whether the page still has the edited image from its last request


ViewResponse = dict[str, Any]  # JSON values and tensors


def packed(value: Any) -> dict[str, Any]:
    """The `default` of `json.dumps`, for tensors. The page reads uint8 as fractions of 255."""
    if not isinstance(value, Tensor):
        raise TypeError(f"A {type(value).__name__} cannot be sent to the page.")
    values = value.detach().cpu()
    if values.dtype == torch.uint8:
        dtype = "|u1"
    elif values.is_floating_point():
        dtype, values = "<f4", values.float().nan_to_num()
    else:
        dtype = "<i4"
    data = base64.b64encode(values.numpy().astype(dtype).tobytes()).decode()
    return {"shape": list(value.shape), "dtype": dtype, "data": data}
