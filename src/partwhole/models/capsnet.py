"""The network of Sabour, Frosst and Hinton 2017, section 4."""

from dataclasses import dataclass
from typing import Any

from partwhole.data.profile import Profile
from partwhole.errors import InputError
from partwhole.fields import Size
from partwhole.models import recipes
from partwhole.models.base import ModelConfig
from partwhole.models.capsule_classifier import CapsuleClassifier, CapsuleConfig, decoder_defaults
from partwhole.nn import PrimaryCapsules
from partwhole.nn.convolution import FastConv2d

_KERNEL = 9


@dataclass(frozen=True, kw_only=True)
class CapsNetConfig(CapsuleConfig):
    channels: Size = 256


class CapsNet(CapsuleClassifier):
    name = "capsnet"
    config_class = CapsNetConfig

    def __init__(self, config: CapsNetConfig) -> None:
        channels, height, width = config.image_shape
        if min(height, width) < (min_side := 2 * _KERNEL - 1):
            raise InputError(
                f"capsnet needs images of at least {min_side}×{min_side}, and these are {height}×{width}; use compact."
            )
        stem = FastConv2d(channels, config.channels, _KERNEL, rectify=True)
        primary = PrimaryCapsules(config.channels, config.primary_types, config.primary_dim, _KERNEL, stride=2)
        super().__init__(config, stem, primary, stem.output_size(height, width))

    @staticmethod
    def max_input_pixels(images: int) -> int:
        return 40 * 40

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        """The paper's settings for line drawings such as digits. Other images are normalised and decoded smaller."""
        if profile is None or profile.drawings:
            return {}
        normalised = {"normalisation": "set", "mean": profile.mean, "std": profile.std}
        return normalised | decoder_defaults(base, profile, CapsNetConfig.reconstruction_weight)

    def recipe(self, profile: Profile) -> recipes.Recipe:
        return recipes.sabour_recipe(profile)
