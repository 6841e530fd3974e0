"""A baseline for images of several objects: a recurrent network that takes glimpses (Ba, Mnih and Kavukcuoglu 2014).

The paper learns glimpse locations by reinforcement learning. Here they are bilinear samples, trained by gradients.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.profile import Profile
from partwhole.data.transforms.resampling import sample
from partwhole.fields import Size
from partwhole.models.abilities import Classification
from partwhole.models.base import ModelConfig
from partwhole.models.classifier import Classifier, ClassifierConfig
from partwhole.models.recipes import Recipe
from partwhole.models.stem import stem_recipe
from partwhole.nn.convolution import FastConv2d
from partwhole.ops.capsules import class_mask

_Count = Annotated[int, pydantic.Field(ge=1, le=32)]

_GLIMPSE_SIDE = 12  # in pixels
_CROP_SCALES = (0.5, 0.75)  # sides of the fine and the coarse crop, as fractions of the image's side
_GLIMPSE_COST = 4_000_000  # multiplications per glimpse
_LOCATION_SCALE = 0.2  # acts as a learning-rate multiplier for the glimpse locations


@dataclass(frozen=True, kw_only=True)
class GlimpseConfig(ClassifierConfig):
    objects: _Count = 1  # classified one after another
    glimpses: _Count = 2  # per object
    width: Size = 128


class Glimpse(Classifier):
    name = "glimpse"
    config_class = GlimpseConfig

    def __init__(self, config: GlimpseConfig) -> None:
        super().__init__(config)
        channels, width = config.image_shape[0], config.width
        self.what = nn.Sequential(
            *(
                FastConv2d(len(_CROP_SCALES) * channels, 32, 3, bias=False),
                nn.MaxPool2d(2),
                nn.GroupNorm(1, 32),
                nn.ReLU(),
            ),
            *(FastConv2d(32, 64, 3, bias=False), nn.GroupNorm(1, 64), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(64 * 9, width), nn.LayerNorm(width)),
        )
        self.where = nn.Linear(2, width)
        self.context = nn.Sequential(nn.Flatten(), nn.Linear(channels * _GLIMPSE_SIDE**2, width), nn.Tanh())
        # Only the upper LSTM sees the whole image and only the lower one classifies, so classes come from glimpses.
        self.lower, self.upper = nn.LSTMCell(width, width), nn.LSTMCell(width, width)
        self.emission = nn.Linear(width, 2)
        self.classifier = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, config.num_classes))

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        return {"objects": min(profile.max_labels, 32)} if profile else {}

    def stale_fields(self, profile: Profile) -> set[str]:
        return super().stale_fields(profile) | {"objects"}

    def recipe(self, profile: Profile) -> Recipe:
        recipe = stem_recipe(profile, _GLIMPSE_COST * self.config.objects * self.config.glimpses)
        return replace(recipe, learning_rate=5e-3, muon_learning_rate=0.02)

    def hidden_weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.ndim > 1 and min(weight.shape[:2]) >= 32]

    def forward(self, images: Tensor) -> Classification:
        """A class's score is the probability that at least one of the per-object predictions is that class."""
        self.check_images(images)
        images, predictions = self.config.normalised(images), []
        steps = (2 * torch.arange(_GLIMPSE_SIDE, device=images.device) + 1) / _GLIMPSE_SIDE - 1
        offsets = torch.cat(
            [scale * torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2) for scale in _CROP_SCALES]
        )
        context = self.context(functional.interpolate(images, (_GLIMPSE_SIDE, _GLIMPSE_SIDE), mode="bilinear"))
        lower, upper = (torch.zeros_like(context),) * 2, (context, context)
        for _ in range(self.config.objects):
            for _ in range(self.config.glimpses):
                location = (_LOCATION_SCALE * self.emission(upper[0])).tanh()
                crops = sample(images, (offsets + location[:, None, None]).to(images.dtype))
                features = self.what(crops.unflatten(2, (len(_CROP_SCALES), _GLIMPSE_SIDE)).flatten(1, 2))
                lower = self.lower(features * (1 + self.where(location)), lower)
                upper = self.upper(lower[0], upper)
            predictions.append(self.classifier(lower[0]).softmax(1))
        return Classification(1 - torch.stack([1 - prediction for prediction in predictions]).prod(0))

    def training_step(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        """Unlike the paper's loss, this one does not depend on the order in which the objects are predicted."""
        scores = self(images).scores
        present = class_mask(targets, *scores.shape)
        return {"likelihood": -(present * (scores.float() + 1e-6).log()).sum() / max(scores.shape[0], 1)}, scores
