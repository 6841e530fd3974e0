"""What all models that learn from labels share."""

from dataclasses import dataclass
from typing import Literal

import pydantic
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.errors import InputError
from partwhole.fields import Positive, Size
from partwhole.models.base import Model, ModelConfig
from partwhole.ops.capsules import class_mask
from partwhole.runtime.transfer import beside

LABEL_SMOOTHING = 0.1


@dataclass(frozen=True, kw_only=True)
class ClassifierConfig(ModelConfig):
    num_classes: Size
    normalisation: Literal["none", "set", "image"] = "none"  # by `mean` and `std`, or by each image's own
    mean: tuple[pydantic.FiniteFloat, ...] = (0.5,)  # one for all channels, or one for each
    std: tuple[Positive, ...] = (0.25,)

    def __post_init__(self) -> None:
        if not {len(self.mean), len(self.std)} <= {1, self.image_shape[0]}:
            raise InputError(f"mean and std need one value, or one for each of {self.image_shape[0]} channels.")

    def normalised(self, images: Tensor) -> Tensor:
        if self.normalisation == "set":
            mean, std = (beside(values, images).view(-1, 1, 1) for values in (self.mean, self.std))
            return (images - mean) / std
        return functional.layer_norm(images, images.shape[1:], eps=1e-4) if self.normalisation == "image" else images


class Classifier(Model):
    """Its forward pass gives a `Classification`, and `examine` its loss."""

    needs_labels = True

    def loss(self, images: Tensor, targets: Tensor | None = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        if targets is None:
            raise ValueError(f"The {self.name} model's loss needs targets: one class index for each image.")
        return self.examine(images, targets, progress)[0]

    def examine(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        raise NotImplementedError

    def classify(self, images: Tensor) -> Tensor:
        """The scores (batch, classes), in evaluation mode and without gradients."""
        self.check_values(images)
        with self.evaluating(), torch.no_grad():
            return self(images).scores


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """With smoothed labels. Several present classes share the probability."""
    present = class_mask(targets, *logits.shape).float()
    shares = present / present.sum(1, keepdim=True).clamp_min(1)
    shares = shares.lerp(shares.mean(1, keepdim=True), LABEL_SMOOTHING)
    return -(shares * logits.float().log_softmax(1)).sum() / max(logits.shape[0], 1)
