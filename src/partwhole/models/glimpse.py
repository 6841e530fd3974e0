"""A baseline for images of several objects: a recurrent network that takes glimpses (Ba, Mnih and Kavukcuoglu 2014).

The paper learns where to look by reinforcement. Here glimpses are bilinear samples, so gradients teach that too.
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

Few = Annotated[int, pydantic.Field(ge=1, le=32)]

_SIDE = 12  # of a glimpse, in samples
_SPANS = (0.5, 0.75)  # of its fine and its coarse view, as shares of the image's side
_WORK = 4_000_000  # of a glimpse
_PACE = 0.2  # of where it looks


@dataclass(frozen=True, kw_only=True)
class GlimpseConfig(ClassifierConfig):
    objects: Few = 1  # that it names in turn
    glimpses: Few = 2  # for each
    width: Size = 128


class Glimpse(Classifier):
    name = "glimpse"
    config_class = GlimpseConfig

    def __init__(self, config: GlimpseConfig) -> None:
        super().__init__(config)
        channels, width = config.image_shape[0], config.width
        self.what = nn.Sequential(
            *(FastConv2d(len(_SPANS) * channels, 32, 3, bias=False), nn.MaxPool2d(2), nn.GroupNorm(1, 32), nn.ReLU()),
            *(FastConv2d(32, 64, 3, bias=False), nn.GroupNorm(1, 64), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(64 * 9, width), nn.LayerNorm(width)),
        )
        self.where = nn.Linear(2, width)
        self.context = nn.Sequential(nn.Flatten(), nn.Linear(channels * _SIDE**2, width), nn.Tanh())
        # Only the upper memory is given the whole image, and only the lower names classes, so it has to look.
        self.lower, self.upper = nn.LSTMCell(width, width), nn.LSTMCell(width, width)
        self.emission = nn.Linear(width, 2)
        self.classifier = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, config.num_classes))

    @classmethod
    def suited(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        return {"objects": min(profile.most_labels, 32)} if profile else {}

    def recipe(self, profile: Profile) -> Recipe:
        recipe = stem_recipe(profile, _WORK * self.config.objects * self.config.glimpses)
        return replace(recipe, learning_rate=5e-3, muon_rate=0.02)

    def hidden_weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.ndim > 1 and min(weight.shape[:2]) >= 32]

    def forward(self, images: Tensor) -> Classification:
        """A score is the chance that any of its answers is that class."""
        self.check_images(images)
        images, answers = self.config.normalised(images), []
        steps = (2 * torch.arange(_SIDE, device=images.device) + 1) / _SIDE - 1
        offsets = torch.cat([span * torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2) for span in _SPANS])
        overview = self.context(functional.interpolate(images, (_SIDE, _SIDE), mode="bilinear"))
        lower, upper = (torch.zeros_like(overview),) * 2, (overview, overview)
        for _ in range(self.config.objects):
            for _ in range(self.config.glimpses):
                place = (_PACE * self.emission(upper[0])).tanh()
                views = sample(images, (offsets + place[:, None, None]).to(images.dtype))
                seen = self.what(views.unflatten(2, (len(_SPANS), _SIDE)).flatten(1, 2))
                lower = self.lower(seen * (1 + self.where(place)), lower)
                upper = self.upper(lower[0], upper)
            answers.append(self.classifier(lower[0]).softmax(1))
        return Classification(1 - torch.stack([1 - answer for answer in answers]).prod(0))

    def examine(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        """The paper orders the labels. This loss takes the answers in any order."""
        scores = self(images).scores
        present = class_mask(targets, *scores.shape)
        return {"likelihood": -(present * (scores.float() + 1e-6).log()).sum() / max(scores.shape[0], 1)}, scores
