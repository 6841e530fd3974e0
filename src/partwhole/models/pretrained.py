"""Capsules on the frozen patch features of a pretrained vision model: for photographs, and for very few images."""

import math
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.resampling import average_pool, max_pool
from partwhole.errors import InputError
from partwhole.fields import Positive, Side, Size, Weight, Widths
from partwhole.models import recipes
from partwhole.models.abilities import ActivationStats, Classification, Routing
from partwhole.models.backbone import Backbone, completed_statistics
from partwhole.models.base import FROZEN, Model
from partwhole.models.capsule_classifier import CapsuleClassifier, CapsuleConfig, stale_capsule_fields
from partwhole.models.classifier import Classifier
from partwhole.models.image_processor import ChannelOrder, PixelStatistics
from partwhole.nn import PrimaryCapsules
from partwhole.nn.capsules import RoutingRequest
from partwhole.parsing import ParseTree

_CHUNK_SIZE = 8  # images per forward pass of the backbone, which bounds its memory


@dataclass(frozen=True, kw_only=True)
class PretrainedConfig(CapsuleConfig):
    backbone: str = "facebook/dinov2-small"  # a folder, NAME or NAME@REVISION
    backbone_side: Annotated[int, pydantic.Field(ge=32, le=2048)] = 224  # images are resized to about side² pixels
    grid_size: Annotated[int, pydantic.Field(ge=1, le=64)] = 4  # patch features are pooled to this many per side
    feature_noise: Weight = 1.5  # std of the Gaussian noise added to the standardised features in training
    normalisation: Literal["set"] = "set"
    mean: tuple[pydantic.FiniteFloat, ...] = ()  # by default the backbone's own
    std: tuple[Positive, ...] = ()
    primary_types: Size = 32
    decoder_size: tuple[Size, Size] = (1, 1)  # in grid cells: the decoder reconstructs features, not pixels
    decoder_widths: Widths = (256,)
    reconstruction_weight: Weight = 0.005
    backbone_commit: str | None = None  # a record of the Hub commit that was loaded
    backbone_size: tuple[Side, Side] | None = None  # overrides `backbone_side`, for a backbone of fixed input size
    channel_order: ChannelOrder | None = None  # by default the backbone's own; a stored None means RGB

    def __post_init__(self) -> None:
        if not {len(self.mean), len(self.std)} <= {0, 1, 3}:
            raise InputError("A backbone normalises by mean and std; give each one value, or one for each colour.")


class Pretrained(Classifier):
    name = "pretrained"
    config_class = PretrainedConfig
    supports_augmentation = False  # each image's features are computed once and cached

    def __init__(self, config: PretrainedConfig, stored: Path | None = None) -> None:
        """`stored` is a run's copy of the backbone. It is not checked again, so that the run's outputs never change."""
        if config.image_shape[0] not in (1, 3):
            raise InputError(f"A backbone takes 1 or 3 channels, not {config.image_shape[0]}; train without one.")
        backbone = Backbone(stored or config.backbone)
        if stored is None:
            scaled = backbone.scaled_size(config.image_shape[1:], config.backbone_side)
            size = backbone.checked_size(config.backbone_size or scaled)
            config = replace(config, backbone_commit=backbone.commit, backbone_size=None if size == scaled else size)
        if stored is None or not (config.mean and config.std):
            mean, std, order = completed_statistics(config.backbone, config.mean, config.std, config.channel_order)
            config = replace(config, mean=mean, std=std, channel_order=order)
        super().__init__(config)
        self.backbone = backbone
        features = self.encode(torch.zeros(1, *config.image_shape, device="cpu"))
        self.head = _Head(config, tuple(features.shape[1:]))
        self.config = replace(config, weight_scale=self.head.config.weight_scale)

    @staticmethod
    def max_input_pixels(images: int) -> int:
        return PretrainedConfig.backbone_side**2

    def stale_fields(self, profile: Profile) -> set[str]:
        return super().stale_fields(profile) | stale_capsule_fields(self.config, profile)

    def recipe(self, profile: Profile) -> recipes.Recipe:
        profile = replace(profile, image_shape=self.head.config.image_shape)
        return recipes.Recipe(
            epochs=recipes.epochs_for(profile, views=30_000, min_steps=500),
            batch_size=recipes.batch_size_for(profile),
            learning_rate=1e-2,
            weight_decay=1.0,
            schedule="triangular",
            augmentation=Augmentation(),
            balance=recipes.balance_for(profile),
        )

    @classmethod
    def from_folder(cls, config: Any, folder: Path) -> "Pretrained":
        if not (folder / FROZEN).is_dir():
            raise InputError(f"{folder} is missing its subfolder {FROZEN}; restore it from a copy.")
        return cls(config, folder / FROZEN)

    def save_frozen(self, folder: Path) -> None:
        self.backbone.save(folder / FROZEN)

    @property
    def trainable_module(self) -> Model:
        return self.head

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        """Patch features, average- and max-pooled to a grid of cells, then mapped into [0, 1] like pixels."""
        self.check_images(images)
        config = self.config
        size = config.backbone_size or self.backbone.scaled_size(config.image_shape[1:], config.backbone_side)
        statistics = PixelStatistics(config.mean, config.std, config.channel_order or "rgb")
        encoded = []
        for chunk in [images] if torch.compiler.is_compiling() else images.split(_CHUNK_SIZE):
            patches = self.backbone.patch_features(chunk, size, statistics)
            grid = (min(config.grid_size, patches.shape[2]), min(config.grid_size, patches.shape[3]))
            encoded.append(torch.cat([average_pool(patches, grid), max_pool(patches, grid)], 1))
        return (torch.cat(encoded) / 2).sigmoid()

    def forward(
        self, images: Tensor, *, return_couplings: RoutingRequest = False
    ) -> Classification | tuple[Classification, list[Tensor]]:
        return self.head(self.encode(images), return_couplings=return_couplings)

    def training_step(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        return self.head.training_step(self.encode(images), targets, progress)

    def classify_with_error(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The reconstruction error is that of the pooled features, which the decoder predicts instead of pixels."""
        self.head.multi_label = self.multi_label
        return self.head.classify_with_error(self.encode(images))

    def activation_stats(self, images: Tensor) -> ActivationStats:
        return self.head.activation_stats(self.encode(images))

    def parse(self, image: Source, *, threshold: float = 0.5, max_parts: int = 12) -> ParseTree:
        """Each part's region is the grid cell of its primary capsule."""
        self.check_image(image := self.as_input(image))
        self.head.classes = self.classes
        tree = self.head.parse(self.encode(image[None])[0], threshold=threshold, max_parts=max_parts)
        return replace(tree, image=image.detach().cpu())

    def routing(self, image: Tensor) -> Routing:
        return self.head.routing(self.encode(image[None])[0])

    def saliency(self, image: Tensor, parts: Tensor) -> Tensor:
        return self.head._saliency(image, parts, parts)


class _Head(CapsuleClassifier):
    """The trainable part: a capsule classifier whose input is the encoded features."""

    name = Pretrained.name

    def __init__(self, config: PretrainedConfig, features: tuple[int, ...]) -> None:
        channels, rows, columns = features
        shared = {field.name: getattr(config, field.name) for field in fields(CapsuleConfig)}
        shared.update(image_shape=features, normalisation="none", mean=(0,), std=(1,))
        inner = CapsuleConfig(**shared)
        stem = nn.Sequential(nn.BatchNorm2d(channels, affine=False), _FeatureNoise(config.feature_noise))
        primary = PrimaryCapsules(channels, config.primary_types, config.primary_dim, 1, batch_norm=True)
        super().__init__(inner, stem, primary, (rows, columns), averaged=True)
        self.image_size = config.image_shape[1:]
        # Start near zero: with fewer images than features, training would not remove the random initial weights.
        with torch.no_grad():
            primary.conv.weight *= 0.01

    def _saliency(self, image: Tensor, parts: Tensor, directions: Tensor) -> Tensor:
        cells = functional.one_hot(parts // self.primary.types, math.prod(self.grid)).unflatten(1, self.grid)
        return functional.interpolate(cells[:, None].float(), self.image_size)[:, 0]


class _FeatureNoise(nn.Module):
    """Gaussian noise in place of image augmentation. All cells share one sample, so averaging does not cancel it."""

    def __init__(self, std: float) -> None:
        super().__init__()
        self.std = std

    def forward(self, features: Tensor) -> Tensor:
        return features + self.std * torch.randn_like(features[..., :1, :1]) if self.training else features
