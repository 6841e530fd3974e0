"""The base class of classifiers."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar, Literal

import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.aliases import Aliased
from partwhole.data.profile import Profile
from partwhole.errors import InputError
from partwhole.fields import Positive, Size, validated
from partwhole.models.base import Model, ModelConfig
from partwhole.nn.freezing import FrozenNetwork, Routing, frozen_network
from partwhole.ops.capsules import class_mask
from partwhole.runtime.transfer import tensor_like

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
            mean, std = (tensor_like(values, images).view(-1, 1, 1) for values in (self.mean, self.std))
            return (images - mean) / std
        return functional.layer_norm(images, images.shape[1:], eps=1e-4) if self.normalisation == "image" else images


@dataclass(frozen=True, kw_only=True)
class OodThresholds(Aliased):
    """Beyond these an image counts as out of distribution. A classifier keeps them in its `task_state`."""

    KEY: ClassVar[str] = "ood_thresholds"

    min_score: float
    max_error: float | None = None  # of the reconstruction, if the model has a decoder

    @classmethod
    def of(cls, model: Model) -> "OodThresholds | None":
        stored = model.task_state.get(cls.KEY)
        return None if stored is None else validated(cls, stored, "the run's task_state")

    def excludes(self, score: float, error: float | None) -> bool:
        return score < self.min_score or (error or 0) > (self.max_error or math.inf)


class Classifier(Model):
    """A subclass's `forward` returns a `Classification`, and its `training_step` the loss terms and the scores."""

    config_class: ClassVar[type[ModelConfig]] = ClassifierConfig
    tasks: ClassVar[tuple[str, ...]] = ("classify",)

    @property
    def ood_thresholds(self) -> OodThresholds | None:
        return OodThresholds.of(self)

    @ood_thresholds.setter
    def ood_thresholds(self, thresholds: OodThresholds | None) -> None:
        self.task_state[OodThresholds.KEY] = thresholds and asdict(thresholds)

    def frozen_layers(self, modules: Sequence[nn.Module], routing: Routing | None = None) -> FrozenNetwork | None:
        """The modules as one native call on images that are not yet normalised, if the kernels can run them."""
        config = self.config
        # A user's subclass may prepare the images or call its layers in any way.
        is_built_in = all(type(each).__module__.startswith("partwhole.") for each in (self, config))
        if config.normalisation == "image" or not is_built_in:
            return None
        mean, std = (config.mean, config.std) if config.normalisation == "set" else ((0,), (1,))
        return frozen_network(modules, config.image_shape, mean, std, routing)

    def stale_fields(self, profile: Profile) -> set[str]:
        # A backbone's mean and std are its own, whatever the data's channels.
        is_renormalised = profile.image_shape[0] != self.config.image_shape[0] and self.trainable_module is self
        return {"mean", "std"} if is_renormalised else set()

    def loss(self, images: Tensor, targets: Tensor | None = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        if targets is None:
            raise ValueError(f"The {self.name} model's loss needs targets: one class index for each image.")
        return self.training_step(images, targets, progress)[0]

    def training_step(self, images: Tensor, targets: Tensor, progress: float) -> tuple[dict[str, Tensor], Tensor]:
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
