"""Leaving images out where `--minutes` has no time for them all."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from partwhole.data.dataset import Split, even_sample, hold_out
from partwhole.runtime.display import Display
from partwhole.runtime.team import Team

_TRIAL_IMAGES = 16


@dataclass(frozen=True)
class Rations:
    """The shares of the images that there is time for. All processes take the same, and so does a resumed run."""

    shares: dict[str, float]
    is_even: bool  # False only to resume a run of the first release, which took the same share of every class
    team: Team
    display: Display

    def affordable(
        self, splits: dict[str, Split], work: Callable[[Split], object], seconds: float, doing: str
    ) -> dict[str, Split]:
        """As much of each split as `work` gets through in `seconds`. The commonest classes lose images first."""
        if (share := self.share(splits, work, seconds, doing)) >= 1:
            return splits
        self.display.warn(
            f"{doing} all the images would take too long, so about {share:.0%} of them are used, with those of the "
            "commonest classes left out first; allow more minutes to use them all."
        )
        if not self.is_even:
            return {name: hold_out(split, 1 - share, seed=0)[0] for name, split in splits.items()}
        return {name: split.take(even_share(split, share)) for name, split in splits.items()}

    def share(self, splits: dict[str, Split], work: Callable[[Split], object], seconds: float, doing: str) -> float:
        """Going by a trial."""
        trial = splits["train"].take(even_sample(splits["train"], _TRIAL_IMAGES))
        work(trial.take(torch.tensor([0])))  # the first call is slow
        start = time.monotonic()
        work(trial)
        (needed,) = self.team.highest((time.monotonic() - start) / len(trial) * sum(map(len, splits.values())))
        return self.shares.setdefault(doing.lower(), max(seconds, 10) / max(needed, seconds, 10))


def even_share(split: Split, share: float) -> Tensor:
    """The indices, in order, of about `share` of the images, and of at least one of each class."""
    return even_sample(split, max(round(share * len(split)), len(split.strata().unique()))).sort().values
