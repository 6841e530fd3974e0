"""What every model has: a name, a checked config and a training recipe."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import pydantic
import torch
from torch import Tensor, nn

from partwhole.data import Split
from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.readers.images import glance, name_of
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.fields import Side, Size
from partwhole.models.recipes import Recipe

FROZEN = "backbone"  # the folder in a run that holds what training does not change
MOST_KEPT_PIXELS = 128 * 128
_RANGE_SLACK = 0.25  # resampling and added noise leave values a little outside [0, 1]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    image_shape: tuple[Size, Side, Side]
    num_classes: Annotated[int, pydantic.Field(ge=0, le=65_536)]  # 0 where the images had no labels


@dataclass(frozen=True, kw_only=True)
class Familiar:
    """The bounds within which images like the training ones stay."""

    least_score: float
    most_error: float | None = None  # of the reconstruction, where there is one

    def excludes(self, score: float, error: float | None) -> bool:
        return score < self.least_score or (error or 0) > (self.most_error or math.inf)


class Model(nn.Module):
    name: ClassVar[str]
    config_class: ClassVar[type[ModelConfig]]
    needs_labels: ClassVar[bool] = False
    takes_any_size: ClassVar[bool] = False
    augments: ClassVar[bool] = True
    mixes_on_cpu: ClassVar[bool] = False  # whether `loss` works on its images there, and would fetch them back

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.classes = tuple(str(index) for index in range(config.num_classes))
        self.multi_label = False
        self.preprocessing = Preprocessing()
        self.familiar: Familiar | None = None

    @staticmethod
    def most_pixels(images: int) -> int:
        """The area to which larger images are shrunk by default, when there are so many to train on."""
        return 64 * 64

    @classmethod
    def suited(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        """Fields of the config that suit images of this shape, and all the better if their profile is known.

        It is asked again with the whole config as `base`, so that one field can follow another that the user set.
        """
        return {}

    def recipe(self, profile: Profile) -> Recipe:
        """How it trains on such images unless told otherwise."""
        raise NotImplementedError

    def hidden_weights(self) -> list[Tensor]:
        """Those that Muon trains, if the recipe gives it a rate: by default the filters after the first."""
        return [layer.weight for layer in self.modules() if isinstance(layer, nn.Conv2d)][1:]

    @classmethod
    def restored(cls, config: Any, folder: Path) -> "Model":
        """As the constructor, with whatever `store_frozen` left in a run's folder."""
        return cls(config)

    def store_frozen(self, folder: Path) -> None:
        """Keep in a run's folder whatever lies outside `learner`."""

    @property
    def learner(self) -> "Model":
        """The part that training changes. Where that is not the whole, it takes what `encode` gives."""
        return self

    def encode(self, images: Tensor) -> Tensor:
        return images

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """That of its weights, and so of the images that it takes."""
        return next(self.learner.parameters()).dtype

    def loss(self, images: Tensor, targets: Any = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        """Named scalars whose sum is to be minimised. `progress`, from 0 to 1, drives any schedule."""
        raise NotImplementedError

    def lesson(self, split: Split, indices: Tensor) -> tuple[Tensor, Any]:
        """The images and targets that it trains on, from the chosen ones of a split."""
        return split.batch(indices)

    def examine(self, images: Tensor, targets: Any, progress: float) -> tuple[dict[str, Tensor], Tensor | None]:
        """`loss`, and the scores from the same pass if the model classifies."""
        return self.loss(images, targets, progress=progress), None

    def read(self, image: Source) -> Tensor:
        """A file, a Pillow image or an array as `predict` reads it: (channels, height, width), ready for it."""
        pixels, oddity = self.read_stranger(image)
        if oddity:
            warnings.warn(f"{name_of(image)} {oddity}.", stacklevel=2)
        return pixels

    def read_stranger(self, image: Source) -> tuple[Tensor, str | None]:
        """`read`, and in place of its warning what is odd about the image."""
        shape = self.shape_for(size := glance(image)[0]) if self.takes_any_size else self.config.image_shape
        pixels, oddity = self.preprocessing.read_stranger(image, shape)
        if self.takes_any_size and self.preprocessing.unscaled and shape[1:] != size:
            shrunk = "is too large to keep its size, and was shrunk to {}×{}".format(*shape[1:])
            oddity = f"{shrunk}; it {oddity}" if oddity else shrunk
        return pixels.to(self.device, self.dtype), oddity

    def check_images(self, images: Tensor) -> None:
        if not isinstance(images, Tensor):
            raise TypeError(f"Expected images as a tensor, but received a {type(images).__name__}.")
        is_other_size = images.ndim == 4 and images.shape[1] == self.config.image_shape[0] and 0 not in images.shape[2:]
        if not (self.takes_any_size and is_other_size) and images.shape[1:] != self.config.image_shape:
            expected = ", ".join(map(str, self.config.image_shape))
            raise ValueError(f"Expected images of shape (batch, {expected}), but received {tuple(images.shape)}.")
        if not images.is_floating_point():
            raise TypeError(f"Expected floating-point images in [0, 1], but received {images.dtype}.")

    def shape_for(self, size: Sequence[int]) -> tuple[int, int, int]:
        """The input for an image of this size: its own, if the model allows that and learned without resizing."""
        is_kept = self.takes_any_size and self.preprocessing.unscaled and math.prod(size) <= MOST_KEPT_PIXELS
        return (self.config.image_shape[0], size[0], size[1]) if is_kept else self.config.image_shape

    def check_image(self, image: Tensor) -> None:
        if image.shape != self.config.image_shape:
            raise ValueError(
                f"Expected one image of shape {self.config.image_shape}, but received {tuple(image.shape)}."
            )
        self.check_values(image)

    def check_values(self, images: Tensor) -> None:
        """Warns of NaN, and of values far outside [0, 1]. It waits for the device, so training steps do without it."""
        if torch.compiler.is_compiling() or not isinstance(images, Tensor) or not images.is_floating_point():
            return
        try:
            low, high = torch.stack(images.detach().aminmax()).tolist()
        except RuntimeError:  # There are no values to read: an empty batch, a meta tensor, or under `vmap`.
            return
        if not math.isfinite(low + high):
            warnings.warn("The images have NaN or infinite values, so the result is meaningless.", stacklevel=3)
        elif low < -_RANGE_SLACK or high > 1 + _RANGE_SLACK:
            warnings.warn(
                f"Expected images in [0, 1], but received values from {low:g} to {high:g}; scale them without "
                "normalising, or read each with model.read.",
                stacklevel=3,
            )

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode, after which every layer is back in the mode it had."""
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            yield
        finally:
            for module, training in modes:
                module.training = training
