"""The networks that all columns share, and one step of settling."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from partwhole.data.ground import ink_of
from partwhole.models.glom.columns import Columns, anywhere_in_patch, as_patches, surroundings, unit
from partwhole.models.glom.config import GlomConfig
from partwhole.runtime.transfer import beside

_FIRST_BETA = 4.0
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
# Adam moves every parameter at one pace. These set the pace of what they multiply.
_PACE_OF_LOGARITHMS, _PACE_OF_FREQUENCIES = 3.0, 0.3


class Update(NamedTuple):
    states: list[Tensor]  # of each level, (columns, dim), in the columns' own frames
    predictions: list[tuple[Tensor, Tensor]]  # each network's, with the state that it predicted


class Network(nn.Module):
    def __init__(self, config: GlomConfig) -> None:
        super().__init__()
        self.config, dim = config, config.dim
        pixels = config.image_shape[0] * config.patch**2
        # The scene's networks have little to say, and would double the cost of a step.
        widths = [config.width] * (config.levels - 1 - config.has_scene) + [config.width // 4] * config.has_scene
        self.read = _perceptron((pixels + 1) * (2 * config.sight + 1) ** 2, config.width, config.width, dim)
        self.draw = _perceptron(dim, config.width, pixels)
        self.upward = nn.ModuleList(_perceptron(dim, width, width, dim) for width in widths)
        self.downward = nn.ModuleList(_perceptron(dim, width, width, dim) for width in widths)
        self.log_weights = nn.Parameter(torch.zeros(config.levels, 4))
        self.log_betas = nn.Parameter(torch.zeros(config.levels))

        # A spiral, so that they cover all directions and no pattern repeats.
        pair = torch.arange(dim // 2) + 0.5
        spiral = pair / len(pair) * torch.stack([(pair * _GOLDEN_ANGLE).cos(), (pair * _GOLDEN_ANGLE).sin()])
        highest = torch.tensor(config.rising(*config.frequencies)).view(-1, 1, 1)
        self.paced_frequencies = nn.Parameter(highest * spiral / _PACE_OF_FREQUENCIES)

    @property
    def frequencies(self) -> Tensor:
        """(levels, 2, dim / 2). A scene is the same everywhere, so its are zero."""
        learned = self.paced_frequencies * (_PACE_OF_FREQUENCIES * self.config.location)
        return torch.cat([learned, torch.zeros_like(learned[:1])]) if self.config.has_scene else learned

    def columns(self, mask: Tensor, kind: type[Columns] = Columns) -> Columns:
        return kind(mask, self.frequencies, self.config.reaches)

    def mask(self, images: Tensor) -> Tensor:
        """(batch, rows, columns): where there is more than ground."""
        config = self.config
        is_ground = ink_of(images, config.ground or (0,)) <= (-1 if config.ground is None else config.tolerance)
        return anywhere_in_patch(~is_ground, config.patch)

    def see(self, images: Tensor, hidden: Tensor, columns: Columns) -> Tensor:
        """The lowest level's bottom-up prediction, which no step changes. `hidden` marks columns."""
        contrasts = images - beside(self.config.ground or (0.5,), images).view(-1, 1, 1)
        patches = as_patches(contrasts, self.config.patch).masked_fill(hidden[:, None], 0)
        patches = torch.cat([patches, hidden[:, None]], 1)
        return self.read(surroundings(patches, columns, self.config.sight)).to(self.log_weights.dtype)

    def forward(self, columns: Columns, seen: Tensor, states: Sequence[Tensor] | None) -> Update:
        """One step. `seen` is what `see` gave. Without `states` there is only bottom-up.

        Levels go from the bottom, each seeing the new state below it, so that news rises in one step.
        """
        new: list[Tensor] = []
        predictions: list[tuple[Tensor, Tensor]] = []
        for level, name in enumerate(self.config.level_names):
            from_below = seen
            if level:  # the scene only reads, or its loss would pull the wholes together
                from_below = self.predict(self.upward[level - 1], new[-1].detach() if name == "scene" else new[-1])
            state, guesses = self.update(columns, level, from_below, states)
            new.append(state)
            predictions += [(guess, state) for guess in guesses]
        return Update(new, predictions)

    def update(
        self, columns: Columns, level: int, from_below: Tensor, states: Sequence[Tensor] | None
    ) -> tuple[Tensor, list[Tensor]]:
        """One level's new state, as the weighted sum of its four sources, and the networks' predictions of it."""
        if states is None:
            return unit(from_below), [from_below]
        config, guesses = self.config, [from_below]
        gain = 2 / math.sqrt(config.dim)  # a network's outputs start near unit size each, and not in all
        switches = [gain * config.bottom_up, gain * config.top_down, config.persistence, config.lateral]
        learned = (_PACE_OF_LOGARITHMS * self.log_weights[level]).exp()
        bottom_up, top_down, persistence, lateral = learned * beside(switches, learned)

        total = (bottom_up * from_below).addcmul(states[level], persistence)
        if config.top_down and level + 1 < config.levels:
            guesses.append(self.predict(self.downward[level], states[level + 1]))
            total = total.addcmul(guesses[1], top_down)
        if config.lateral:
            beta = _FIRST_BETA * (_PACE_OF_LOGARITHMS * self.log_betas[level]).exp()
            total = total.addcmul(columns.attended(states[level], level, beta), lateral)
        return unit(total), guesses

    def predict(self, perceptron: nn.Module, own: Tensor) -> Tensor:
        return perceptron(own * math.sqrt(self.config.dim)).to(own.dtype)


def _perceptron(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [linear := nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        nn.init.kaiming_normal_(linear.weight)
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))
