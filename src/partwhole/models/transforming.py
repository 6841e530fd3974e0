"""Transforming auto-encoders (Hinton, Krizhevsky and Wang 2011)."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pydantic
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import Split
from partwhole.data.profile import Profile
from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.motions import MAX_AZIMUTH, Pairs, flat_pairs, view_pairs
from partwhole.errors import InputError
from partwhole.fields import Share, Size, Weight
from partwhole.models import recipes
from partwhole.models.abilities import Recognition
from partwhole.models.base import Model, ModelConfig
from partwhole.nn.transforming import TransformingCapsules
from partwhole.runtime.transfer import tensor_like

_COLUMNS = {"shift": 1, "affine": 3, "viewpoint": 4}
_SIZES = {"shift": (8, 64, 40), "affine": (25, 40, 40), "viewpoint": (32, 24, 40)}
_EQUIVARIANCE_WEIGHTS = {"shift": 0.0, "affine": 0.05, "viewpoint": 0.1}
_WORK = 0.5e12  # the default training budget, as parameters × images seen
_UNITS = 7  # the image's side in pose coordinates, which keeps those near unit scale


@dataclass(frozen=True, kw_only=True)
class TransformingConfig(ModelConfig):
    motion: Literal["shift", "affine", "viewpoint"] = "affine"
    capsules: Size = 25
    recognition: Size = 40  # hidden units in each capsule's encoder
    generation: Size = 40
    upper_capsules: Annotated[int, pydantic.Field(ge=0, le=65_536)] = 0  # in an optional second level
    mean: Share = 0.13  # the mean pixel value
    equivariance_weight: Weight = 0.0  # of a loss of ours on the poses; 0 trains on pixels alone, as in the paper

    @property
    def max_azimuth(self) -> float:
        """Of training pairs. Between nearby views alone, the equivariance loss sticks at poses that ignore azimuth."""
        return 180 if self.equivariance_weight else MAX_AZIMUTH


class TransformingAutoencoder(Model):
    name = "transforming-autoencoder"
    config_class = TransformingConfig
    tasks = ("transform",)
    supports_augmentation = False  # `get_batch` makes its own moved pairs

    def __init__(self, config: TransformingConfig) -> None:
        super().__init__(config)
        units = config.recognition, config.generation, _COLUMNS[config.motion]
        self.capsules = TransformingCapsules(math.prod(config.image_shape), config.capsules, *units)
        mean = min(max(config.mean, 0.02), 0.98)
        torch.nn.init.constant_(self.capsules.fields.bias, math.log(mean / (1 - mean)))
        below = config.capsules * (1 + 3 * self.capsules.columns)
        self.upper = TransformingCapsules(below, config.upper_capsules, *units) if config.upper_capsules else None

    @staticmethod
    def max_input_pixels(images: int) -> int:
        return 40 * 40

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        motion = getattr(base, "motion", "viewpoint" if profile and profile.has_views else "affine")
        fields = {"motion": motion, **dict(zip(("capsules", "recognition", "generation"), _SIZES[motion], strict=True))}
        fields["equivariance_weight"] = _EQUIVARIANCE_WEIGHTS[motion]
        return fields | ({"mean": round(sum(profile.mean) / len(profile.mean), 3)} if profile else {})

    def recipe(self, profile: Profile) -> recipes.Recipe:
        weights = max(sum(weight.numel() for weight in self.capsules.parameters()), 1_500_000)
        min_steps = 3000 if self.config.motion == "viewpoint" and self.config.equivariance_weight else 900
        return recipes.Recipe(
            epochs=recipes.epochs_for(profile, views=_WORK / weights, min_steps=min_steps),
            batch_size=recipes.batch_size_for(profile),
            learning_rate=1e-2 if self.config.motion == "shift" else 3e-3,
            schedule="triangular",
            augmentation=Augmentation(),
        )

    def forward(self, images: Tensor, motions: Tensor | None = None) -> Tensor:
        """Images (batch, channels, height, width) as they would be after `motions` (batch, 3, 3), by default none."""
        presences, poses = self.recognise(images)
        return self.generate(presences, poses if motions is None else self.move(poses, motions))

    def recognise(self, images: Tensor) -> Recognition:
        self.check_images(images)
        return Recognition(*self.capsules.recognise(images.flatten(1) - self.config.mean))

    def move(self, poses: Tensor, motions: Tensor) -> Tensor:
        """Poses (batch, capsules, 3, columns) after `motions`, which are (3, 3) or (batch, 3, 3)."""
        if motions.shape not in ((3, 3), (poses.shape[0], 3, 3)):
            raise ValueError(f"Expected motions of shape (3, 3) or (batch, 3, 3), but received {tuple(motions.shape)}.")
        unit = 1 if self.config.motion == "viewpoint" else min(self.config.image_shape[1:]) / _UNITS
        scales = tensor_like([unit, unit, 1], poses)
        return (tensor_like(motions, poses) * scales / scales[:, None]).unsqueeze(-3) @ poses

    def generate(self, presences: Tensor, poses: Tensor) -> Tensor:
        return self.capsules.generate(presences, poses).sigmoid().unflatten(1, self.config.image_shape)

    def generative_fields(self) -> Tensor:
        """(capsules, generation, channels, height, width): what each generation unit adds to the image's logits."""
        return self.capsules.fields.weight.detach().T.reshape(self.config.capsules, -1, *self.config.image_shape)

    def get_batch(self, split: Split, indices: Tensor) -> tuple[Tensor, Pairs]:
        if self.config.motion != "viewpoint":
            return flat_pairs(split.batch(indices)[0], affine=self.config.motion == "affine")
        if split.views is None:
            raise InputError("Changes of viewpoint need images with known views, as in solids; or set motion=affine.")
        return view_pairs(split, indices, self.config.max_azimuth if self.training else MAX_AZIMUTH)

    def loss(self, images: Tensor, targets: Any = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        """`targets` are the `Pairs` that the images should become. Without them, flat ones are drawn at random."""
        self.check_images(images)
        if not isinstance(targets, Pairs):
            if self.config.motion == "viewpoint":
                raise ValueError("Changes of viewpoint cannot be made from the images; give Pairs as the targets.")
            images, targets = flat_pairs(images, affine=self.config.motion == "affine")
        (presences, poses), count = self.recognise(images), max(len(images), 1)
        logits = self.capsules.generate(presences, self.move(poses, targets.motions)).float()
        pixels = functional.binary_cross_entropy_with_logits(logits, targets.after.flatten(1).float(), reduction="sum")
        terms = {"pixels": pixels / count / logits.shape[1]}
        if self.config.equivariance_weight:
            after = self.recognise(targets.after.to(images)).poses
            error = self._equivariance_error(poses, after, targets.motions)
            terms["equivariance"] = self.config.equivariance_weight * error
        if self.upper:
            predicted, _, wanted = self.upper_outputs(images, targets)
            terms["upper"] = (predicted - wanted).square().mean(1).sum() / count
        return terms

    def _equivariance_error(self, before: Tensor, after: Tensor, motions: Tensor) -> Tensor:
        """How far the poses seen after the motions are from the moved ones, relative to how far those moved.

        The moves are measured on poses less their mean over the batch. So nothing is gained by poses that shrink, that
        are the same for every image, or that the motions leave unchanged.
        """
        before, after = (each.to(torch.promote_types(each.dtype, torch.float32)) for each in (before, after))
        centred = before - torch.cat([before, after]).mean(0)
        errors, moves = (
            (self.move(start, motions) - end).square().sum((0, 2, 3))
            for start, end in ((before, after), (centred, centred))
        )
        return (errors / (moves + 1e-6)).log1p().mean()

    def upper_outputs(self, images: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        """The second level's prediction of the first's outputs after the motion, those before it, and the true ones.

        The first level's outputs serve as data, so it gets no gradient from this.
        """
        assert self.upper is not None
        with torch.no_grad():
            found = map(self.recognise, (images, pairs.after.to(images)))
            before, after = (torch.cat([p, (p[..., None, None] * poses).flatten(1)], 1) for p, poses in found)
        presences, poses = self.upper.recognise(before)
        return self.upper.generate(presences, self.move(poses, pairs.motions)), before, after
