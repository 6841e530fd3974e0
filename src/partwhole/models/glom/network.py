"""The MLPs that all columns share, and one update step."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from partwhole.data.transforms.background import background_distance
from partwhole.models.glom.columns import Columns, normalize, patch_mask, patchify, receptive_fields
from partwhole.models.glom.config import GlomConfig
from partwhole.runtime.transfer import tensor_like

_INITIAL_BETA = 4.0  # the inverse temperature of attention
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
# Learning-rate multipliers: Adam's step ignores a parameter's scale, so storing p / k makes p learn k times as fast.
_LOG_LR_SCALE, _FREQUENCY_LR_SCALE = 3.0, 0.3


class Update(NamedTuple):
    states: list[Tensor]  # each level's packed vectors (count, dim), in the local frame
    predictions: list[tuple[Tensor, Tensor]]  # each bottom-up or top-down prediction, and its level's new state


class Network(nn.Module):
    """GLOM's parameters. Their attribute names are the keys of stored weights.

    Attributes:
        read, draw: the pixel encoder and the pixel decoder, below the lowest level.
        upward, downward: the bottom-up and the top-down MLP between each level and the next.
        paced_frequencies: the learned rotary frequencies, divided by their learning-rate multiplier.
    """

    def __init__(self, config: GlomConfig) -> None:
        super().__init__()
        self.config, dim = config, config.dim
        pixels = config.image_shape[0] * config.patch**2
        # The scene level's MLPs are narrower: they carry little information, and would double the cost of a step.
        widths = [config.width] * (config.levels - 1 - config.has_scene) + [config.width // 4] * config.has_scene
        self.read = _mlp((pixels + 1) * (2 * config.receptive_radius + 1) ** 2, config.width, config.width, dim)
        self.draw = _mlp(dim, config.width, pixels)
        self.upward = nn.ModuleList(_mlp(dim, width, width, dim) for width in widths)
        self.downward = nn.ModuleList(_mlp(dim, width, width, dim) for width in widths)
        self.log_weights = nn.Parameter(torch.zeros(config.levels, 4))  # of the four contributions in `update`
        self.log_betas = nn.Parameter(torch.zeros(config.levels))

        # The 2-D rotary frequencies start on a golden-angle spiral, which covers all directions and has no period.
        pair = torch.arange(dim // 2) + 0.5
        spiral = pair / len(pair) * torch.stack([(pair * _GOLDEN_ANGLE).cos(), (pair * _GOLDEN_ANGLE).sin()])
        highest = torch.tensor(config.per_level(*config.frequencies)).view(-1, 1, 1)
        self.paced_frequencies = nn.Parameter(highest * spiral / _FREQUENCY_LR_SCALE)

    @property
    def frequencies(self) -> Tensor:
        """Rotary frequencies, (levels, 2, dim / 2). The scene level's are zero, as it does not depend on position."""
        learned = self.paced_frequencies * (_FREQUENCY_LR_SCALE * self.config.location)
        return torch.cat([learned, torch.zeros_like(learned[:1])]) if self.config.has_scene else learned

    def columns(self, mask: Tensor, columns_class: type[Columns] = Columns) -> Columns:
        return columns_class(mask, self.frequencies, self.config.attention_windows)

    def foreground_mask(self, images: Tensor) -> Tensor:
        """bool (batch, rows, columns): the patches with a pixel that is not background. Without a background, all."""
        config = self.config
        # A limit of -1 matches no pixel, since `background_distance` is a distance from the background colour.
        limit = -1 if config.background is None else config.background_threshold
        is_background = background_distance(images, config.background or (0,)) <= limit
        return patch_mask(~is_background, config.patch)

    def encode_pixels(self, images: Tensor, hidden: Tensor, columns: Columns) -> Tensor:
        """The lowest level's bottom-up prediction, which is the same at every step.

        `hidden` (batch, rows, columns) marks patches to blank out. The encoder gets that mask as an extra channel.
        """
        centred = images - tensor_like(self.config.background or (0.5,), images).view(-1, 1, 1)
        patches = patchify(centred, self.config.patch).masked_fill(hidden[:, None], 0)
        patches = torch.cat([patches, hidden[:, None]], 1)
        return self.read(receptive_fields(patches, columns, self.config.receptive_radius)).to(self.log_weights.dtype)

    def forward(self, columns: Columns, encoded: Tensor, states: Sequence[Tensor] | None) -> Update:
        """One update step, given the output of `encode_pixels`. The first step has no `states`, and is only bottom-up.

        Each level reads the already updated level below it, so the input reaches the top within one step.
        """
        new_states: list[Tensor] = []
        predictions: list[tuple[Tensor, Tensor]] = []
        for level, name in enumerate(self.config.level_names):
            from_below = encoded
            if level:
                # The scene's input is detached, or its loss would pull all wholes of an image together.
                below = new_states[-1].detach() if name == "scene" else new_states[-1]
                from_below = self.predict(self.upward[level - 1], below)
            state, level_predictions = self.update(columns, level, from_below, states)
            new_states.append(state)
            predictions += [(prediction, state) for prediction in level_predictions]
        return Update(new_states, predictions)

    def update(
        self, columns: Columns, level: int, from_below: Tensor, states: Sequence[Tensor] | None
    ) -> tuple[Tensor, list[Tensor]]:
        """One level's new state, and the MLPs' predictions of it.

        The state is the normalised, weighted sum of the bottom-up prediction, the top-down prediction, the previous
        state and lateral attention.
        """
        if states is None:
            return normalize(from_below), [from_below]
        config, predictions = self.config, [from_below]
        bottom_up, top_down, persistence, lateral = self.contribution_weights(level)

        total = (bottom_up * from_below).addcmul(states[level], persistence)
        if config.top_down and level + 1 < config.levels:
            predictions.append(self.predict(self.downward[level], states[level + 1]))
            total = total.addcmul(predictions[1], top_down)
        if config.lateral:
            total = total.addcmul(columns.attend(states[level], level, self.beta(level)), lateral)
        return normalize(total), predictions

    def contribution_weights(self, level: int) -> Tensor:
        """Of the bottom-up prediction, the top-down prediction, the previous state and lateral attention."""
        config = self.config
        # At initialisation each output coordinate of an MLP is about 1, so the vector's norm is about sqrt(dim).
        gain = 2 / math.sqrt(config.dim)
        multipliers = [gain * config.bottom_up, gain * config.top_down, config.persistence, config.lateral]
        learned = (_LOG_LR_SCALE * self.log_weights[level]).exp()
        return learned * tensor_like(multipliers, learned)

    def beta(self, level: int) -> Tensor:
        """The learned inverse temperature of a level's attention."""
        return _INITIAL_BETA * (_LOG_LR_SCALE * self.log_betas[level]).exp()

    def attention_weights(self, columns: Columns, states: Sequence[Tensor] | None) -> list[Tensor]:
        """Each level's attention weights in the step that starts from `states`. Zeros if that step has no attention."""
        weights = []
        for level, neighbourhood in enumerate(columns.neighbourhoods):
            if states is None or not self.config.lateral:
                side = 2 * neighbourhood.radius + 1
                weights.append(self.log_betas.new_zeros(*columns.mask.shape, side, side))
            else:
                grid = columns.unpack(columns.to_global(states[level], level))
                weights.append(neighbourhood.weights(grid, self.beta(level)))
        return weights

    def predict(self, mlp: nn.Module, local: Tensor) -> Tensor:
        """Apply an MLP to unit vectors, scaled so that each coordinate is about 1."""
        return mlp(local * math.sqrt(self.config.dim)).to(local.dtype)


def _mlp(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [linear := nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        nn.init.kaiming_normal_(linear.weight)
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))
