"""What `capsnet` and `compact` share: a stem, primary capsules, routed class capsules and a decoder."""

from dataclasses import dataclass
from typing import Annotated

import pydantic
import torch
from torch import Tensor, nn

from partwhole import ops
from partwhole.models.abilities import Classification
from partwhole.models.base import Model, ModelConfig, Size, Weight
from partwhole.models.capsule_parse import parse_capsules
from partwhole.nn import MaskedDecoder, PrimaryCapsules, RoutedCapsules
from partwhole.parsing import ParseTree


@dataclass(frozen=True, kw_only=True)
class CapsuleConfig(ModelConfig):
    primary_types: Size = 32
    primary_dim: Size = 8
    class_dim: Size = 16
    iterations: Annotated[int, pydantic.Field(ge=1, le=100)] = 3
    decoder_widths: tuple[Size, ...] = (512, 1024)
    reconstruction_weight: Weight = 0.0005  # of the sum of squared pixel errors


class CapsuleClassifier(Model):
    def __init__(
        self, config: CapsuleConfig, stem: nn.Module, primary: PrimaryCapsules, features: tuple[int, int]
    ) -> None:
        """`features` is the height and width of the stem's output."""
        super().__init__(config)
        self.stem, self.primary = stem, primary
        _, self._columns = primary.conv.output_size(*features)
        self.routed = RoutedCapsules(
            primary.count(*features), config.primary_dim, config.num_classes, config.class_dim, config.iterations
        )
        self.decoder = MaskedDecoder(config.num_classes, config.class_dim, config.image_shape, config.decoder_widths)

    def primary_capsules(self, images: Tensor) -> Tensor:
        self.check_images(images)
        return self.primary(self.stem(images))

    def forward(self, images: Tensor) -> Classification:
        """Takes images (batch, channels, height, width) in [0, 1]. A class's score is its capsule's length."""
        capsules = self.routed(self.primary_capsules(images))
        return Classification(torch.linalg.vector_norm(capsules, dim=2), capsules)

    def loss_of(
        self, output: Classification, images: Tensor, targets: Tensor | None, progress: float
    ) -> dict[str, Tensor]:
        if targets is None:
            raise ValueError(f"The {self.name} model's loss needs targets: one class index for each image.")
        error = (self.decode(output.capsules, targets) - images).square().sum() / max(images.shape[0], 1)
        return {
            "margin": ops.margin_loss(output.scores, targets),
            "reconstruction": self.config.reconstruction_weight * error,
        }

    def classify(self, images: Tensor) -> Tensor:
        """The scores (batch, classes), in evaluation mode and without gradients."""
        with self.evaluating(), torch.no_grad():
            return self(images).scores

    def decode(self, capsules: Tensor, targets: Tensor | None = None) -> Tensor:
        """Images drawn from the chosen class capsules, by default the longest."""
        return self.decoder(capsules, targets)

    def reconstruct(self, images: Tensor) -> Tensor:
        """The images as their longest class capsules draw them."""
        return self.decode(self(images).capsules)

    def parse(self, image: Tensor, *, threshold: float = 0.5, max_parts: int = 12) -> ParseTree:
        """The class capsules that are present in one image, and the primary capsules that couple to them.

        The longest class capsule is always present, and any other that is longer than `threshold`. Each
        gets at most `max_parts` parts: those that add most to its length.
        """
        if image.shape != self.config.image_shape:
            raise ValueError(
                f"Expected one image of shape {self.config.image_shape}, but received {tuple(image.shape)}."
            )
        if max_parts < 1:
            raise ValueError(f"Expected max_parts to be at least 1, but received {max_parts}.")
        with self.evaluating():
            return parse_capsules(
                image, self.primary_capsules, self.routed, self.classes, self._part_name, threshold, max_parts
            )

    def _part_name(self, index: int) -> str:
        cell, kind = divmod(index, self.primary.types)
        return f"type {kind} at {cell // self._columns},{cell % self._columns}"
