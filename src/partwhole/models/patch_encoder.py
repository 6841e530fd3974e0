"""A frozen backbone's features on a grid of patches, from several of its layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pydantic
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.transforms.input_transform import Size, size_of
from partwhole.errors import InputError
from partwhole.fields import Positive, Side
from partwhole.models.backbone import Backbone, completed_statistics
from partwhole.models.backbone_source import fetch_pinned
from partwhole.models.base import FROZEN, ModelConfig
from partwhole.models.image_processor import ChannelOrder, PixelStatistics

Layers = Annotated[tuple[Annotated[int, Field(le=-1)], ...], Field(min_length=1, max_length=8)]


@dataclass(frozen=True, kw_only=True)
class PatchEncoderConfig(ModelConfig):
    backbone: str = "facebook/dinov2-small"  # a folder, NAME or NAME@REVISION
    layers: Layers = (-1,)

    # Measured from the backbone, unless they are given.
    mean: tuple[pydantic.FiniteFloat, ...] = ()
    std: tuple[Positive, ...] = ()
    channel_order: ChannelOrder | None = None
    backbone_size: tuple[Side, Side] | None = None  # for a backbone of fixed input size
    backbone_commit: str | None = None  # on the Hub. A run without a copy of the backbone fetches this one.

    def __post_init__(self) -> None:
        if not {len(self.mean), len(self.std)} <= {0, 1, 3}:
            raise InputError("A backbone normalises by mean and std; give each one value, or one for each colour.")
        if self.image_shape[0] not in (1, 3):
            raise InputError(
                f"A backbone takes 1 or 3 channels, not {self.image_shape[0]}; set channels to one of them."
            )


class PatchEncoder(nn.Module):
    def __init__(self, config: PatchEncoderConfig, stored: str | Path | None) -> None:
        """`stored` is a run's backbone. It is not checked again, so that the run's outputs never change.

        `self.config` has the fields that are measured from the backbone filled in.
        """
        super().__init__()
        self.backbone = Backbone(stored or config.backbone)
        self.config: Any = config if stored else self._measured(config)

    def forward(self, images: Tensor, grid: Size, layers: Sequence[int] = ()) -> list[Tensor]:
        """Features (batch, *grid, features) for each layer, by default the config's, from images of any size."""
        size, layers = self.input_size(grid), layers or self.config.layers
        return [_on_grid(each, grid) for each in self.backbone.layer_features(images, size, self.statistics, layers)]

    def widths(self) -> list[int]:
        """How many features each layer has."""
        side = self.config.backbone_size or (2 * self.backbone.patch_size,) * 2
        with torch.device("cpu"):  # even while the model around it is built on the meta device
            layers = self.backbone.layer_features(torch.zeros(1, 3, *side), side, self.statistics, self.config.layers)
        return [layer.shape[1] for layer in layers]

    @property
    def statistics(self) -> PixelStatistics:
        return PixelStatistics(self.config.mean, self.config.std, self.config.channel_order or "rgb")

    def input_size(self, grid: Size) -> Size:
        patch = self.backbone.patch_size
        return self.config.backbone_size or (patch * grid[0], patch * grid[1])

    def _measured(self, config: PatchEncoderConfig) -> PatchEncoderConfig:
        oblong = 6 * self.backbone.patch_size, 8 * self.backbone.patch_size
        size = self.backbone.checked_size(config.backbone_size or oblong)
        config = replace(config, backbone_commit=self.backbone.commit, backbone_size=None if size == oblong else size)
        mean, std, order = completed_statistics(config.backbone, config.mean, config.std, config.channel_order)
        return replace(config, mean=mean, std=std, channel_order=order)


def stored_backbone(config: PatchEncoderConfig, run: Path) -> Path:
    """The folder of a run's backbone: its own copy, or else the Hub's."""
    if (run / FROZEN).is_dir():
        return run / FROZEN
    if config.backbone_commit is None:
        raise InputError(f"{run} is missing its subfolder {FROZEN}; restore it from a copy.")
    return fetch_pinned(config.backbone, config.backbone_commit)


def grid_size(size: Sequence[float], cells: int) -> Size:
    """The (rows, columns) of a grid of at most that many cells, with about the proportions of (height, width)."""
    short = max(round(math.sqrt(cells * min(size) / max(size))), 1)
    return (short, cells // short) if size[0] <= size[1] else (cells // short, short)


def _on_grid(features: Tensor, grid: Size) -> Tensor:
    """From (batch, features, rows, columns) of any resolution to (batch, *grid, features)."""
    if size_of(features) != grid:
        features = functional.interpolate(features, grid, mode="bilinear")
    return features.permute(0, 2, 3, 1)
