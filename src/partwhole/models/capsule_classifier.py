"""What `capsnet` and `compact` share: a stem, primary capsules, routed class capsules and a decoder."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole import ops
from partwhole.data.profile import Profile
from partwhole.fields import Iterations, Positive, ShareBelowOne, Size, Weight, Widths
from partwhole.models.abilities import Classification, Inspection, Routing, decisions
from partwhole.models.base import ModelConfig
from partwhole.models.capsule_parse import gradient_evidence, parse_capsules
from partwhole.models.classifier import LABEL_SMOOTHING, Classifier, ClassifierConfig, cross_entropy
from partwhole.nn import ConvCapsules, MaskedDecoder, PrimaryCapsules, RoutedCapsules
from partwhole.ops.capsules import class_mask
from partwhole.parsing import ParseTree
from partwhole.runtime.transfer import beside

_MOST_DRAWN = 40 * 40  # pixels
_MARGIN = 0.8  # between the lengths that the margin loss asks of present and absent classes
_MOST_APART = 4
_PATCHES = 7  # along a side, for masking


@dataclass(frozen=True, kw_only=True)
class CapsuleConfig(ClassifierConfig):
    primary_types: Size = 32
    primary_dim: Size = 8
    class_dim: Size = 16
    iterations: Iterations = 3
    routing: str = "dynamic"
    none_of_the_above: bool = False
    shared: bool = False  # whether all positions use the same matrices
    weight_scale: Positive | None = None  # of the first routing weights; by default it follows the capsule counts
    decoder_size: tuple[Size, Size] | None = None  # at which it draws; by default the image's
    decoder_widths: Widths = (512, 1024)
    reconstruction_weight: Weight = 0.0005  # of the sum of squared pixel errors
    cross_entropy_weight: Weight = 0.0
    masking: ShareBelowOne = 0.0  # the share of patches that training hides
    apart: Annotated[int, pydantic.Field(ge=0, le=16)] = 0  # how many wholes the decoder draws one by one, and overlays


def suited_decoder(base: ModelConfig, profile: Profile | None, weight: float = 0.005) -> dict[str, Any]:
    """A small drawing, whose error counts as much as `weight` makes it count on 28×28 digits."""
    channels, *size = base.image_shape
    zoom = min(1, math.sqrt(_MOST_DRAWN / math.prod(size)))
    size = [max(1, round(zoom * length)) for length in size]
    weight *= min(1, 28 * 28 / (channels * math.prod(size)))
    apart = (
        profile.most_labels if profile and profile.ground == "dark" and 1 < profile.most_labels <= _MOST_APART else 0
    )
    if profile and not (profile.aligned or (apart and profile.drawings)):
        weight /= 5  # a capsule cannot say where each speck of a texture lies
    return {"decoder_size": size, "reconstruction_weight": float(f"{weight:.2g}"), "apart": apart}


class CapsuleClassifier(Classifier):
    def __init__(
        self,
        config: CapsuleConfig,
        stem: nn.Module,
        primary: PrimaryCapsules,
        features: tuple[int, int],
        *,
        stack: Sequence[ConvCapsules] = (),
        averaged: bool = False,
    ) -> None:
        """`features` is the height and width of the stem's output. `stack` keeps the primary capsules' shape.

        If `averaged`, all cells use the same matrices, and their votes are averaged.
        """
        super().__init__(config)
        self.stem, self.primary, self.stack = stem, primary, nn.ModuleList(stack)
        self.grid = primary.conv.output_size(*features)
        positions = math.prod(self.grid) if averaged or config.shared else 1
        self.routed = RoutedCapsules(
            primary.count(*features) // positions,
            config.primary_dim,
            config.num_classes,
            config.class_dim,
            config.iterations,
            weight_scale=config.weight_scale,
            positions=positions,
            average=averaged,
            routing=config.routing,
            none_of_the_above=config.none_of_the_above,
        )
        self.config = replace(config, weight_scale=self.routed.weight_scale)
        drawn = (config.image_shape[0], *(config.decoder_size or config.image_shape[1:]))
        self.decoder = MaskedDecoder(config.num_classes, config.class_dim, drawn, config.decoder_widths)

    def start_decoder(self) -> None:
        """Its input is one short vector, and with the usual small weights it draws only class means."""
        mean = 0.12 if self.config.normalisation == "none" else sum(self.config.mean) / len(self.config.mean)
        mean = min(max(mean, 0.02), 0.98)
        nn.init.uniform_(self.decoder.layers[0].weight, -1.7, 1.7)  # type: ignore[arg-type]
        nn.init.constant_(self.decoder.layers[-2].bias, math.log(mean / (1 - mean)))  # type: ignore[arg-type]

    def parts(self, images: Tensor) -> Tensor:
        """The capsules (batch, count, dim) that vote for the classes."""
        return self._layers(images)[-1]

    def _layers(self, images: Tensor) -> list[Tensor]:
        self.check_images(images)
        if self.training and self.config.masking:
            images = _masked(images, self.config.masking)
        layers = [self.primary(self.stem(self.config.normalised(images)))]
        for layer in self.stack:
            layers.append(layer(layers[-1].unflatten(1, (*self.grid, -1))).flatten(1, 3))
        return layers

    def forward(self, images: Tensor) -> Classification:
        """Takes images (batch, channels, height, width) in [0, 1]. A class's score is its capsule's length."""
        capsules = self.routed(self.parts(images))
        return Classification(torch.linalg.vector_norm(capsules, dim=2), capsules)

    def examine(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        scores, capsules = self(images)
        error = self._squared_errors(capsules, images, targets).sum() / max(images.shape[0], 1)
        terms = {
            "margin": ops.margin_loss(scores, targets),
            "reconstruction": self.config.reconstruction_weight * error,
        }
        if self.config.cross_entropy_weight:
            # Ours, not the paper's. The margin loss goes quiet once a small set is learned, and this does not.
            # At this scale the smoothed labels are met just as the margins are, so the two losses do not fight.
            scale = math.log1p(scores.shape[1] * (1 / LABEL_SMOOTHING - 1)) / _MARGIN
            terms["cross_entropy"] = self.config.cross_entropy_weight * cross_entropy(scale * scores.float(), targets)
        return terms, scores

    def appraise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """As `classify`, and also the mean squared error (batch,) of each image's reconstruction."""
        with self.evaluating(), torch.no_grad():
            scores, capsules = self(images)
            errors = self._squared_errors(capsules, images, decisions(scores, self.multi_label))
        return scores, errors.mean((1, 2, 3))

    def inspect(self, images: Tensor) -> Inspection:
        with self.evaluating(), torch.no_grad():
            layers = self._layers(images)
            classes, _, iterations = self.routed.route(layers[-1], return_couplings=True)
        return Inspection([capsules.norm(dim=2) for capsules in (*layers, classes)], iterations)

    def decode(self, capsules: Tensor, targets: Tensor | None = None) -> Tensor:
        """Images drawn from the chosen class capsules, by default the longest."""
        drawn, size = self._drawn(capsules, targets), self.config.image_shape[1:]
        return drawn if drawn.shape[2:] == size else functional.interpolate(drawn, size, mode="bilinear")

    def reconstruct(self, images: Tensor) -> Tensor:
        """The images as the capsules of their predicted classes draw them."""
        scores, capsules = self(images)
        return self.decode(capsules, decisions(scores, self.multi_label))

    def parse(self, image: Tensor, *, threshold: float = 0.5, max_parts: int = 12) -> ParseTree:
        """The class capsules that are present in one image, and the capsules just below that couple to them.

        The longest class capsule is always present, and any other that is longer than `threshold`. Each
        gets at most `max_parts` parts: those that add most to its length.
        """
        self.check_image(image)
        if max_parts < 1:
            raise ValueError(f"Expected max_parts to be at least 1, but received {max_parts}.")
        with self.evaluating(), torch.inference_mode(False), torch.no_grad():
            children, evidence = self.parts(image.unsqueeze(0)), functools.partial(self._evidence, image)
            tree = parse_capsules(children, self.routed, self.classes, self._part_name, evidence, threshold, max_parts)
        return replace(tree, image=image.detach().cpu())

    def routing(self, image: Tensor) -> Routing:
        with self.evaluating(), torch.no_grad():
            children, steps = self.parts(image[None]), list[tuple[Tensor, Tensor]]()
            for count in range(1, self.routed.iterations + 1):
                parents, couplings, _ = self.routed.route(children, return_couplings=True, iterations=count)
                assert couplings is not None
                if steps and torch.equal(parents[0], steps[-1][1]):
                    break  # the rule has stopped, or does not iterate
                steps.append((couplings[0], parents[0]))
            votes = ops.votes(children, self.routed.matrices())[0]
        couplings, wholes = map(torch.stack, zip(*steps, strict=True))
        names = list(map(self._part_name, range(len(votes))))
        return Routing(names, children[0].norm(dim=1), votes, couplings, wholes, wholes.norm(dim=2))

    def evidence(self, image: Tensor, parts: Tensor) -> Tensor:
        with self.evaluating(), torch.no_grad():
            return self._evidence(image, parts, self.parts(image[None])[0, parts])

    def _evidence(self, image: Tensor, parts: Tensor, directions: Tensor) -> Tensor:
        return gradient_evidence(image, self.parts, parts, directions)

    def _drawn(self, capsules: Tensor, targets: Tensor | None) -> Tensor:
        """The paper gives the decoder each whole's own image. Overlaying its drawings needs only the one image."""
        if not self.config.apart or targets is None or targets.ndim == 1:
            return self.decoder(capsules, targets)
        count = min(self.config.apart, capsules.shape[1])
        present, wholes = class_mask(targets, *capsules.shape[:2]).to(capsules.dtype).topk(count)
        layers = self.decoder(capsules.repeat_interleave(count, 0), wholes.flatten()).unflatten(0, wholes.shape)
        return 1 - functools.reduce(torch.mul, (1 - layers * present[..., None, None, None]).unbind(1))

    def _squared_errors(self, capsules: Tensor, images: Tensor, targets: Tensor) -> Tensor:
        drawn = self._drawn(capsules, targets)
        if drawn.shape != images.shape:
            images = functional.adaptive_avg_pool2d(images, (drawn.shape[2], drawn.shape[3]))
        return (drawn - images).square()

    def _part_name(self, index: int) -> str:
        cell, kind = divmod(index, self.primary.types)
        row, column = divmod(cell, self.grid[1])
        return f"type {kind}" if self.grid == (1, 1) else f"type {kind} at {row},{column}"


def _masked(images: Tensor, share: float) -> Tensor:
    """Patches take the image's median. The decoder must still draw all of it."""
    patches = beside(torch.rand(len(images), 1, _PATCHES, _PATCHES) < share, images)
    fill = images.flatten(2).median(2).values[..., None, None]
    return images.lerp(fill, functional.interpolate(patches, images.shape[2:]))
