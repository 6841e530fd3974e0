"""The convolutions that `compact` and its baselines share, and how they are sized and trained."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic
from torch import nn

from partwhole.data.profile import Profile
from partwhole.fields import ShareBelowOne, Size
from partwhole.models import recipes
from partwhole.models.base import ModelConfig
from partwhole.models.classifier import ClassifierConfig
from partwhole.nn.convolution import FastConv2d, GlobalAvgMaxPool
from partwhole.nn.fusion import FusedSequential

Stage = Annotated[tuple[Size, ...], pydantic.Field(min_length=1, max_length=64)]

_MAX_GRID_SIDE = 9  # an axis of the feature map that is longer than this is halved
_FEW_IMAGES = 100  # a class with fewer images than this overfits without dropout
_TRAINING_BUDGET = 20e12  # multiplications in a default training run: about seven minutes on two cores
_COST_PER_ACTIVATION = 450  # normalising and copying one activation takes as long as this many multiplications


@dataclass(frozen=True, kw_only=True)
class StemConfig(ClassifierConfig):
    stages: Annotated[tuple[Stage, ...], pydantic.Field(min_length=1, max_length=16)]  # each convolution's channels
    stride: Annotated[int, pydantic.Field(ge=1, le=5)] = 2  # of the first convolution, on axes over 18 pixels
    global_pool: bool = False  # whether the stem ends in global pooling, which discards position
    dropout: ShareBelowOne = 0.0  # of the stem's output


class Stem(FusedSequential):
    """Stages of convolution, batch normalisation and ReLU, with max pooling between stages.

    Attributes:
        channels, size: the output's channels and (height, width).
        kernel, padding: what the next convolution should use on that output.
        cost: the estimated cost of one image, in multiplications.
    """

    def __init__(self, config: StemConfig) -> None:
        channels, height, width = config.image_shape
        stride = tuple(config.stride if length > 2 * _MAX_GRID_SIDE else 1 for length in (height, width))
        layers: list[nn.Module] = []
        cost = 0
        for number, stage in enumerate(config.stages):
            if number:
                # Pooling ahead of the normalisation and the ReLU leaves them a quarter of the work.
                window = (1 + (height > _MAX_GRID_SIDE), 1 + (width > _MAX_GRID_SIDE))
                layers.insert(-2, nn.MaxPool2d(window, ceil_mode=True))
                height, width = math.ceil(height / window[0]), math.ceil(width / window[1])
            for outputs in stage:
                geometry = (3, 1, 1) if layers else (5, stride, 2)
                convolution = FastConv2d(channels, outputs, *geometry, bias=False)
                layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
                channels, (height, width) = outputs, convolution.output_size(height, width)
                cost += height * width * (convolution.weight.numel() + outputs * _COST_PER_ACTIVATION)
        if config.global_pool:
            layers.append(GlobalAvgMaxPool())
            channels, height, width = 2 * channels, 1, 1
        super().__init__(*layers, nn.Dropout(config.dropout))
        self.channels, self.size, self.cost = channels, (height, width), cost
        self.kernel, self.padding = (1, (0, 0)) if config.global_pool else (3, (int(height < 5), int(width < 5)))


def max_input_pixels(images: int) -> int:
    """The largest default image area. A small data set leaves time for more resolution, which small defects need."""
    return min(max(20_000_000 // images, 128 * 128), 192 * 192)


def stem_defaults(base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
    """Default `StemConfig` fields for this image size and, if its `profile` is known, this data set."""
    halvings = math.ceil(math.log2(max(base.image_shape[1:]) / _MAX_GRID_SIDE))
    if halvings > 4 and profile and not (profile.aligned or profile.drawings):
        halvings -= 1  # global pooling follows, so the last feature map may be larger
    fields: dict[str, Any]
    if halvings <= 2 and profile and profile.drawings and profile.multi_label:
        fields = {"stages": ((32,), (64,), (128, 128)), "stride": 1}  # overlapping strokes need the full resolution
    elif halvings <= 2 and (profile is None or profile.drawings):
        fields = {"stages": ((32, 48), (96, 96))}  # line drawings keep their accuracy at stride 2
    elif halvings <= 2:
        fields = {"stages": ((32,), (48,), (96, 96)), "stride": 1}
    else:
        widths = (32, 48) if halvings == 3 else (*[16] * (halvings - 3), 32, 64)
        fields = {"stages": (*[(width,) for width in widths], (96, 96))}
    if profile is not None:
        fields |= {"mean": profile.mean, "std": profile.std}
    if profile is None or profile.drawings:
        return fields
    dropout = 0.2 if profile.aligned else 0.3 if min(profile.counts) < _FEW_IMAGES else 0.0
    return fields | {"normalisation": "set", "global_pool": not profile.aligned, "dropout": dropout}


def primary_types(base: ModelConfig, profile: Profile | None) -> int:
    """Primary capsules per position. Global pooling leaves one position, which then needs more of them."""
    if profile is None or profile.drawings or profile.aligned:
        return 4
    return 16 if base.num_classes <= 50 else 32


def stem_recipe(profile: Profile, cost: int) -> recipes.Recipe:
    """Training defaults that fit a fixed compute budget, given one image's `cost` in multiplications."""
    return recipes.Recipe(
        epochs=recipes.epochs_for(profile, views=_TRAINING_BUDGET / cost),
        batch_size=recipes.batch_size_for(profile),
        learning_rate=1e-2,
        weight_decay=0.02,
        muon_learning_rate=0.04,
        schedule="triangular",
        augmentation=recipes.augmentation_for(profile),
        balance=recipes.balance_for(profile),
    )
