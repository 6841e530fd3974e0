"""What `capsnet` and `compact` share: a stem, primary capsules, routed class capsules and a decoder."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole import ops
from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.transforms.resampling import average_pool
from partwhole.errors import InputError
from partwhole.fields import Iterations, Positive, Share, ShareBelowOne, Size, Weight, Widths
from partwhole.models.abilities import ActivationStats, Classification, Routing, decisions
from partwhole.models.base import ModelConfig
from partwhole.models.capsule_parse import gradient_saliency, parse_capsules
from partwhole.models.classifier import LABEL_SMOOTHING, Classifier, ClassifierConfig, cross_entropy
from partwhole.nn import ConvCapsules, MaskedDecoder, PrimaryCapsules, RoutedCapsules, freezing
from partwhole.nn.capsules import RoutingRequest
from partwhole.nn.diffusion import DiffusionDecoder
from partwhole.ops import backends
from partwhole.ops.capsules import class_mask
from partwhole.parsing import ParseTree
from partwhole.runtime.transfer import tensor_like

_MAX_DECODED_PIXELS = 40 * 40
_MAX_SEPARATE_OBJECTS = 4
# With a kernel this large, the live layers' Toom-Cook tiles beat the frozen, direct form once a batch is larger.
_LARGE_KERNEL, _MAX_DIRECT_BATCH = 7, 8
_MASK_GRID = 7  # patches per side, for `mask_ratio`


@dataclass(frozen=True, kw_only=True)
class CapsuleConfig(ClassifierConfig):
    primary_types: Size = 32
    primary_dim: Size = 8
    class_dim: Size = 16
    iterations: Iterations = 3
    routing: str = "dynamic"
    none_of_the_above: bool = False
    share_weights: bool = False  # whether all positions use the same matrices
    weight_scale: Positive | None = None  # std of the initial routing weights; by default from the capsule counts
    decoder: Literal["plain", "diffusion"] = "plain"
    sampling_steps: Annotated[int, pydantic.Field(ge=1, le=100)] = 8  # of the diffusion decoder
    decoder_size: tuple[Size, Size] | None = None  # the reconstruction's size; by default the image's
    decoder_widths: Widths = (512, 1024)
    reconstruction_weight: Weight = 0.0005  # of the sum of squared pixel errors
    upper_margin: Share = 0.9  # the margin loss's m+: present classes' capsules should be at least this long
    lower_margin: Share = 0.1  # its m-: absent classes' capsules should be at most this long
    absent_weight: Weight = 0.5  # its λ, which scales the loss of absent classes
    cross_entropy_weight: Weight = 0.0
    mask_ratio: ShareBelowOne = 0.0  # the probability that training masks a patch
    decoded_objects: Annotated[int, pydantic.Field(ge=0, le=16)] = 0  # decoded separately, then overlaid

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lower_margin >= self.upper_margin:
            raise InputError(
                f"lower_margin is {self.lower_margin} and upper_margin is {self.upper_margin}; give a lower_margin "
                "below upper_margin."
            )


def decoder_defaults(base: ModelConfig, profile: Profile | None, weight: float = 0.005) -> dict[str, Any]:
    """Decoder defaults: a low-resolution reconstruction, with `weight` rescaled from 28×28 pixels to its size."""
    channels, *size = base.image_shape
    scale = min(1, math.sqrt(_MAX_DECODED_PIXELS / math.prod(size)))
    size = [max(1, round(scale * length)) for length in size]
    weight *= min(1, 28 * 28 / (channels * math.prod(size)))
    decoded_objects = (
        profile.max_labels
        if profile and profile.background == "dark" and 1 < profile.max_labels <= _MAX_SEPARATE_OBJECTS
        else 0
    )
    if profile and not (profile.aligned or (decoded_objects and profile.drawings)):
        weight /= 5  # a capsule cannot reconstruct unaligned texture, so the error stays large
    return {"decoder_size": size, "reconstruction_weight": float(f"{weight:.2g}"), "decoded_objects": decoded_objects}


def stale_capsule_fields(config: CapsuleConfig, profile: Profile) -> set[str]:
    """The scale of the initial routing weights depends on the number of classes."""
    return {"decoded_objects"} if len(profile.counts) == config.num_classes else {"decoded_objects", "weight_scale"}


class CapsuleClassifier(Classifier):
    tasks = ("classify", "parse")
    # Set by `freeze`: from the images to the primary capsules, and to the class capsules.
    _to_primary: freezing.FrozenNetwork | None = None
    _to_classes: freezing.FrozenNetwork | None = None
    _max_frozen_batch = math.inf
    _shared_forward: freezing.SharedForward | None = None  # for saliency maps; packed when first needed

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
        positions = math.prod(self.grid) if averaged or config.share_weights else 1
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
        decoded = (config.image_shape[0], *(config.decoder_size or config.image_shape[1:]))
        sizes = config.num_classes, config.class_dim, decoded, config.decoder_widths
        is_plain = config.decoder == "plain"
        self.decoder = MaskedDecoder(*sizes) if is_plain else DiffusionDecoder(*sizes, config.sampling_steps)

    def stale_fields(self, profile: Profile) -> set[str]:
        return super().stale_fields(profile) | stale_capsule_fields(self.config, profile)

    def init_decoder(self) -> None:
        """Initialise the decoder with large input weights, and its output at the mean pixel value.

        Its input is one vector of length below 1, and with PyTorch's default weights it learns only the class means.
        """
        mean = 0.12 if self.config.normalisation == "none" else sum(self.config.mean) / len(self.config.mean)
        mean = min(max(mean, 0.02), 0.98)
        nn.init.uniform_(self.decoder.layers[0].weight, -1.7, 1.7)  # type: ignore[arg-type]
        nn.init.constant_(self.decoder.layers[-2].bias, math.log(mean / (1 - mean)))  # type: ignore[arg-type]

    def prepare_for_inference(self) -> None:
        routed, modules = self.routed, [self.stem, self.primary]
        self._to_primary, self._to_classes, self._shared_forward = self.frozen_layers(modules), None, None
        is_plain = (
            type(routed) is RoutedCapsules and routed.rule is ops.dynamic_routing and not routed.none_of_the_above
        )
        if is_plain and self._inherits_parts() and not (self.stack or freezing.has_hooks(routed)):
            self._to_classes = self.frozen_layers(modules, freezing.Routing(routed.matrices(), routed.iterations))
        if min(self.primary.conv.kernel_size) >= _LARGE_KERNEL:
            self._max_frozen_batch = _MAX_DIRECT_BATCH

    def _can_run_frozen(self, images: Tensor) -> bool:
        return images.shape[0] <= self._max_frozen_batch and freezing.takes(images)

    def parts(self, images: Tensor) -> Tensor:
        """The capsules (batch, count, dim) that vote for the classes."""
        return self._layers(images)[0][-1]

    def _layers(self, images: Tensor, return_couplings: RoutingRequest = False) -> tuple[list[Tensor], list[Tensor]]:
        """The capsules (batch, count, dim) of each layer below the classes, and on request the stack's couplings."""
        self.check_images(images)
        if self.training and self.config.mask_ratio:
            images = _mask_patches(images, self.config.mask_ratio)
        if self._to_primary and self._can_run_frozen(images):
            primary = self._to_primary(images)[0].flatten(1).unflatten(1, (-1, self.primary.dim))
        else:
            primary = self.primary(self.stem(self.config.normalised(images)))
        layers, couplings = [primary], []
        for layer in self.stack:
            parents = layer(layers[-1].unflatten(1, (*self.grid, -1)), return_couplings=return_couplings)
            if return_couplings:
                parents, layer_couplings = parents
                couplings.append(layer_couplings)
            layers.append(parents.flatten(1, 3))
        return layers, couplings

    def forward(
        self, images: Tensor, *, return_couplings: RoutingRequest = False
    ) -> Classification | tuple[Classification, list[Tensor]]:
        """Takes images (batch, channels, height, width) in [0, 1]. A class's score is its capsule's length.

        `return_couplings` adds a list of each routing layer's couplings, lowest first, as that layer returns them.
        """
        if not return_couplings:
            if self._to_classes:
                self.check_images(images)
                if self._can_run_frozen(images):
                    capsules, scores = self._to_classes(images)
                    return Classification(scores, capsules)
            return _classification(self.routed(self.parts(images)))
        layers, couplings = self._layers(images, return_couplings)
        capsules, class_couplings = self.routed(layers[-1], return_couplings=return_couplings)
        return _classification(capsules), [*couplings, class_couplings]

    def training_step(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        scores, capsules = self(images)
        error = self._squared_errors(capsules, images, targets).sum() / max(images.shape[0], 1)
        upper, lower, absent_weight = self.config.upper_margin, self.config.lower_margin, self.config.absent_weight
        terms = {
            "margin": ops.margin_loss(scores, targets, upper=upper, lower=lower, absent_weight=absent_weight),
            "reconstruction": self.config.reconstruction_weight * error,
        }
        if self.config.cross_entropy_weight:
            # Not in the paper. The margin loss has no gradient once a small data set is fitted; cross-entropy does.
            # This logit scale puts the optimum for smoothed labels at the margins, so the two losses agree.
            scale = math.log1p(scores.shape[1] * (1 / LABEL_SMOOTHING - 1)) / (upper - lower)
            terms["cross_entropy"] = self.config.cross_entropy_weight * cross_entropy(scale * scores.float(), targets)
        return terms, scores

    def classify_with_error(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """As `classify`, and also the mean squared error (batch,) of each image's reconstruction."""
        with self.evaluating(), torch.no_grad():
            scores, capsules = self(images)
            errors = self._squared_errors(capsules, images, decisions(scores, self.multi_label))
        return scores, errors.mean((1, 2, 3))

    def activation_stats(self, images: Tensor) -> ActivationStats:
        with self.evaluating(), torch.no_grad():
            layers, _ = self._layers(images)
            classes, _, iterations = self.routed.route(layers[-1], return_couplings=True)
        return ActivationStats([capsules.norm(dim=2) for capsules in (*layers, classes)], iterations)

    def decode(self, capsules: Tensor, targets: Tensor | None = None) -> Tensor:
        """Images decoded from the chosen class capsules, by default the longest."""
        decoded, size = self._decode(capsules, targets), self.config.image_shape[1:]
        return decoded if decoded.shape[2:] == size else functional.interpolate(decoded, size, mode="bilinear")

    def reconstruct(self, images: Tensor) -> Tensor:
        """The images, decoded from the capsules of their predicted classes."""
        scores, capsules = self(images)
        return self.decode(capsules, decisions(scores, self.multi_label))

    def parse(self, image: Source, *, threshold: float = 0.5, max_parts: int = 12) -> ParseTree:
        """The class capsules that are present in one image, and the capsules just below that couple to them.

        The longest class capsule is always present, and any other that is longer than `threshold`. Each
        gets at most `max_parts` parts: those that add most to its length.
        """
        self.check_image(image := self.as_input(image))
        if max_parts < 1:
            raise ValueError(f"Expected max_parts to be at least 1, but received {max_parts}.")
        with self.evaluating(), torch.inference_mode(False), torch.no_grad():
            children, saliency = self.parts(image.unsqueeze(0)), functools.partial(self._saliency, image)
            tree = parse_capsules(children, self.routed, self.classes, self._part_name, saliency, threshold, max_parts)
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

    def saliency(self, image: Tensor, parts: Tensor) -> Tensor:
        with self.evaluating(), torch.no_grad():
            return self._saliency(image, parts, self.parts(image[None])[0, parts])

    def _saliency(self, image: Tensor, parts: Tensor, directions: Tensor) -> Tensor:
        if (network := self._to_primary) is None or not self._can_share_forward(network, image):
            return gradient_saliency(image, self.parts, parts, directions)
        shared = self._shared_forward = self._shared_forward or freezing.SharedForward(network)

        def parts_of(copies: Tensor) -> Tensor:
            return ops.squash(shared(copies).movedim(1, 3).reshape(len(copies), -1, self.primary.dim))

        return gradient_saliency(image, parts_of, parts, directions)

    def _can_share_forward(self, network: freezing.FrozenNetwork, image: Tensor) -> bool:
        if self.stack or not self._inherits_parts() or any(layer.global_pool for layer in network.layers):
            return False
        is_faster = min(self.primary.conv.kernel_size) < _LARGE_KERNEL
        return is_faster and backends.may_run_native(image, *(layer.filters for layer in network.layers))

    def _inherits_parts(self) -> bool:
        """Whether no subclass has changed how the capsules below the classes are computed."""
        return all(getattr(type(self), name) is getattr(CapsuleClassifier, name) for name in ("parts", "_layers"))

    def _decode(self, capsules: Tensor, targets: Tensor | None) -> Tensor:
        """The decoder's output. With `decoded_objects`, present classes are decoded separately and overlaid.

        The paper trains on each object's own image. The overlay needs only the combined image as its target.
        A diffusion decoder would need each object's own noisy image, so it decodes all of them in one pass.
        """
        is_overlaid = self.config.decoded_objects and self.config.decoder == "plain"
        if not is_overlaid or targets is None or targets.ndim == 1:
            return self.decoder(capsules, targets)
        count = min(self.config.decoded_objects, capsules.shape[1])
        present, wholes = class_mask(targets, *capsules.shape[:2]).to(capsules.dtype).topk(count)
        layers = self.decoder(capsules.repeat_interleave(count, 0), wholes.flatten()).unflatten(0, wholes.shape)
        return 1 - functools.reduce(torch.mul, (1 - layers * present[..., None, None, None]).unbind(1))

    def _squared_errors(self, capsules: Tensor, images: Tensor, targets: Tensor) -> Tensor:
        if self.training and isinstance(self.decoder, DiffusionDecoder):
            images = _pooled(images, self.decoder.image_shape[1:])
            return (self.decoder.add_noise_and_denoise(capsules, targets, images) - images).square()
        decoded = self._decode(capsules, targets)
        return (decoded - _pooled(images, decoded.shape[2:])).square()

    def _part_name(self, index: int) -> str:
        cell, capsule_type = divmod(index, self.primary.types)
        row, column = divmod(cell, self.grid[1])
        return f"type {capsule_type}" if self.grid == (1, 1) else f"type {capsule_type} at {row},{column}"


def _classification(capsules: Tensor) -> Classification:
    return Classification(torch.linalg.vector_norm(capsules, dim=2), capsules)


def _pooled(images: Tensor, size: Sequence[int]) -> Tensor:
    if images.shape[2:] == size:
        return images
    # PyTorch's own is faster on a CPU, but MPS and ONNX support it only when the sizes divide.
    pool = functional.adaptive_avg_pool2d if backends.may_run_native(images) else average_pool
    return pool(images, (size[0], size[1]))


def _mask_patches(images: Tensor, probability: float) -> Tensor:
    """Replace random patches with the image's median. The reconstruction target stays unmasked."""
    patches = tensor_like(torch.rand(len(images), 1, _MASK_GRID, _MASK_GRID) < probability, images)
    fill = images.flatten(2).median(2).values[..., None, None]
    return images.lerp(fill, functional.interpolate(patches, images.shape[2:]))
