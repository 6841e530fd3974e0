"""GLOM: a column of unit vectors at each location, which settle into islands of agreement."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, Literal, overload

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.resampling import average_pool
from partwhole.models.abilities import Settling
from partwhole.models.base import Model, ModelConfig
from partwhole.models.glom.collapse import diagnose
from partwhole.models.glom.columns import Columns, TracedColumns, as_pixels, patch_mask
from partwhole.models.glom.config import GlomConfig, check_steps, default_fields
from partwhole.models.glom.network import Network
from partwhole.models.glom.objective import loss_terms
from partwhole.models.glom.stepping import step_function
from partwhole.models.recipes import Recipe, epochs_for_steps
from partwhole.ops.backends import is_traced
from partwhole.parsing import ParseTree
from partwhole.parsing.islands import island_tree

_BATCH_SIZE, _TRAINING_STEPS, _MAX_EPOCHS = 16, 4000, 300
_PROBE_CELLS = 3  # per side of the grid over which `probe_features` pools


class Glom(Model):
    name = "glom"
    config_class = GlomConfig
    tasks = ("parse",)
    takes_any_size = True  # all columns share their weights
    loss_takes_cpu_images = True

    def __init__(self, config: GlomConfig) -> None:
        super().__init__(config)
        self.network = Network(config)

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        return default_fields(base, profile)

    def stale_fields(self, profile: Profile) -> set[str]:
        """The config fields that fine-tuning measures again on the new data."""
        return {"background", "background_threshold"}

    def recipe(self, profile: Profile) -> Recipe:
        return Recipe(
            epochs=epochs_for_steps(profile, _TRAINING_STEPS, _BATCH_SIZE, _MAX_EPOCHS),
            batch_size=_BATCH_SIZE,
            learning_rate=6e-3,
            muon_learning_rate=0.02,
            schedule="triangular",
            augmentation=Augmentation(),
        )

    def hidden_weights(self) -> list[Tensor]:
        """The matrices that Muon optimises: all but those with very few outputs, such as the pixel decoder's last."""
        return [layer.weight for layer in self.modules() if isinstance(layer, nn.Linear) and layer.out_features > 8]

    def forward(self, images: Tensor, *, return_attention: bool = False) -> Settling | tuple[Settling, list[Tensor]]:
        return self.settle(images, return_attention=True) if return_attention else self.settle(images)

    @overload
    def settle(
        self,
        images: Tensor,
        *,
        steps: int | None = ...,
        tolerance: float = ...,
        hidden: Tensor | None = ...,
        start: Tensor | None = ...,
        history: bool = ...,
        return_attention: Literal[False] = ...,
    ) -> Settling: ...
    @overload
    def settle(
        self,
        images: Tensor,
        *,
        steps: int | None = ...,
        tolerance: float = ...,
        hidden: Tensor | None = ...,
        start: Tensor | None = ...,
        history: bool = ...,
        return_attention: Literal[True],
    ) -> tuple[Settling, list[Tensor]]: ...
    def settle(
        self,
        images: Tensor,
        *,
        steps: int | None = None,
        tolerance: float = 0.0,
        hidden: Tensor | None = None,
        start: Tensor | None = None,
        history: bool = False,
        return_attention: bool = False,
    ) -> Settling | tuple[Settling, list[Tensor]]:
        """Run the update steps on images (batch, channels, height, width) of any size.

        Args:
            steps: the maximum number of steps; by default the config's.
            tolerance: stop once no image's vectors move by more than this in a step, on average.
            hidden: bool (batch, height, width): pixels to mask out. The model sees where the mask is.
            start: initial `states` from an earlier call, such as those of a video's previous frame.
            history: also return every step's states, as `Settling.history`.
            return_attention: also return each level's attention weights in the last step, laid out as by
                `ops.neighbourhood_attention`. With `history`, every step's are stacked on a new first axis.
        """
        steps = self.config.steps if steps is None else steps
        check_steps(steps)
        columns, encoded = self._encode(images, hidden)
        expected = (images.shape[0], self.config.levels, *columns.mask.shape[1:], self.config.dim)
        if start is not None and start.shape != expected:
            raise ValueError(f"Expected states of shape {expected}, but received {tuple(start.shape)}.")
        states = None if start is None else columns.local_states(start)
        step = step_function(self.network, columns, encoded, states or ())
        step_states: list[Tensor] = []
        step_inputs: list[list[Tensor] | None] = []
        distances: list[Tensor] = []
        for _ in range(steps):
            previous, states = states, step(states)
            distances.append(_mean_distances(states, previous))
            if history:
                step_states.append(columns.global_states(states))
            if history and return_attention:
                step_inputs.append(previous)
            if tolerance and (columns.image_means(distances[-1]) < tolerance).all():
                break
        assert states is not None
        stacked = torch.stack(step_states) if history else None
        changes = columns.image_means(torch.cat(distances, -1)).T.contiguous()
        settling = Settling(columns.global_states(states), columns.mask, changes, stacked)
        if not return_attention:
            return settling
        if not history:
            return settling, self.network.attention_weights(columns, previous)
        by_step = [self.network.attention_weights(columns, inputs) for inputs in step_inputs]
        return settling, [torch.stack(weights) for weights in zip(*by_step, strict=True)]

    def watch(
        self, frames: Iterable[Tensor], *, steps: int | None = None, tolerance: float = 0.0
    ) -> Iterator[Settling]:
        """Settle on each of a video's frames (batch, channels, height, width), starting from the previous states."""
        start = None
        for frame in frames:
            settling = self.settle(frame, steps=steps, tolerance=tolerance, start=start)
            start = settling.states
            yield settling

    def fill(self, images: Tensor, hidden: Tensor, *, steps: int | None = None) -> Tensor:
        """Inpaint the `hidden` pixels (batch, height, width) by decoding the lowest level's settled states."""
        decoded = self.decode_pixels(self.settle(images, steps=steps, hidden=hidden))
        return decoded[..., : images.shape[2], : images.shape[3]].where(hidden[:, None], images)

    def decode_pixels(self, settling: Settling) -> Tensor:
        """The pixels that the lowest level predicts, (batch, channels, rows × patch, columns × patch)."""
        columns = self.network.columns(settling.mask)
        parts = columns.local_states(settling.states)[0]
        patches = columns.unpack(self.network.predict(self.network.draw, parts).sigmoid()).permute(0, 3, 1, 2)
        return functional.pixel_shuffle(patches, self.config.patch)

    def probe_features(self, settling: Settling) -> Tensor:
        """Features (batch, count) for a probe: each level's mean vector in each cell of a coarse grid."""
        columns = self.network.columns(settling.mask)
        local = torch.cat(columns.local_states(settling.states), 1)
        return average_pool(columns.unpack(local).permute(0, 3, 1, 2), _PROBE_CELLS).flatten(1)

    def parse(
        self, image: Source, *, steps: int | None = None, tolerance: float = 0.0, threshold: float | None = None
    ) -> ParseTree:
        """The tree of one image's (channels, height, width) islands: the regions of a level whose vectors agree."""
        if (image := self.as_input(image)).ndim != 3:
            raise ValueError(f"Expected one image (channels, height, width), but received {tuple(image.shape)}.")
        self.check_values(image)
        with torch.no_grad():
            settling = self.settle(image[None], steps=steps, tolerance=tolerance)
        return self.read_out(image[None], settling, threshold=threshold)[0]

    @torch.no_grad()
    def read_out(self, images: Tensor, settling: Settling, *, threshold: float | None = None) -> list[ParseTree]:
        """Cluster settled states into a tree per image. Clusters merge while their mean cosine exceeds `threshold`."""
        config, trees = self.config, []
        threshold = config.threshold if threshold is None else threshold
        for image, states, mask in zip(images, settling.states, settling.mask, strict=True):
            column_index = mask.flatten().cumsum(0).view_as(mask).where(mask, 0) - 1
            column_index = as_pixels(column_index, config.patch, image.shape[1:]).cpu()
            tree = island_tree(states[:, mask].float().cpu(), column_index, config.level_names, threshold)
            warning = diagnose(self.network, self.settle, image, states, mask) or tree.warning
            trees.append(dataclasses.replace(tree, warning=warning, image=image.detach().cpu()))
        return trees

    def loss(self, images: Tensor, targets: Tensor | None = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        """Named scalars whose sum is to be minimised. They ignore `targets`, and use PyTorch's global RNG."""
        self.check_images(images)
        return loss_terms(self.network, images, progress)

    def _encode(self, images: Tensor, hidden: Tensor | None) -> tuple[Columns, Tensor]:
        self.check_images(images)
        size = (images.shape[0], *images.shape[2:])
        hidden = images.new_zeros(size, dtype=torch.bool) if hidden is None else hidden
        if hidden.shape != size or hidden.dtype != torch.bool:
            raise ValueError(
                f"Expected hidden as bool of shape {size}, but received {hidden.dtype} {tuple(hidden.shape)}."
            )
        hidden = patch_mask(hidden, self.config.patch)
        columns = self.network.columns(
            self.network.foreground_mask(images) | hidden, TracedColumns if is_traced() else Columns
        )
        return columns, self.network.encode_pixels(images, hidden, columns)


def _mean_distances(states: list[Tensor], previous: list[Tensor] | None) -> Tensor:
    """How far each packed column's vectors moved in a step, averaged over the levels: (..., 1)."""
    moves = torch.stack(states).detach() - (torch.stack(previous).detach() if previous else 0)
    return torch.linalg.vector_norm(moves, dim=-1, keepdim=True).mean(0)
