"""A model's training settings, and their defaults for a data set."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import pydantic

from partwhole.aliases import Aliased
from partwhole.data.profile import Profile
from partwhole.data.transforms.augment import Augmentation

_MAX_EPOCHS = 100
_MIN_EPOCHS = 5
MANY_IMAGES = 20_000


@dataclass(frozen=True, kw_only=True)
class Recipe(Aliased):
    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    epochs: int
    batch_size: int
    learning_rate: float
    schedule: Literal["exponential", "triangular"] = "triangular"
    augmentation: Augmentation = field(default_factory=Augmentation)
    weight_decay: float = 0.0
    muon_learning_rate: float = 0.0  # if above zero, Muon replaces AdamW for the model's `hidden_weights`
    balance: float = 0.0  # 0 samples every image equally often, and 1 every class
    steps_per_epoch: int | None = None  # if set, images repeat or are left out to fill that many full batches

    def epoch_size(self, images: int) -> int:
        """How many images an epoch draws from a training split of this many."""
        return self.steps_per_epoch * self.batch_size if self.steps_per_epoch else images


def default_recipe(profile: Profile) -> Recipe:
    epochs = epochs_for(profile, views=15 * profile.images)
    return Recipe(epochs=epochs, batch_size=batch_size_for(profile), learning_rate=3e-3)


def sabour_recipe(profile: Profile) -> Recipe:
    """That of Sabour et al. 2017, for their capsules and their baseline.

    Line drawings such as digits gain from affine augmentation, and from a learning rate that ends at zero.
    """
    return Recipe(
        epochs=epochs_for(profile, views=15 * profile.images),
        batch_size=batch_size_for(profile),
        learning_rate=1e-3,
        schedule="triangular" if profile.drawings else "exponential",
        augmentation=augmentation_for(profile) if profile.drawings else Augmentation(shift=2),
        balance=balance_for(profile),
    )


def batch_size_for(profile: Profile) -> int:
    """Smaller for a small set, to give more steps, and for large images, to fit in memory."""
    by_count = 32 if profile.images < 2_000 else 64 if profile.images < 10_000 else 128
    by_memory = 2 ** int(math.log2(max(2**21 / math.prod(profile.image_shape[1:]), 8)))
    return min(by_count, by_memory)


def epochs_for(profile: Profile, views: float, min_steps: int = 300) -> int:
    """Epochs that show about `views` images in all, within bounds, and that take at least `min_steps` steps."""
    steps = math.ceil(profile.images / batch_size_for(profile))
    least = max(_MIN_EPOCHS, math.ceil(min_steps / steps))
    return max(least, min(round(views / profile.images), _MAX_EPOCHS))


def epochs_for_steps(profile: Profile, steps: int, batch_size: int, max_epochs: int) -> int:
    """Epochs that take about that many steps, from 1 to `max_epochs`."""
    return min(max(round(steps / math.ceil(profile.images / batch_size)), 1), max_epochs)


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
        # A large set gets few epochs, too few to profit from strong augmentation.
        return Augmentation(shift=math.ceil(shift / 2)) if profile.aligned else replace(mirrors, shift=shift)
    # Lighting may be what tells classes apart, so it changes little more than it does within one.
    brightness, contrast = min(0.1, max(profile.std), 3 * profile.lighting[0]), min(0.3, 3 * profile.lighting[1])
    lit = replace(
        mirrors, shift=shift, skip_affine_prob=0.3, brightness=round(brightness, 3), contrast=round(contrast, 3)
    )
    if profile.aligned:
        return replace(lit, rotation=10, zoom=0.12, scale=0.05)
    return replace(lit, zoom=0.2, fill="reflection")
