"""The network of Sabour, Frosst and Hinton 2017, section 4."""

from dataclasses import dataclass

from partwhole.data.augment import Augmentation
from partwhole.errors import InputError
from partwhole.models.base import Recipe, Size
from partwhole.models.capsule_classifier import CapsuleClassifier, CapsuleConfig
from partwhole.nn import PrimaryCapsules
from partwhole.nn.convolution import FastConv2d

_KERNEL = 9


@dataclass(frozen=True, kw_only=True)
class CapsNetConfig(CapsuleConfig):
    channels: Size = 256


class CapsNet(CapsuleClassifier):
    name = "capsnet"
    config_class = CapsNetConfig
    recipe = Recipe(
        epochs=15, batch_size=128, learning_rate=1e-3, schedule="exponential", augmentation=Augmentation(shift=2)
    )

    def __init__(self, config: CapsNetConfig) -> None:
        channels, height, width = config.image_shape
        if min(height, width) < (least := 2 * _KERNEL - 1):
            raise InputError(
                f"capsnet needs images of at least {least}×{least}, and these are {height}×{width}; use compact."
            )
        stem = FastConv2d(channels, config.channels, _KERNEL, rectify=True)
        primary = PrimaryCapsules(config.channels, config.primary_types, config.primary_dim, _KERNEL, stride=2)
        super().__init__(config, stem, primary, stem.output_size(height, width))
