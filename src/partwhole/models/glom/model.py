"""GLOM: a column of unit vectors at each location, which settle into islands of agreement."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.augment import Augmentation
from partwhole.data.profile import Profile
from partwhole.errors import InputError
from partwhole.models.abilities import Settling
from partwhole.models.base import Model, ModelConfig
from partwhole.models.glom.columns import Columns, TracedColumns, anywhere_in_patch, as_pixels
from partwhole.models.glom.config import MAX_STEPS, GlomConfig, suited_fields
from partwhole.models.glom.doubts import doubt
from partwhole.models.glom.network import Network
from partwhole.models.glom.objective import loss_terms
from partwhole.models.recipes import Recipe
from partwhole.ops.backends import is_traced
from partwhole.parsing import ParseTree
from partwhole.parsing.islands import island_tree

_BATCH, _TRAINING_STEPS, _MOST_EPOCHS = 16, 4000, 300
_PROBE_CELLS = 3


class Glom(Model):
    name = "glom"
    config_class = GlomConfig
    takes_any_size = True  # every column has the same networks
    mixes_on_cpu = True

    def __init__(self, config: GlomConfig) -> None:
        super().__init__(config)
        self.network = Network(config)

    @classmethod
    def suited(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        return suited_fields(base, profile)

    def recipe(self, profile: Profile) -> Recipe:
        return Recipe(
            epochs=min(max(round(_TRAINING_STEPS / math.ceil(profile.images / _BATCH)), 1), _MOST_EPOCHS),
            batch_size=_BATCH,
            learning_rate=6e-3,
            muon_rate=0.02,
            schedule="triangular",
            augmentation=Augmentation(),
        )

    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self.modules() if isinstance(layer, nn.Linear) and layer.out_features > 8]

    def forward(self, images: Tensor) -> Settling:
        return self.settle(images)

    def settle(
        self,
        images: Tensor,
        *,
        steps: int | None = None,
        tolerance: float = 0.0,
        hidden: Tensor | None = None,
        start: Tensor | None = None,
        history: bool = False,
    ) -> Settling:
        """Let the columns of images (batch, channels, height, width), of any size, come to agree.

        Args:
            steps: the most to take; by default the config's.
            tolerance: stop once no image's vectors move by more than this in a step, on average.
            hidden: bool (batch, height, width): pixels that the model is not shown.
            start: the `states` of an earlier settling, such as the last frame's.
            history: keep every step's states.
        """
        steps = self.config.steps if steps is None else steps
        if steps not in range(1, MAX_STEPS + 1):
            raise InputError(f"The number of steps is {steps}; give a whole number from 1 to {MAX_STEPS:,}.")
        columns, seen = self._look(images, hidden)
        expected = (images.shape[0], self.config.levels, *columns.mask.shape[1:], self.config.dim)
        if start is not None and start.shape != expected:
            raise ValueError(f"Expected states of shape {expected}, but received {tuple(start.shape)}.")
        states = None if start is None else columns.own_states(start)
        kept: list[Tensor] = []
        changes: list[Tensor] = []
        for _ in range(steps):
            before, states = states, self.network(columns, seen, states).states
            moves = (torch.stack(states) - (torch.stack(before) if before else 0)).detach().norm(dim=-1, keepdim=True)
            changes.append(columns.unpacked(moves.mean(0)).sum((1, 2, 3)) / columns.counts.clamp_min(1))
            kept += [columns.shared_states(states)] if history else []
            if tolerance and (changes[-1] < tolerance).all():
                break
        assert states is not None
        record = torch.stack(kept) if history else None
        return Settling(columns.shared_states(states), columns.mask, torch.stack(changes), record)

    def watch(
        self, frames: Iterable[Tensor], *, steps: int | None = None, tolerance: float = 0.0
    ) -> Iterator[Settling]:
        """Settle on each of a video's frames (batch, channels, height, width), from where the last one ended."""
        start = None
        for frame in frames:
            settling = self.settle(frame, steps=steps, tolerance=tolerance, start=start)
            start = settling.states
            yield settling

    def fill(self, images: Tensor, hidden: Tensor, *, steps: int | None = None) -> Tensor:
        """The images with their `hidden` pixels (batch, height, width) as the lowest level draws them."""
        settling = self.settle(images, steps=steps, hidden=hidden)
        columns = self.network.columns(settling.mask)
        parts = columns.own_states(settling.states)[0]
        drawn = columns.unpacked(self.network.predict(self.network.draw, parts).sigmoid()).permute(0, 3, 1, 2)
        drawn = functional.pixel_shuffle(drawn, self.config.patch)[..., : images.shape[2], : images.shape[3]]
        return drawn.where(hidden[:, None], images)

    def describe(self, settling: Settling) -> Tensor:
        """Features (batch, count) for a probe: each level's mean vector in each cell of a coarse grid."""
        columns = self.network.columns(settling.mask)
        own = torch.cat(columns.own_states(settling.states), 1)
        return functional.adaptive_avg_pool2d(columns.unpacked(own).permute(0, 3, 1, 2), _PROBE_CELLS).flatten(1)

    def parse(
        self, image: Tensor, *, steps: int | None = None, tolerance: float = 0.0, threshold: float | None = None
    ) -> ParseTree:
        """The islands of each level of one image (channels, height, width), and which lies in which."""
        if image.ndim != 3:
            raise ValueError(f"Expected one image (channels, height, width), but received {tuple(image.shape)}.")
        with torch.no_grad():
            settling = self.settle(image[None], steps=steps, tolerance=tolerance)
        return self.read_out(image[None], settling, threshold=threshold)[0]

    @torch.no_grad()
    def read_out(self, images: Tensor, settling: Settling, *, threshold: float | None = None) -> list[ParseTree]:
        """Each image's tree. Columns are one island if their mean cosine is over `threshold`."""
        config, trees = self.config, []
        threshold = config.threshold if threshold is None else threshold
        for image, states, mask in zip(images, settling.states, settling.mask, strict=True):
            places = mask.flatten().cumsum(0).view_as(mask).where(mask, 0) - 1
            places = as_pixels(places, config.patch, image.shape[1:]).cpu()
            tree = island_tree(states[:, mask].float().cpu(), places, config.level_names, threshold)
            warning = doubt(self.network, self.settle, image, states, mask) or tree.warning
            trees.append(dataclasses.replace(tree, warning=warning, image=image.detach().cpu()))
        return trees

    def loss(self, images: Tensor, targets: Tensor | None = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        """Named scalars whose sum is to be minimised. They take no `targets`, and draw from PyTorch's generator."""
        self.check_images(images)
        return loss_terms(self.network, images, progress)

    def _look(self, images: Tensor, hidden: Tensor | None) -> tuple[Columns, Tensor]:
        self.check_images(images)
        size = (images.shape[0], *images.shape[2:])
        hidden = images.new_zeros(size, dtype=torch.bool) if hidden is None else hidden
        if hidden.shape != size or hidden.dtype != torch.bool:
            raise ValueError(
                f"Expected hidden as bool of shape {size}, but received {hidden.dtype} {tuple(hidden.shape)}."
            )
        hidden = anywhere_in_patch(hidden, self.config.patch)
        columns = self.network.columns(self.network.mask(images) | hidden, TracedColumns if is_traced() else Columns)
        return columns, self.network.see(images, hidden, columns)
