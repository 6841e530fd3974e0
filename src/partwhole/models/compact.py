"""The default model, of our own design: a small convolutional stem and routed capsules, which train fast on a CPU."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic

from partwhole.data.profile import Profile
from partwhole.fields import Size, Widths
from partwhole.models.base import ModelConfig
from partwhole.models.capsule_classifier import CapsuleClassifier, CapsuleConfig, decoder_defaults
from partwhole.models.recipes import Recipe
from partwhole.models.stem import Stem, StemConfig, max_input_pixels, primary_types, stem_defaults, stem_recipe
from partwhole.nn import ConvCapsules, PrimaryCapsules


@dataclass(frozen=True, kw_only=True)
class CompactConfig(StemConfig, CapsuleConfig):
    capsule_layers: Annotated[int, pydantic.Field(ge=0, le=32)] = 0  # `ConvCapsules` above the primary capsules
    primary_types: Size = 4
    decoder_widths: Widths = (256, 256)


class Compact(CapsuleClassifier):
    name = "compact"
    config_class = CompactConfig
    max_input_pixels = staticmethod(max_input_pixels)

    def __init__(self, config: CompactConfig) -> None:
        stem, shape, rule = Stem(config), (config.primary_types, config.primary_dim), config.routing
        primary = PrimaryCapsules(stem.channels, *shape, stem.kernel, padding=stem.padding, batch_norm=True)
        stack = [
            ConvCapsules(*shape, *shape, stem.kernel, 1, stem.kernel // 2, iterations=config.iterations, routing=rule)
            for _ in range(config.capsule_layers)
        ]
        super().__init__(config, stem, primary, stem.size, stack=stack)
        self.init_decoder()
        # Estimated multiplications per image, from which the recipe chooses the number of epochs.
        self._cost = stem.cost + sum(p.numel() for p in self.decoder.parameters()) + 10 * self.routed.matrices().numel()
        self._cost += 10 * math.prod(self.grid) * sum(p.numel() for p in self.stack.parameters())

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        fields = decoder_defaults(base, profile) | stem_defaults(base, profile)
        fields["primary_types"] = primary_types(base, profile)
        return fields if profile is None or profile.drawings else fields | {"cross_entropy_weight": 1.0}

    def recipe(self, profile: Profile) -> Recipe:
        return stem_recipe(profile, self._cost)
