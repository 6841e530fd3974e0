"""Checking the values that users and files give to configs and options."""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import Field

from partwhole.errors import InputError

MAX_SIDE = 2048

T = TypeVar("T")
Size = Annotated[int, Field(ge=1, le=65_536)]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Widths = Annotated[tuple[Size, ...], Field(max_length=64)]
Iterations = Annotated[int, Field(ge=1, le=100)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
ShareBelowOne = Annotated[float, Field(ge=0, lt=1)]

_FROM_THE_DATA = ("image_shape", "num_classes")


@functools.lru_cache(maxsize=64)  # building one takes as long as decoding a photograph
def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(kind)


def validated(kind: type[T], fields: Mapping[str, Any], owner: str) -> T:
    """A dataclass from values as users or files give them, or an error that names the first bad one."""
    try:
        return _adapter(kind).validate_python(fields)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "unexpected_keyword_argument":
            keys = [name for name in kind.__dataclass_fields__ if name not in _FROM_THE_DATA]  # type: ignore[attr-defined]
            known = f"; the keys are {', '.join(keys)}" if len(first["loc"]) == 1 else ""
            raise InputError(f"The key {key!r} is unknown to {owner}{known}.") from None
        if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
            raise cause from None
        if first["type"] == "missing":
            raise InputError(f"A value for {key!r} is missing from {owner}.") from None
        raise InputError(f"{key} is {first['input']!r} in {owner}, but {first['msg'].lower()}.") from None
