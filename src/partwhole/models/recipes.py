"""How a model trains, and the rules by which that follows from the data."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import pydantic

from partwhole.data.profile import Profile
from partwhole.data.transforms.augment import Augmentation

_MOST_EPOCHS = 100
_LEAST_EPOCHS = 5
MANY_IMAGES = 20_000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    epochs: int
    batch_size: int
    learning_rate: float
    schedule: Literal["exponential", "triangular"]
    augmentation: Augmentation
    weight_decay: float = 0.0
    muon_rate: float = 0.0  # above zero, Muon in place of Adam trains the model's hidden weights
    balance: float = 0.0  # from 0, which draws every image equally often, to 1, which draws every class so


def sabour_recipe(profile: Profile) -> Recipe:
    """That of Sabour et al. 2017, for their capsules and their baseline."""
    return Recipe(
        epochs=epochs_for(profile, views=15 * profile.images),
        batch_size=batch_size_for(profile),
        learning_rate=1e-3,
        schedule="exponential",
        augmentation=Augmentation(shift=2),
        balance=balance_for(profile),
    )


def batch_size_for(profile: Profile) -> int:
    """Small sets need the steps of small batches, and large images the memory."""
    by_count = 32 if profile.images < 2_000 else 64 if profile.images < 10_000 else 128
    by_memory = 2 ** int(math.log2(max(2**21 / math.prod(profile.image_shape[1:]), 8)))
    return min(by_count, by_memory)


def epochs_for(profile: Profile, views: float, least_steps: int = 300) -> int:
    """About `views` images in all, but not so many passes over a small set, nor so few steps."""
    steps = math.ceil(profile.images / batch_size_for(profile))
    least = max(_LEAST_EPOCHS, math.ceil(least_steps / steps))
    return max(least, min(round(views / profile.images), _MOST_EPOCHS))


def balance_for(profile: Profile) -> float:
    if max(profile.counts) <= 1.5 * min(profile.counts) + 1:
        return 0.0
    return 0.5 if profile.multi_label else 1.0


def augmentation_for(profile: Profile) -> Augmentation:
    shift = round(min(profile.image_shape[1:]) / 14)
    mirrors = Augmentation(**dict.fromkeys(profile.symmetries, True))  # type: ignore[arg-type]
    if profile.drawings:
        return Augmentation(shift=shift, rotation=15, scale=0.15, shear=0.15)
    if profile.images >= MANY_IMAGES:
        # A few passes over many images leave no time to learn changes that they do not have.
        return Augmentation(shift=math.ceil(shift / 2)) if profile.aligned else replace(mirrors, shift=shift)
    # Lighting may be what tells classes apart, so it changes little more than it does within one.
    brightness, contrast = min(0.1, max(profile.std), 3 * profile.lighting[0]), min(0.3, 3 * profile.lighting[1])
    lit = replace(mirrors, shift=shift, sharp=0.3, brightness=round(brightness, 3), contrast=round(contrast, 3))
    if profile.aligned:
        return replace(lit, rotation=10, zoom=0.12, scale=0.05)
    return replace(lit, zoom=0.2, fill="reflection")
