"""GLOM: a column of unit vectors at each location, which settle into islands of agreement."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.augment import Augmentation
from partwhole.data.ground import border, ink_of
from partwhole.data.profile import Profile
from partwhole.errors import InputError
from partwhole.models.abilities import Settling
from partwhole.models.base import Model, ModelConfig
from partwhole.models.glom import lessons, losses
from partwhole.models.glom.columns import Columns, TracedColumns, anywhere_in_patch, as_patches, as_pixels, surroundings
from partwhole.models.glom.config import MAX_STEPS, GlomConfig, suited_fields
from partwhole.models.glom.network import Network
from partwhole.models.recipes import Recipe
from partwhole.ops.attention import Packing
from partwhole.ops.backends import is_traced
from partwhole.parsing import ParseTree
from partwhole.parsing.islands import island_tree
from partwhole.transfer import beside, sent

_BATCH, _TRAINING_STEPS, _MOST_EPOCHS = 16, 4000, 300
_JUDGED_STEPS = 2  # the last ones, on which the losses fall
_LEAD_SHARE, _LONGEST_LEAD = 0.3, 12  # of the batches that first settle without gradients, and for how many steps
_MOVED_SHARE = 0.15
_PROBE_CELLS = 3
_LEAST_COLUMNS = 8  # to judge a collapse by
_COLLAPSED, _COLLAPSED_AT_FIRST = 0.75, 0.97  # mean cosines in the columns' own frames


class Glom(Model):
    name = "glom"
    config_class = GlomConfig
    takes_any_size = True  # every column has the same networks
    mixes_on_cpu = True

    def __init__(self, config: GlomConfig) -> None:
        super().__init__(config)
        self.network = Network(config)

    @classmethod
    def most_pixels(cls, images: int) -> int:
        return 64 * 64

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
        states = None if start is None else self._packed(start, columns)
        kept: list[Tensor] = []
        changes: list[Tensor] = []
        for _ in range(steps):
            before, states = states, self.network(columns, seen, states).states
            moves = (torch.stack(states) - (torch.stack(before) if before else 0)).detach().norm(dim=-1, keepdim=True)
            changes.append(columns.unpacked(moves.mean(0)).sum((1, 2, 3)) / columns.counts.clamp_min(1))
            kept += [self._unpacked(states, columns)] if history else []
            if tolerance and (changes[-1] < tolerance).all():
                break
        assert states is not None
        record = torch.stack(kept) if history else None
        return Settling(self._unpacked(states, columns), columns.mask, torch.stack(changes), record)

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
        parts = self._packed(settling.states, columns := self.network.columns(settling.mask))[0]
        drawn = columns.unpacked(self.network.predict(self.network.draw, parts).sigmoid()).permute(0, 3, 1, 2)
        drawn = functional.pixel_shuffle(drawn, self.config.patch)[..., : images.shape[2], : images.shape[3]]
        return drawn.where(hidden[:, None], images)

    def describe(self, settling: Settling) -> Tensor:
        """Features (batch, count) for a probe: each level's mean vector in each cell of a coarse grid."""
        own = torch.cat(self._packed(settling.states, columns := self.network.columns(settling.mask)), 1)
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
            warning = self._doubt(image, states, mask) or tree.warning
            trees.append(dataclasses.replace(tree, warning=warning, image=image.detach().cpu()))
        return trees

    def loss(self, images: Tensor, targets: Tensor | None = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        """Named scalars whose sum is to be minimised. They take no `targets`, and draw from PyTorch's generator."""
        config, network = self.config, self.network
        self.check_images(images)
        if not len(images):
            return {"consensus": 0 * network.log_weights.sum()}
        plain = images.detach().float().cpu()
        mixture = (
            lessons.pasted(plain) if config.ground is None else lessons.overlaid(plain, config.ground, config.tolerance)
        )
        shown = mixture.images if config.grouping_weight else plain
        hidden = lessons.hidden_windows(mask := self._mask(shown))
        columns = network.columns(mask := lessons.thinned(mask, hidden, config.sampled))
        seen = self._read(shown := beside(shown, network.log_weights), sent(hidden, self.device), columns)

        # Some batches start late, so that a settled state learns to stay so. More start from a state that has moved,
        # as a video's last frame has, so that a stale one learns to give way.
        states, luck, ramp = None, float(torch.rand(())), min(2 * progress, 1)
        if luck < ramp * (_LEAD_SHARE + _MOVED_SHARE * bool(config.motion)):
            with torch.no_grad():
                for _ in range(int(torch.randint(_LONGEST_LEAD, ())) + 1):
                    states = network(columns, seen, states).states
            if states and luck >= ramp * _LEAD_SHARE:
                move = torch.randint(-config.motion, config.motion + 1, (2,)).tolist()
                states = [columns.packed(columns.unpacked(own).roll(move, (1, 2))) for own in states]
        updates = []
        for _ in range(config.traced_steps):
            updates.append(network(columns, seen, states))
            states = updates[-1].states
        assert states is not None
        judged = [update.states for update in updates[-_JUDGED_STEPS:]]

        def grouping() -> Tensor:
            ids = [mixture.pieces if name == "parts" else mixture.sources for name in config.level_names]
            # Early on every cosine is low, and forgiving that would leave no gradient.
            return self._grouping(judged, columns, ids, mask, ~hidden, config.chance * min(4 * progress, 1))

        def reconstruction() -> Tensor:
            unseen = Packing(hidden[mask], self.device)
            pixels = unseen.packed(columns.packed(as_patches(shown, config.patch).permute(0, 2, 3, 1)))
            logits = [network.predict(network.draw, unseen.packed(levels[0])) for levels in judged]
            return losses.reconstruction(torch.cat(logits), pixels.repeat(len(logits), 1))

        terms = {
            "reconstruction": reconstruction,
            "consensus": lambda: losses.consensus(updates[-1].predictions),
            "grouping": grouping,
            "contrast": lambda: sum(losses.contrast(columns.shared(own, k)) for k, own in enumerate(states)),
            "variance": lambda: sum(map(losses.variance, states)),
        }
        weights = {name: getattr(config, f"{name}_weight") for name in terms}
        return {name: weight * terms[name]() for name, weight in weights.items() if weight}

    def _grouping(
        self,
        judged: list[list[Tensor]],
        columns: Columns,
        ids: list[Tensor],
        mask: Tensor,
        is_shown: Tensor,
        chance: float,
    ) -> Tensor:
        """The `ids` and both masks are on the CPU."""
        config, terms = self.config, []
        for level, name in enumerate(config.level_names):
            vectors = [columns.shared(states[level], level) for states in judged]
            if name == "scene":
                terms.append(losses.one_scene(vectors[-1], columns.packing))
                continue
            # A patch goes with whichever of its pixels has the highest id, if any is known.
            patches = as_patches(ids[level][:, None], config.patch)
            known = patches.gather(1, patches.abs().argmax(1, keepdim=True))[:, 0] * is_shown
            pairs = losses.Pairs(sent(known[mask], self.device), mask.sum((1, 2)))
            terms += [
                pairs.grouping(shared, config.threshold, chance, config.tightening) / len(vectors) for shared in vectors
            ]
        return torch.stack(terms).sum()

    def _look(self, images: Tensor, hidden: Tensor | None) -> tuple[Columns, Tensor]:
        self.check_images(images)
        size = (images.shape[0], *images.shape[2:])
        hidden = images.new_zeros(size, dtype=torch.bool) if hidden is None else hidden
        if hidden.shape != size or hidden.dtype != torch.bool:
            raise ValueError(
                f"Expected hidden as bool of shape {size}, but received {hidden.dtype} {tuple(hidden.shape)}."
            )
        hidden = anywhere_in_patch(hidden, self.config.patch)
        columns = self.network.columns(self._mask(images) | hidden, TracedColumns if is_traced() else Columns)
        return columns, self._read(images, hidden, columns)

    def _mask(self, images: Tensor) -> Tensor:
        config = self.config
        is_ground = ink_of(images, config.ground or (0,)) <= (-1 if config.ground is None else config.tolerance)
        return anywhere_in_patch(~is_ground, config.patch)

    def _read(self, images: Tensor, hidden: Tensor, columns: Columns) -> Tensor:
        """The lowest level's bottom-up prediction, which no step changes. `hidden` marks columns."""
        contrasts = images - beside(self.config.ground or (0.5,), images).view(-1, 1, 1)
        patches = as_patches(contrasts, self.config.patch).masked_fill(hidden[:, None], 0)
        patches = torch.cat([patches, hidden[:, None]], 1)
        return self.network.read(surroundings(patches, columns, self.config.sight)).to(self.network.log_weights.dtype)

    def _packed(self, states: Tensor, columns: Columns) -> list[Tensor]:
        expected = (len(columns.mask), self.config.levels, *columns.mask.shape[1:], self.config.dim)
        if states.shape != expected:
            raise ValueError(f"Expected states of shape {expected}, but received {tuple(states.shape)}.")
        return [columns.own(columns.packed(states[:, level]), level) for level in range(self.config.levels)]

    def _unpacked(self, states: list[Tensor], columns: Columns) -> Tensor:
        return torch.stack([columns.unpacked(columns.shared(own, k)) for k, own in enumerate(states)], 1)

    def _doubt(self, image: Tensor, states: Tensor, mask: Tensor) -> str | None:
        """Why one image's `states` (levels, rows, columns, dim) should not be trusted, whatever their islands."""
        config = self.config
        if (
            config.ground is not None
            and ink_of(border(image)[None, :, None], config.ground).median() > config.tolerance
        ):
            return "The image's ground is not the one that the model learned on; give it the same colour."
        if mask.sum() < _LEAST_COLUMNS or (image == image[:, :1, :1]).all():
            return None
        # Turned by position, one constant vector breaks into patches that pass for islands. In its own frame it shows.
        # Attention can hide even that, so the first step, which has none, is judged too.
        order = torch.randperm(image[0].numel(), generator=torch.Generator().manual_seed(0))
        shuffled = image.flatten(1)[:, order].view(1, *image.shape)
        for steps, bound, (own, where, *_) in (
            (None, _COLLAPSED, (states[None], mask[None])),
            (1, _COLLAPSED_AT_FIRST, self.settle(image[None], steps=1)),
        ):
            means = self._own_means(own, where)[: config.levels - config.has_scene]
            if (is_same := means.square().sum(1) > bound).any():
                others = self._own_means(*self.settle(shuffled, steps=steps)[:2])[: len(means)]
                if levels := (is_same & ((means * others).sum(1) > bound)).nonzero()[:, 0].tolist():
                    return (
                        f"The state has collapsed: its {config.level_names[levels[0]]} are much the same at every "
                        "column, and for shuffled pixels too; train for longer, or with more weight on grouping."
                    )
        return None

    def _own_means(self, states: Tensor, mask: Tensor) -> Tensor:
        return torch.stack(self._packed(states, self.network.columns(mask))).mean(1)
