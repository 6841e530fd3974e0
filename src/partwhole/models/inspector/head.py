"""All that the inspector learns, and its scores from the backbone's features."""

from typing import NamedTuple

import torch
from torch import Tensor

from partwhole.data.transforms.input_transform import Size
from partwhole.models.base import Model
from partwhole.models.inspector.appearance import Appearance
from partwhole.models.inspector.arrangement import Arrangement
from partwhole.models.inspector.composition import composition_errors
from partwhole.models.inspector.config import InspectorConfig
from partwhole.models.inspector.grids import blurred
from partwhole.models.inspector.parts import RESOLUTION, PartClassifier
from partwhole.models.inspector.registration import Box, Registration
from partwhole.models.patch_encoder import grid_size

CHANNELS = ("appearance", "arrangement", "composition")
_COMPOSITION_GAIN = 0.9  # areas are coarse, so only a clear change counts
PREVIEW_SIDE = 10  # the pixels that an example's picture has along a patch


class Patches(NamedTuple):
    features: Tensor  # (batch, rows, columns, features)
    colors: Tensor  # (batch, rows, columns, channels)
    is_in_view: Tensor  # (batch, rows, columns). A box that is turned may reach out of the image.


class Comparison(NamedTuple):
    errors: Tensor  # (batch, channels, rows, columns), before calibration
    parts: Tensor  # probabilities (batch, rows, columns, 1 + parts)
    nearest: Tensor  # (batch,): the example that is most like each piece


class Head(Model):
    name = "inspector"
    config: InspectorConfig
    mask: Tensor
    usual: Tensor
    levels: Tensor
    exponents: Tensor
    min_match: Tensor
    part_map: Tensor
    example_parts: Tensor
    previews: Tensor

    def __init__(self, config: InspectorConfig, features: int) -> None:
        super().__init__(config)
        channels, *size = config.image_shape
        self.box = Box(*(config.box or size))
        self.grid = rows, columns = grid_of(self.box, config.patches)
        examples, classes = config.kept_examples, config.parts + 1
        self.registration = Registration(config.image_shape, self.box) if config.box else None
        self.appearance = Appearance(features, config.kept_patches)
        self.classifier = PartClassifier(features + channels, config.parts)
        self.arrangement = Arrangement(features, classes + channels, self.grid, examples)

        self.register_buffer("mask", torch.ones(self.grid))  # 1 on the piece, and less or 0 on the background
        self.register_buffer("usual", torch.ones(len(CHANNELS), *self.grid))  # the errors of good pieces, by place
        self.register_buffer("levels", torch.ones(len(CHANNELS)))  # the median good piece's peak
        self.register_buffer("exponents", torch.ones(len(CHANNELS)))  # which give all channels one spread
        self.register_buffer("min_match", torch.zeros(()))  # below which `Inspector.find_frames` found no piece
        # The parts that have a place. Those with higher numbers lie loose.
        self.register_buffer("part_map", torch.zeros(RESOLUTION * rows, RESOLUTION * columns, dtype=torch.uint8))
        self.register_buffer("example_parts", torch.zeros(examples, rows, columns, classes))
        previews = torch.zeros(examples, channels, PREVIEW_SIDE * rows, PREVIEW_SIDE * columns, dtype=torch.uint8)
        self.register_buffer("previews", previews)

    def forward(self, patches: Patches, ignored: Tensor | None = None, left_out: int | None = None) -> Comparison:
        """`ignored` masks the memory, and `left_out` is an example to leave out."""
        parts, layouts = self.layouts(patches)
        residuals, distances = self.arrangement(layouts, left_out)
        # Background that is out of view is no defect, but a part that is out of view is missing.
        is_scored = patches.is_in_view | (self.mask == 1)
        residuals = residuals * is_scored[..., None]
        errors = [
            blurred(self.appearance(patches.features, ignored) * self.mask * is_scored),
            blurred(residuals.square().sum(3)),
            composition_errors(parts, self.example_parts, self.part_map.long().max(), left_out),
        ]
        return Comparison(torch.stack(errors, 1), parts, distances.argmin(1))

    def layouts(self, patches: Patches) -> tuple[Tensor, Tensor]:
        """The parts' probabilities, and the layouts that the arrangement compares."""
        parts = self.classifier(patches.features, patches.colors)
        return parts, self.arrangement.layout(patches.features, parts, patches.colors) * self.mask[..., None]

    def calibrated(self, errors: Tensor, usual: Tensor | None = None) -> Tensor:
        """Maps (batch, channels, rows, columns) whose peak is about 1 on a good piece. An unused channel's is 0."""
        ratios = errors / (self.usual if usual is None else usual) / self.levels[:, None, None]
        config = self.config
        gains = errors.new_tensor([config.appearance, config.arrangement, _COMPOSITION_GAIN * config.arrangement])
        return ratios ** self.exponents[:, None, None] * gains[:, None, None]


def grid_of(box: Box, patches: int) -> Size:
    """At least three patches across, however thin the piece."""
    longest = patches / 9 * min(box)
    return grid_size([min(side, longest) for side in box], patches)
