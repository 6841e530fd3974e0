"""GLOM's two levels on patch features: the networks that all columns share, and their settling.

Tensors are (batch, columns, ...) in any order of columns, so training can take a sample of each image's.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.models.photo_glom.config import LEVELS, PhotoGlomConfig

_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))
_HIGHEST_FREQUENCIES = (20.0, 10.0)  # of parts and wholes at the start, in radians across a square image
_INITIAL_BETA = 8.0  # the inverse temperature of attention
_INITIAL_BIASES = (5.0, 4.0)  # of attention: for the cosine of two patches' features, and against their distance
_OFFSET_SCALE = 0.1  # makes a network's outputs of about 1 a usual distance to a centre
# A learning-rate multiplier: Adam's step ignores a parameter's scale, so storing p / k makes p learn k times as fast.
_LOG_LR_SCALE = 3.0


class Vote(NamedTuple):
    vector: Tensor  # (batch, columns, dim): an identity, rotated by the centre
    centre: Tensor  # (batch, columns, 2): where the column puts the middle of its part or whole


class Step(NamedTuple):
    states: list[Tensor]  # each level's unit vectors (batch, columns, dim)
    centres: list[Tensor]  # those of each level's bottom-up votes


class Network(nn.Module):
    def __init__(self, config: PhotoGlomConfig, features: int) -> None:
        super().__init__()
        self.config, dim, width = config, config.dim, config.width
        self.embedding = nn.Sequential(nn.Dropout(config.dropout), nn.Linear(features, width), nn.GELU())
        self.to_parts = nn.Sequential(nn.Linear(width, width // 2), nn.GELU(), nn.Linear(width // 2, dim + 2))
        self.bottom_up, self.top_down = _Predictor(dim, width), _Predictor(dim, width)
        self.log_weights = nn.Parameter(torch.zeros(len(LEVELS), 4))  # of the four sources in `forward`
        self.log_betas = nn.Parameter(torch.zeros(len(LEVELS)))
        self.log_biases = nn.Parameter(torch.zeros(len(LEVELS), 2))

        # A golden-angle spiral covers all directions and has no period. The lowest frequencies carry identity alone.
        pair = torch.arange(dim // 2) + 0.5
        directions = torch.stack([(pair * _GOLDEN_ANGLE).cos(), (pair * _GOLDEN_ANGLE).sin()])
        self.spirals = nn.Parameter(((pair / len(pair)) ** 2 * directions).repeat(len(LEVELS), 1, 1))

    def forward(self, features: Tensor, positions: Tensor, start: list[Tensor] | None = None) -> Iterator[Step]:
        """Yields the state after each step, without end. Unless it has a `start`, the first step is only bottom-up.

        A new state is the normalised, weighted sum of the bottom-up vote, the top-down vote, the old state and lateral
        attention. The wholes read the parts of the same step, so the input reaches them at once.
        """
        config, embedded = self.config, self.embedding(features)
        parts = self._vote(self.to_parts(embedded), positions, 0)
        from_below, from_above = self.bottom_up.patch(embedded), self.top_down.patch(embedded)
        weights = (_LOG_LR_SCALE * self.log_weights).exp()
        states, biases = start, self._attention_biases(features, positions)

        def updated(level: int, vote: Tensor) -> Tensor:
            if states is None:
                return vote
            bottom_up, top_down, persistence, lateral = weights[level]
            total = config.bottom_up * bottom_up * vote + config.persistence * persistence * states[level]
            if config.top_down and level == 0:
                outputs = self.top_down(self.local(states[1], positions, 1), from_above)
                total = total + config.top_down * top_down * self._vote(outputs, positions, 0).vector
            if config.lateral:
                total = total + config.lateral * lateral * self._attend(states[level], level, biases[level])
            return functional.normalize(total, dim=2, eps=1e-4)

        while True:
            part_state = updated(0, parts.vector)
            wholes = self._vote(self.bottom_up(self.local(part_state, positions, 0), from_below), positions, 1)
            states = [part_state, updated(1, wholes.vector)]
            yield Step(states, [parts.centre, wholes.centre])

    def _vote(self, outputs: Tensor, positions: Tensor, level: int) -> Vote:
        """Two votes agree only if they name the same thing with its centre in the same place."""
        identity, offset = outputs.to(positions.dtype).split([self.config.dim, 2], 2)
        centre = positions + _OFFSET_SCALE * offset
        return Vote(self._rotated(functional.normalize(identity, dim=2, eps=1e-4), centre, level), centre)

    def local(self, states: Tensor, positions: Tensor, level: int) -> Tensor:
        """The states with their place measured from each column, so that the networks see only relative positions."""
        return self._rotated(states, -positions, level)

    def _rotated(self, vectors: Tensor, places: Tensor, level: int) -> Tensor:
        """A rotary position embedding (Su et al. 2021), whose pairs are a coordinate from each half of the vector."""
        if not self.config.location:
            return vectors
        frequencies = _HIGHEST_FREQUENCIES[level] * self.spirals[level]
        angles = places[..., :1] * frequencies[0] + places[..., 1:] * frequencies[1]
        (x, y), cos, sin = vectors.chunk(2, 2), angles.cos(), angles.sin()
        return torch.cat([x * cos - y * sin, x * sin + y * cos], 2)

    def _attend(self, states: Tensor, level: int, bias: Tensor) -> Tensor:
        """Over all columns, and with no projections."""
        beta = _INITIAL_BETA * (_LOG_LR_SCALE * self.log_betas[level]).exp()
        return (beta * states @ states.mT + bias).softmax(2) @ states

    def _attention_biases(self, features: Tensor, positions: Tensor) -> list[Tensor]:
        """Each level's (batch, columns, columns), in favour of patches that are near and look alike.

        A vote is too short to hold all that tells this image's objects apart, and the features do.
        """
        first = functional.normalize(features.chunk(len(self.config.layers), 2)[0], dim=2, eps=1e-4)
        x, y = (each.unsqueeze(2) - each.unsqueeze(1) for each in positions.unbind(2))
        cosines, distances = first @ first.mT, (x.square() + y.square()).sqrt()
        return [
            _INITIAL_BIASES[0] * alike * cosines - _INITIAL_BIASES[1] * near * distances
            for alike, near in (_LOG_LR_SCALE * self.log_biases).exp()
        ]


class _Predictor(nn.Module):
    """One level's vote, from the level beside it and the column's own patch. `patch` is the same at every step."""

    def __init__(self, dim: int, width: int) -> None:
        super().__init__()
        self.patch, self.state = nn.Linear(width, width // 2), nn.Linear(dim, width // 2, bias=False)
        self.output = nn.Sequential(nn.GELU(), nn.Linear(width // 2, dim + 2))

    def forward(self, states: Tensor, patch: Tensor) -> Tensor:
        return self.output(self.state(states * math.sqrt(states.shape[2])) + patch)
