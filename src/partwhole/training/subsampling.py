"""Leaving images out where `--minutes` has no time for them all."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from partwhole.data.dataset import Split, even_sample, hold_out
from partwhole.runtime.display import Display
from partwhole.runtime.distributed import DistributedContext
from partwhole.training.checkpoint import Checkpoint

_TIMED_IMAGES = 16
_MIN_SECONDS = 10  # a stage that takes less is never cut short


@dataclass(frozen=True)
class Subsampler:
    """Decides what fraction of the images each slow stage has time for. All processes agree, as does a resumed run."""

    fractions: dict[str, float]  # by stage
    is_balanced: bool  # False only to resume a run of format version 1, which took the same fraction of every class
    context: DistributedContext
    display: Display

    @classmethod
    def create(cls, resumed: Checkpoint | None, context: DistributedContext, display: Display) -> "Subsampler":
        if resumed and (training := resumed.config.training):
            return cls(dict(training.subsample_fractions), training.balanced_subsample, context, display)
        return cls({}, True, context, display)

    def within(
        self, splits: dict[str, Split], work: Callable[[Split], object], seconds: float, stage: str
    ) -> dict[str, Split]:
        """As much of each split as `work` gets through in `seconds`. The commonest classes lose images first."""
        if (fraction := self.fraction(splits, work, seconds, stage)) >= 1:
            return splits
        self.display.warn(
            f"{stage} all the images would take too long, so about {fraction:.0%} of them are used, with those of the "
            "commonest classes left out first; allow more minutes to use them all."
        )
        if not self.is_balanced:
            return {name: hold_out(split, 1 - fraction, seed=0)[0] for name, split in splits.items()}
        return {name: split.take(balanced_sample(split, fraction)) for name, split in splits.items()}

    def fraction(self, splits: dict[str, Split], work: Callable[[Split], object], seconds: float, stage: str) -> float:
        """The fraction of the images that `work` gets through in `seconds`, estimated by timing it on a few."""
        few = splits["train"].take(even_sample(splits["train"], _TIMED_IMAGES))
        work(few.take(torch.tensor([0])))  # warm-up
        start = time.monotonic()
        work(few)
        (needed,) = self.context.all_max((time.monotonic() - start) / len(few) * sum(map(len, splits.values())))
        seconds = max(seconds, _MIN_SECONDS)
        return self.fractions.setdefault(stage.lower(), seconds / max(needed, seconds))


def balanced_sample(split: Split, fraction: float) -> Tensor:
    """The sorted indices of about `fraction` of the images, with at least one of each class."""
    return even_sample(split, max(round(fraction * len(split)), len(split.strata().unique()))).sort().values
