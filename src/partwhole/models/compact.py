"""Our default: a small convolutional stem under routed capsules, for accuracy per minute on a CPU."""

import math
from dataclasses import dataclass
from typing import Annotated

import pydantic
from torch import nn

from partwhole.data.augment import Augmentation
from partwhole.models.base import Recipe, Size, Weight
from partwhole.models.capsule_classifier import CapsuleClassifier, CapsuleConfig
from partwhole.nn import PrimaryCapsules
from partwhole.nn.convolution import FastConv2d

Stage = Annotated[tuple[Size, ...], pydantic.Field(min_length=1)]

_MOST_CELLS = 9  # along an axis of the stem's output; a longer one is halved


@dataclass(frozen=True, kw_only=True)
class CompactConfig(CapsuleConfig):
    # The channels of each convolution, with pooling between stages. By default, as many as the image needs.
    stages: tuple[Stage, ...] = ()
    primary_types: Size = 4
    decoder_widths: tuple[Size, ...] = (256, 256)
    reconstruction_weight: Weight = 0.005

    def __post_init__(self) -> None:
        if not self.stages:
            halvings = math.ceil(math.log2(max(self.image_shape[1:]) / _MOST_CELLS))
            object.__setattr__(self, "stages", ((32, 48), *[(64,)] * (halvings - 2), (96, 96)))


class Compact(CapsuleClassifier):
    name = "compact"
    config_class = CompactConfig
    recipe = Recipe(
        epochs=10,
        batch_size=128,
        learning_rate=1e-2,
        weight_decay=0.02,
        muon_rate=0.04,
        schedule="triangular",
        augmentation=Augmentation(shift=2, rotation=15, scale=0.15, shear=0.15),
    )

    def __init__(self, config: CompactConfig) -> None:
        channels, height, width = config.image_shape
        stride = (1 + (height > 2 * _MOST_CELLS), 1 + (width > 2 * _MOST_CELLS))
        layers: list[nn.Module] = []
        for number, stage in enumerate(config.stages):
            if number:
                # Pooling ahead of the normalisation and the ReLU leaves them a quarter of the work.
                window = (1 + (height > _MOST_CELLS), 1 + (width > _MOST_CELLS))
                layers.insert(-2, nn.MaxPool2d(window, ceil_mode=True))
                height, width = math.ceil(height / window[0]), math.ceil(width / window[1])
            for outputs in stage:
                shape = (3, 1, 1) if layers else (5, stride, 2)
                convolution = FastConv2d(channels, outputs, *shape, bias=False)
                layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
                channels, (height, width) = outputs, convolution.output_size(height, width)

        padding = (int(height < 5), int(width < 5))
        primary = PrimaryCapsules(channels, config.primary_types, config.primary_dim, 3, 1, padding, batch_norm=True)
        super().__init__(config, nn.Sequential(*layers), primary, (height, width))

        # The decoder's input is one short vector, and with the usual small weights it draws only class means.
        nn.init.uniform_(self.decoder.layers[0].weight, -1.7, 1.7)  # type: ignore[arg-type]
        nn.init.constant_(self.decoder.layers[-2].bias, -2.0)  # type: ignore[arg-type]
