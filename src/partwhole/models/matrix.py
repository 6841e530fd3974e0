"""Matrix capsules with EM routing (Hinton, Sabour and Frosst 2018)."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from partwhole import ops
from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.transforms.augment import Augmentation
from partwhole.errors import InputError
from partwhole.fields import Iterations, Share, Size
from partwhole.models import recipes
from partwhole.models.abilities import ActivationStats, Classification, Routing
from partwhole.models.base import ModelConfig
from partwhole.models.capsule_parse import gradient_saliency
from partwhole.models.classifier import Classifier
from partwhole.nn import MatrixCapsules, MatrixGrid, PrimaryMatrixCapsules
from partwhole.nn.capsules import RoutingRequest
from partwhole.nn.convolution import FastConv2d
from partwhole.parsing import ParseTree
from partwhole.parsing.layers import Edges, Layer, layered_tree

# The stem's channels, then three layers' capsule types. "wide" is ours, and the others are the paper's.
_SIZES = {"small": (64, 8, 16, 16), "wide": (128, 8, 16, 16), "full": (32, 32, 32, 32)}
_MIN_SIDE = 13
_KERNEL, _STRIDE = 5, 2
_TRAINING_SAMPLES = 460_000  # images seen in a default run at 28×28; fewer for larger images
_DRAWING_SAMPLES = 800_000  # likewise, for the wide network on a large set of line drawings


@dataclass(frozen=True, kw_only=True)
class MatrixConfig(ModelConfig):
    num_classes: Size
    size: Literal["small", "wide", "full"] = "small"
    widths: tuple[Size, Size, Size, Size] | None = None  # the paper's A, B, C and D; overrides `size`
    iterations: Iterations = 3
    initial_margin: Share = 0.2  # of the spread loss, which reaches `final_margin` linearly by the middle of training
    final_margin: Share = 0.9


class Matrix(Classifier):
    name = "matrix"
    config_class = MatrixConfig
    tasks = ("classify", "parse")

    def __init__(self, config: MatrixConfig) -> None:
        super().__init__(config)
        channels, height, width = config.image_shape
        if min(height, width) < _MIN_SIDE:
            raise InputError(
                f"matrix needs sides of at least {_MIN_SIDE} pixels, and these are {height}×{width}; use compact."
            )
        a, b, c, d = config.widths or _SIZES[config.size]
        convolution = FastConv2d(channels, a, _KERNEL, _STRIDE, _KERNEL // 2, bias=False)
        self.stem = nn.Sequential(convolution, nn.BatchNorm2d(a), nn.ReLU(inplace=True))
        self.primary = PrimaryMatrixCapsules(a, b)
        self.layers: Any = nn.ModuleList(
            [
                MatrixCapsules(b, c, kernel_size=3, stride=2, iterations=config.iterations),
                MatrixCapsules(c, d, kernel_size=3, iterations=config.iterations),
                MatrixCapsules(d, config.num_classes, iterations=config.iterations),
            ]
        )

    @staticmethod
    def max_input_pixels(images: int) -> int:
        return 32 * 32

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        is_wide = profile and _has_many_drawings(profile) and getattr(base, "size", "wide") == "wide"
        return {"size": "wide", "iterations": 2} if is_wide else {}

    def recipe(self, profile: Profile) -> recipes.Recipe:
        if self.config.size == "wide" and _has_many_drawings(profile):
            return recipes.Recipe(
                epochs=recipes.epochs_for(profile, _DRAWING_SAMPLES * 28 * 28 / math.prod(profile.image_shape[1:])),
                batch_size=64,
                learning_rate=5e-3,
                augmentation=Augmentation(shift=2, rotation=10, scale=0.1, shear=0.1),
                balance=recipes.balance_for(profile),
            )
        return recipes.Recipe(
            epochs=recipes.epochs_for(profile, views=_TRAINING_SAMPLES * 28 * 28 / math.prod(profile.image_shape[1:])),
            batch_size=min(recipes.batch_size_for(profile), 32),
            learning_rate=3e-3,
            schedule="triangular",
            augmentation=Augmentation(shift=1)
            if profile.images >= recipes.MANY_IMAGES
            else recipes.augmentation_for(profile),
            balance=recipes.balance_for(profile),
        )

    def forward(
        self, images: Tensor, *, return_assignments: RoutingRequest = False
    ) -> Classification | tuple[Classification, list[Tensor]]:
        """Takes images (batch, channels, height, width) in [0, 1]. A class's capsule is its pose, flattened to 16.

        `return_assignments` adds a list of each layer's EM assignments, lowest first, as that layer returns them.
        """
        (*_, classes), assignments = self._grids(images, return_assignments)
        output = Classification(classes.activations.flatten(1), classes.poses.flatten(1, 3).flatten(2))
        return (output, assignments) if return_assignments else output

    def training_step(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        initial, final = self.config.initial_margin, self.config.final_margin
        scores, margin = self(images).scores, initial + (final - initial) * min(2 * progress, 1)
        return {"spread": ops.spread_loss(scores, targets, margin)}, scores

    def activation_stats(self, images: Tensor) -> ActivationStats:
        with self.evaluating(), torch.no_grad():
            return ActivationStats([grid.activations.flatten(1) for grid in self._grids(images)[0]])

    def parse(self, image: Source, *, threshold: float = 0.5, max_parts: int = 24) -> ParseTree:
        """The strongest class capsule, in a multi-label task any other over `threshold`, and what was assigned to them.

        The tree runs through every layer, down to `max_parts` primary capsules.
        """
        self.check_image(image := self.as_input(image))
        with self.evaluating(), torch.no_grad():
            grids, assignments = self._grids(image[None], return_assignments=True)
        layers = [Layer(grid.activations[0].float().cpu(), grid.poses[0].flatten(3).float().cpu()) for grid in grids]
        edges = [
            Edges(layer.windows(*below.presences.shape[:2]).flatten(0, 1).cpu(), weights.flatten(0, 2).float().cpu())
            for layer, below, weights in zip(self.layers, layers, assignments, strict=False)
        ]
        scores = layers[-1].presences.flatten()
        wholes = scores.argsort(descending=True)[: max(1, int((scores > threshold).sum())) if self.multi_label else 1]
        tree = layered_tree(layers, edges, wholes, self.classes, image.shape[1:], (_KERNEL, _STRIDE), max_parts)
        return replace(tree, image=image.detach().cpu())

    def routing(self, image: Tensor) -> Routing:
        with self.evaluating(), torch.no_grad():
            children, last = self._grids(image[None])[0][-2], self.layers[-1]
            steps = (last.route(children, return_assignments=True, iterations=k + 1) for k in range(last.iterations))
            grids, assignments = zip(*steps, strict=True)
            weight, offsets = last.matrices(*children.activations.shape[1:3])
            votes = (children.poses.flatten(0, 3)[:, None] @ weight + offsets[:, None]).flatten(2)
        cells = itertools.product(*map(range, children.activations.shape[1:]))
        names = [f"type {capsule_type} at {row},{column}" for row, column, capsule_type in cells]
        poses, scores = (torch.cat(each).flatten(1, 3) for each in zip(*grids, strict=True))
        couplings = torch.cat(assignments)[:, 0]
        return Routing(names, children.activations.flatten(), votes, couplings, poses.flatten(2), scores)

    def saliency(self, image: Tensor, parts: Tensor) -> Tensor:
        def activations(images: Tensor) -> Tensor:
            return self._grids(images)[0][-2].activations.flatten(1)[..., None]

        with self.evaluating():
            return gradient_saliency(image, activations, parts, image.new_ones(len(parts), 1))

    def _grids(
        self, images: Tensor, return_assignments: RoutingRequest = False
    ) -> tuple[list[MatrixGrid], list[Tensor]]:
        """Every capsule layer's output, lowest first, and on request the routed layers' assignments."""
        self.check_images(images)
        grids, assignments = [self.primary(self.stem(images))], []
        for layer in self.layers:
            grid = layer(grids[-1], return_assignments=return_assignments)
            if return_assignments:
                grid, layer_assignments = grid
                assignments.append(layer_assignments)
            grids.append(grid)
        return grids, assignments


def _has_many_drawings(profile: Profile) -> bool:
    return profile.drawings is not None and profile.images >= recipes.MANY_IMAGES
