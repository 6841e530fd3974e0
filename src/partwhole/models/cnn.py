"""The baselines: a convolutional network, alone and behind a spatial transformer."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.profile import Profile
from partwhole.data.transforms.resampling import sample
from partwhole.fields import ShareBelowOne, Size
from partwhole.models import recipes
from partwhole.models.abilities import Classification
from partwhole.models.base import ModelConfig
from partwhole.models.classifier import Classifier, cross_entropy
from partwhole.models.stem import Stem, StemConfig, max_input_pixels, primary_types, stem_defaults, stem_recipe
from partwhole.nn.convolution import ChannelNorm, FastConv2d
from partwhole.ops.capsules import class_mask

_PAPER_CHANNELS, _PAPER_WIDTHS = (256, 256, 128), (328, 192)
_LOCATOR_SIDE = 20  # the localisation network's input is resized to this
# Acts as a learning-rate multiplier. At the full rate the warp leaves the image, where its gradient is zero.
_WARP_SCALE = 0.03


@dataclass(frozen=True, kw_only=True)
class CnnConfig(StemConfig):
    size: Literal["small", "paper"] = "small"  # "paper" has fixed layers, and ignores the fields that size them
    channels: Size = 32  # of the convolution that replaces the primary capsules
    width: Size = 160  # of the dense layer that replaces the class capsules
    dense_dropout: ShareBelowOne = 0.0


class Cnn(Classifier):
    """`compact` with its capsules replaced by ordinary layers of equal size, or the baseline of Sabour et al."""

    name = "cnn"
    config_class = CnnConfig
    max_input_pixels = staticmethod(max_input_pixels)

    def __init__(self, config: CnnConfig) -> None:
        super().__init__(config)
        self.stem, self.hidden = _paper_layers(config) if config.size == "paper" else _small_layers(config)
        self.dropout = nn.Dropout(config.dense_dropout)
        self.classifier = nn.Linear(_PAPER_WIDTHS[-1] if config.size == "paper" else config.width, config.num_classes)

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        sizes = {"channels": 8 * primary_types(base, profile), "width": min(16 * base.num_classes, 4096)}
        is_paper = getattr(base, "size", None) == "paper"
        return stem_defaults(base, profile) | sizes | ({"dense_dropout": 0.5} if is_paper else {})

    def recipe(self, profile: Profile) -> recipes.Recipe:
        if isinstance(self.stem, Stem):
            return stem_recipe(profile, self.stem.cost + 10 * sum(p.numel() for p in self.hidden.parameters()))
        return recipes.sabour_recipe(profile)

    def features(self, images: Tensor) -> Tensor:
        """The last hidden layer, (batch, width)."""
        self.check_images(images)
        return self.hidden(self.stem(self.config.normalised(images)))

    def forward(self, images: Tensor) -> Classification:
        """Scores are softmax probabilities, or sigmoids for a multi-label model."""
        return Classification(self._scores(self.logits(images)))

    def training_step(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        logits = self.logits(images)
        if not self.multi_label:
            return {"cross_entropy": cross_entropy(logits, targets)}, self._scores(logits)
        present = class_mask(targets, *logits.shape).float()
        total = functional.binary_cross_entropy_with_logits(logits.float(), present, reduction="sum")
        return {"cross_entropy": total / max(logits.shape[0], 1)}, self._scores(logits)

    def logits(self, images: Tensor) -> Tensor:
        return self.classifier(self.dropout(self.features(images)))

    def _scores(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multi_label else logits.softmax(1)


class Stn(Cnn):
    """`cnn` behind a spatial transformer (Jaderberg et al. 2015): a learned affine warp that normalises the pose."""

    name = "stn"

    def __init__(self, config: CnnConfig) -> None:
        super().__init__(config)
        layers: list[nn.Module] = []
        for inputs, outputs, stride in ((config.image_shape[0], 16, 2), (16, 32, 2)):
            layers += [FastConv2d(inputs, outputs, 5, stride, 2, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        last = nn.Linear(32, 6)
        self.locator = nn.Sequential(
            *layers, nn.Flatten(), nn.Linear(32 * (_LOCATOR_SIDE // 4) ** 2, 32), nn.ReLU(), last
        )
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)

    def hidden_weights(self) -> list[Tensor]:
        return [weight for weight in super().hidden_weights() if weight is not self.locator[0].weight]

    def warp(self, images: Tensor) -> Tensor:
        """The images after the predicted affine warp, which is the identity at initialisation."""
        self.check_images(images)
        small = functional.interpolate(self.config.normalised(images), (_LOCATOR_SIDE,) * 2, mode="bilinear")
        residual = (_WARP_SCALE * self.locator(small).to(images.dtype)).tanh().unflatten(1, (2, 3))
        y, x = ((2 * torch.arange(side, device=images.device) + 1) / side - 1 for side in images.shape[2:])
        points = torch.stack(torch.broadcast_tensors(x, y[:, None], x.new_ones(())), 2).to(images)
        return sample(images, points[..., :2] + (residual[:, None, None] * points[:, :, None]).sum(4))

    def features(self, images: Tensor) -> Tensor:
        return super().features(self.warp(images))


def _small_layers(config: CnnConfig) -> tuple[nn.Module, nn.Module]:
    stem = Stem(config)
    convolution = FastConv2d(stem.channels, config.channels, stem.kernel, 1, stem.padding, bias=False)
    dense = nn.Linear(config.channels * math.prod(convolution.output_size(*stem.size)), config.width)
    return stem, nn.Sequential(convolution, ChannelNorm(config.channels), nn.ReLU(), nn.Flatten(), dense, nn.ReLU())


def _paper_layers(config: CnnConfig) -> tuple[nn.Module, nn.Module]:
    channels, *size = config.image_shape
    pairs = itertools.pairwise((channels, *_PAPER_CHANNELS))
    stem = nn.Sequential(*(FastConv2d(*pair, 5, padding=2, rectify=True) for pair in pairs))
    pairs = itertools.pairwise((_PAPER_CHANNELS[-1] * math.prod(size), *_PAPER_WIDTHS))
    return stem, nn.Sequential(nn.Flatten(), *(layer for pair in pairs for layer in (nn.Linear(*pair), nn.ReLU())))
