"""The options of a training run, checked before any work is done."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


@dataclass(frozen=True, kw_only=True)
class Options:
    epochs: Count | None
    minutes: Positive | None
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    batch_size: Count | None
    learning_rate: Positive | None
    validation: Annotated[float, Field(ge=0, lt=1)]
    precision: Literal["float32", "bfloat16"]
