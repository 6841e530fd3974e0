"""The trainable part of GLOM on photographs, whose input is the backbone's features."""

import itertools
import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import Split
from partwhole.data.dataset import LazyImages
from partwhole.data.rows import spool
from partwhole.errors import InputError
from partwhole.models.abilities import Settling
from partwhole.models.base import Model
from partwhole.models.glom.config import check_steps
from partwhole.models.photo_glom.config import LEVELS, PhotoGlomConfig
from partwhole.models.photo_glom.features import cell_positions
from partwhole.models.photo_glom.losses import Targets, loss_terms
from partwhole.models.photo_glom.network import Network
from partwhole.models.photo_glom.pasting import paste_object
from partwhole.models.photo_glom.readout import Islands, read_islands
from partwhole.runtime.transfer import nested_to_device, to_device

GRANULARITY_LIMITS = (0.1, 10.0)
_PASTE_PROB, _MAX_PASTED = 0.7, 3  # for an image that has masks
_COLLAPSE_LIMIT = 0.95  # the mean cosine of a level's vectors, above which they are all one


class Head(Model):
    name = "photo-glom"
    config: PhotoGlomConfig

    def __init__(self, config: PhotoGlomConfig, features: int) -> None:
        super().__init__(config)
        self.network = Network(config, features)

    def forward(
        self, features: Tensor, *, steps: int | None = None, start: Tensor | None = None, history: bool = False
    ) -> Settling:
        """Settles on features (batch, rows, columns, features)."""
        steps, grid = self.config.steps if steps is None else steps, features.shape[1:3]
        check_steps(steps)
        expected = (features.shape[0], len(LEVELS), *grid, self.config.dim)
        if start is not None and start.shape != expected:
            raise ValueError(f"Expected states of shape {expected}, but received {tuple(start.shape)}.")
        positions = to_device(cell_positions(grid), features.device).to(features.dtype)
        first = None if start is None else list(start.to(features).flatten(2, 3).unbind(1))
        states = features.new_zeros(expected) if start is None else start.to(features)
        changes, kept = [], []
        for step in itertools.islice(self.network(features.flatten(1, 2), positions[None], first), steps):
            previous, states = states, torch.stack(step.states, 1).unflatten(2, grid)
            changes.append((states - previous).detach().norm(dim=4).mean((1, 2, 3)))
            kept += [states] * history
        mask = torch.ones_like(states[:, 0, :, :, 0], dtype=torch.bool)
        return Settling(states, mask, torch.stack(changes), torch.stack(kept) if history else None)

    @torch.no_grad()
    def islands(
        self, features: Tensor, steps: int | None = None, granularity: float = 1.0, start: Tensor | None = None
    ) -> tuple[Tensor, Islands, str | None]:
        """One image's settled states on the CPU, their islands, and a warning if those mean nothing."""
        thresholds = self.thresholds(granularity)
        with self.evaluating():
            states = self(features[None], steps=steps, start=None if start is None else start[None]).states[0]
            warning = self._collapse_warning(features, states)
        states = states.float().cpu()
        return states, read_islands(states, thresholds), warning

    def thresholds(self, granularity: float) -> list[float]:
        """Each level's cosine, above which islands join."""
        low, high = GRANULARITY_LIMITS
        if not low <= granularity <= high:
            raise InputError(f"The granularity is {granularity:g}; give a number from {low:g}, coarse, to {high:g}.")
        return [threshold ** (1 / granularity) for threshold in self.config.thresholds]

    def _collapse_warning(self, features: Tensor, states: Tensor) -> str | None:
        """A level has collapsed if it has nearly one vector at every column, and the same again for random features."""
        means = self._means(states)
        if not (is_constant := means.square().sum(2) > _COLLAPSE_LIMIT).any():
            return None
        noise = torch.randn(features.shape, generator=torch.Generator().manual_seed(0)).to(features)
        is_same = (means * self._means(self(noise[None]).states[0])).sum(2) > _COLLAPSE_LIMIT
        if not (levels := (is_constant & is_same).any(0).nonzero()[:, 0].tolist()):
            return None
        return (
            f"The state has collapsed: its {LEVELS[levels[0]]} are nearly the same at every column, even for random "
            "features; train for longer, or with a lower learning rate."
        )

    def _means(self, states: Tensor) -> Tensor:
        """(2, levels, dim): each level's mean vector, with its place and without.

        The rotary embedding breaks one constant vote into regions that look like islands, hence the second.
        """
        positions = to_device(cell_positions(states.shape[1:3]), states.device).to(states.dtype)[None]
        vectors = states.flatten(1, 2)
        local = torch.cat([self.network.local(each[None], positions, level) for level, each in enumerate(vectors)])
        return torch.stack([vectors, local]).mean(2)

    # Training, on splits that `encoded_split` made

    def get_batch(self, split: Split, indices: Tensor) -> tuple[Tensor, Targets]:
        """A random sample of each image's columns. Attention is a mean, so it carries over to all of them."""
        assert split.original_sizes is not None
        count = min(self.config.sampled_columns, int(split.original_sizes[indices].prod(1).min()))
        features, positions, labels = [], [], []
        for index in indices.tolist():
            grid, segments = _grids(split, index)
            if self.training and (segments < 0).any() and torch.rand(()) < _PASTE_PROB:
                for number in range(1, int(torch.randint(_MAX_PASTED, ())) + 2):
                    paste_object(grid, segments, _grids(split, int(torch.randint(len(split), ()))), number)
            chosen = torch.randperm(grid.shape[:2].numel())[:count]
            features.append(grid.flatten(0, 1)[chosen].float())
            positions.append(cell_positions(grid.shape[:2])[chosen])
            labels.append(segments.flatten(2)[..., chosen])
        return torch.stack(features), Targets(torch.stack(positions), torch.stack(labels))

    def loss(self, features: Tensor, targets: Targets | None = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        assert targets is not None
        return loss_terms(self.network, features, targets._replace(positions=targets.positions.to(features.dtype)))

    def batch_loss(self, split: Split, indices: Tensor) -> dict[str, Tensor]:
        features, targets = nested_to_device(self.get_batch(split, indices), self.device)
        return self.loss(features.to(self.dtype), targets)


def encoded_split(images: Iterable[tuple[Tensor, Tensor]], source: Split, columns: int) -> Split:
    """From each image's features (rows, columns, features) and segments (..., rows, columns).

    The grids differ in shape, so each is flattened and padded to `columns`, and `original_sizes` holds its shape.
    """
    grids, segments = list[tuple[int, ...]](), list[Tensor]()

    def rows() -> Iterator[Tensor]:
        for features, labels in images:
            grids.append(features.shape[:2])
            missing = columns - math.prod(grids[-1])
            segments.append(functional.pad(labels.flatten(-2).short(), (0, missing)))
            yield functional.pad(features.flatten(0, 1).half(), (0, 0, 0, missing))[None]

    stored = spool(rows())
    masks = {"segments": torch.stack(segments)}
    return Split(stored, source.labels, source.names, masks, source.has_labels, original_sizes=torch.tensor(grids))


def grid_features(split: Split, index: int) -> Tensor:
    """One image's features (rows, columns, features), from a split that `encoded_split` made."""
    return _grids(split, index)[0].float()


def _grids(split: Split, index: int) -> tuple[Tensor, Tensor]:
    """Copies of one image's features and segments, without their padding."""
    assert split.original_sizes is not None and not isinstance(split.images, LazyImages)
    grid, chosen = split.original_sizes[index].tolist(), torch.tensor([index])
    features, segments = split.images[chosen][0], split.masks["segments"][chosen][0].long()
    return features[: math.prod(grid)].unflatten(0, grid), segments[..., : math.prod(grid)].unflatten(2, grid)
