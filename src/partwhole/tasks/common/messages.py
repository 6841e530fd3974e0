"""The requests that the explorer's page sends, and the encoding of tensors in both directions."""

import base64
import binascii
import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from partwhole.errors import InputError

Index = Annotated[int, Field(ge=0, le=2**24)]
Amount = Annotated[float, Field(ge=-4096, le=4096)]
Box = tuple[Index, Index, Index, Index]  # top, left, bottom, right
Change = Literal["right", "down", "rotation", "scale", "shear"]


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Picture(_Message):
    shape: tuple[Index, Index, Index]
    data: str  # little-endian float32, in base 64

    def tensor(self) -> Tensor:
        try:
            values = np.frombuffer(base64.b64decode(self.data), "<f4")
        except (binascii.Error, ValueError) as error:
            raise InputError("The picture's pixels cannot be decoded; reload the page.") from error
        if not len(values) or len(values) != math.prod(self.shape):
            raise InputError(f"The picture has {len(values):,} values for the shape {self.shape}; reload the page.")
        return torch.from_numpy(values.astype(np.float32)).view(self.shape).nan_to_num().clamp(0, 1)


class Input(_Message):
    """An image, and what is done to it, in this order."""

    image: Picture
    shear: Annotated[float, Field(ge=-4, le=4)] = 0
    rotation: Amount = 0
    scale: Annotated[float, Field(ge=0.05, le=20)] = 1
    right: Amount = 0
    down: Amount = 0
    second: Picture | None = None
    apart: Amount = 0  # how far right and down the second lies
    cover: Box | None = None


class ViewRequest(_Message):
    """Each view reads the fields that it needs."""

    input: Input
    step: Annotated[int, Field(ge=1, le=1000)] | None = None  # of routing or settling; by default the last
    whole: Index | None = None
    part: Index | None = None
    offsets: Annotated[list[Amount], Field(max_length=1024)] = []
    sweep: Change = "rotation"
    motion: dict[str, Amount] = {}
    pixel: tuple[Index, Index] | None = None
    hidden: Box | None = None
    other: Index = 0  # the run to compare with


ViewResponse = dict[str, Any]  # JSON values and tensors
View = Callable[[Any, Tensor, ViewRequest], ViewResponse]  # is given the model and the edited image


def packed(value: Any) -> dict[str, Any]:
    """The `default` of `json.dumps`, for tensors."""
    if not isinstance(value, Tensor):
        raise TypeError(f"A {type(value).__name__} cannot be sent to the page.")
    values = value.detach().float().cpu().nan_to_num().numpy().astype("<f4")
    return {"shape": list(value.shape), "data": base64.b64encode(values.tobytes()).decode()}
