"""The frozen backbone under the columns."""

import functools
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from partwhole.data.transforms.input_transform import size_of
from partwhole.models.backbone import Backbone, completed_statistics
from partwhole.models.image_processor import PixelStatistics
from partwhole.models.photo_glom.config import PhotoGlomConfig
from partwhole.models.photo_glom.features import digest, grid_size, on_grid


class Encoder(nn.Module):
    """Maps images of any size to features (batch, rows, columns, features) for each of the config's layers."""

    def __init__(self, config: PhotoGlomConfig, stored: str | Path | None) -> None:
        """`stored` is a run's backbone. It is not checked again, so that the run's outputs never change.

        `self.config` has the fields that are measured from the backbone filled in.
        """
        super().__init__()
        self.backbone = Backbone(stored or config.backbone)
        self.config = config if stored else self._measured(config)

    def forward(self, images: Tensor) -> list[Tensor]:
        config, grid = self.config, grid_size(size_of(images), self.config.columns)
        layers = self.backbone.layer_features(images, self._input_size(grid), self._statistics, config.layers)
        return [on_grid(features, grid) for features in layers]

    def features(self) -> int:
        """How many a column gets, over all layers."""
        side = self.config.backbone_size or (2 * self.backbone.patch_size,) * 2
        with torch.device("cpu"):  # even while the model around it is built on the meta device
            layers = self.backbone.layer_features(torch.zeros(1, 3, *side), side, self._statistics, self.config.layers)
        return sum(layer.shape[1] for layer in layers)

    def cache_keys(self, size: tuple[int, int]) -> list[object]:
        """All that each layer's features depend on, besides the pixels of the image, which has this size."""
        grid = grid_size(size, self.config.columns)
        shared = self._weights_digest, tuple(self._statistics), self._input_size(grid), grid
        return [(*shared, layer) for layer in self.config.layers]

    @functools.cached_property
    def _weights_digest(self) -> str:
        return digest(list(self.backbone.state_dict().values()))

    @property
    def _statistics(self) -> PixelStatistics:
        return PixelStatistics(self.config.mean, self.config.std, self.config.channel_order or "rgb")

    def _input_size(self, grid: tuple[int, int]) -> tuple[int, int]:
        patch = self.backbone.patch_size
        return self.config.backbone_size or (patch * grid[0], patch * grid[1])

    def _measured(self, config: PhotoGlomConfig) -> PhotoGlomConfig:
        oblong = 6 * self.backbone.patch_size, 8 * self.backbone.patch_size
        size = self.backbone.checked_size(config.backbone_size or oblong)
        config = replace(config, backbone_commit=self.backbone.commit, backbone_size=None if size == oblong else size)
        mean, std, order = completed_statistics(config.backbone, config.mean, config.std, config.channel_order)
        return replace(config, mean=mean, std=std, channel_order=order)
