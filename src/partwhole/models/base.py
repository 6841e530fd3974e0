"""The base class of all models."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import pydantic
import torch
from torch import Tensor, nn

from partwhole.aliases import Aliased
from partwhole.data import Split
from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.readers.images import name_of, read_header
from partwhole.data.rows import GeneratedImages
from partwhole.data.scan import ImageStats
from partwhole.data.transforms.preprocessing import Preprocessing
from partwhole.fields import MAX_SIDE, Side, Size
from partwhole.models.recipes import Recipe, default_recipe
from partwhole.runtime.display import warn

FROZEN = "backbone"  # the folder in a run that holds what training does not change
MAX_NATIVE_PIXELS = 128 * 128  # the largest image that a model that takes any size reads without resizing
_MAX_NATIVE_SIDE = 64  # training images of one size up to this keep it
_MIN_SIDE = 8
_RANGE_SLACK = 0.25  # resampling and added noise leave values a little outside [0, 1]
# A subclass that lists no `tasks` of its own serves its base's, and then those for which it has a method.
_TASK_BY_METHOD = {"read_out": "parse", "recognise": "transform", "classify": "classify", "parse": "parse"}


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Aliased):
    __pydantic_config__ = pydantic.ConfigDict(extra="forbid")

    image_shape: tuple[Size, Side, Side]
    num_classes: Annotated[int, pydantic.Field(ge=0, le=65_536)]  # 0 where the images had no labels


class Model(Aliased, nn.Module):
    """An `nn.Module` that `train` can fit and a run folder can store.

    A subclass sets `name` and `tasks`, takes its config in the constructor, and defines `forward` and `loss`.
    """

    name: ClassVar[str]
    config_class: ClassVar[type[ModelConfig]] = ModelConfig
    tasks: ClassVar[tuple[str, ...]] = ()  # the names of those that it serves; it is trained for the first
    takes_any_size: ClassVar[bool] = False  # whether `forward` accepts other heights and widths than the config's
    corrects_inputs: ClassVar[bool] = True  # whether to invert and centre images that are unlike the training ones
    supports_augmentation: ClassVar[bool] = True
    loss_takes_cpu_images: ClassVar[bool] = False  # for a loss that edits images on the CPU, and moves them itself
    _is_frozen = False  # whether it came from `freeze`

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "tasks" not in vars(cls):
            implied = [task for method, task in _TASK_BY_METHOD.items() if hasattr(cls, method)]
            cls.tasks = tuple(dict.fromkeys([*cls.tasks, *implied]))

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.classes = tuple(str(index) for index in range(config.num_classes))
        self.multi_label = False
        self.preprocessing = Preprocessing()
        self.task_state: dict[str, Any] = {}  # JSON values that are stored with the run, such as thresholds

    @staticmethod
    def max_input_pixels(images: int) -> int:
        """The area to which `default_size` shrinks larger images, given the number of training images."""
        return 64 * 64

    @classmethod
    def default_size(cls, stats: ImageStats, images: int) -> tuple[int, int]:
        """The input's height and width, unless the user sets them. `stats.sizes` counts the training images' sizes."""
        (height, width), *others = stats.sizes
        if others or max(height, width) > _MAX_NATIVE_SIDE:
            size = stats.size_within(cls.max_input_pixels(images))
            height, width = (min(max(side, _MIN_SIDE), MAX_SIDE) for side in size)
        return height, width

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        """Defaults for the config's fields, from the image shape and, in training, the data's profile.

        It is called again with the whole config as `base`, so a default can depend on a field that the user set.
        """
        return {}

    def stale_fields(self, profile: Profile) -> set[str]:
        """The config fields that describe the training data. Fine-tuning resets them to the new data's defaults."""
        return set()

    def recipe(self, profile: Profile) -> Recipe:
        """The default training settings for such images."""
        return default_recipe(profile)

    def setup(self, train: Split, warn: Callable[[str], object]) -> None:
        """Called before the first step of each training, new or resumed, with the preprocessed training split.

        It may cache what `get_batch` needs, set `task_state`, or replace `config` without changing any weight's shape.
        """

    def hidden_weights(self) -> list[Tensor]:
        """The weights that Muon optimises, if the recipe uses it: by default every convolution's but the first."""
        return [layer.weight for layer in self.modules() if isinstance(layer, nn.Conv2d)][1:]

    @classmethod
    def from_folder(cls, config: Any, folder: Path) -> "Model":
        """Like the constructor, but with the frozen part that `save_frozen` wrote to a run folder."""
        return cls(config)

    def save_frozen(self, folder: Path) -> None:
        """Write whatever lies outside `trainable_module` to a run folder."""

    @property
    def trainable_module(self) -> "Model":
        """The part that training changes. If that is not the whole model, its input is the output of `encode`."""
        return self

    def encode(self, images: Tensor) -> Tensor:
        return images

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of its weights, and so of the images that it takes."""
        return next(self.trainable_module.parameters()).dtype

    def prepare_for_inference(self) -> None:
        """Called by `freeze` on its copy, which may now do once whatever depends only on the weights."""

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._require_unfrozen("be trained")
        return super().train(mode)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if requires_grad:
            self._require_unfrozen("be trained")
        return super().requires_grad_(requires_grad)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Also called when a module that holds this one loads its weights."""
        self._require_unfrozen("take other weights")
        super()._load_from_state_dict(*args, **kwargs)

    def _require_unfrozen(self, action: str) -> None:
        if self._is_frozen:
            raise RuntimeError(f"A frozen model cannot {action}; use the original, and freeze it again afterwards.")

    def loss(self, images: Tensor, targets: Any = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        """Named scalars whose sum is to be minimised. `progress`, from 0 to 1, drives any schedule."""
        raise NotImplementedError

    def get_batch(self, split: Split, indices: Tensor) -> tuple[Tensor, Any]:
        """The images and targets of a step, on the CPU. Targets are a tensor, or a tuple or dict of them.

        PyTorch's global generator is seeded for each step, so drawing from it keeps a resumed run exact. A split of
        generated images with their own labels gives as many new ones instead.
        """
        if isinstance(split.images, GeneratedImages) and split.labels is split.images.labels and len(indices):
            images, labels = split.images.draw(len(indices))
            return images / 255, labels
        return split.batch(indices)

    def training_step(self, images: Tensor, targets: Any, progress: float) -> tuple[dict[str, Tensor], Any]:
        """The terms of `loss`, and any outputs of the same pass that the task's `batch_metrics` needs."""
        return self.loss(images, targets, progress=progress), None

    def read(self, image: Source) -> Tensor:
        """A file, a Pillow image or an array as `predict` reads it: (channels, height, width), on its device."""
        pixels, warning = self.preprocess(image)
        if warning:
            warn(f"{name_of(image)} {warning}.")
        return pixels

    def as_input(self, image: Source) -> Tensor:
        """A tensor as it is, and any other image through `read`."""
        return image if isinstance(image, Tensor) else self.read(image)

    def preprocess(self, image: Source) -> tuple[Tensor, str | None]:
        """Like `read`, but returns the warning, which is phrased to follow the image's name."""
        shape = self.shape_for(size := read_header(image)[0]) if self.takes_any_size else self.config.image_shape
        pixels, _, warning = self.preprocessing.preprocess(image, shape)
        if self.takes_any_size and self.preprocessing.unscaled and shape[1:] != size:
            shrunk = "is too large to keep its size, and was shrunk to {}×{}".format(*shape[1:])
            warning = f"{shrunk}; it {warning}" if warning else shrunk
        return pixels.to(self.device, self.dtype), warning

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
        """The input shape for an image. It keeps its size if the model takes any and was trained without resizing."""
        is_kept = self.takes_any_size and self.preprocessing.unscaled and math.prod(size) <= MAX_NATIVE_PIXELS
        return (self.config.image_shape[0], size[0], size[1]) if is_kept else self.config.image_shape

    def check_image(self, image: Tensor) -> None:
        if image.shape != self.config.image_shape:
            raise ValueError(
                f"Expected one image of shape {self.config.image_shape}, but received {tuple(image.shape)}."
            )
        self.check_values(image)

    def check_values(self, images: Tensor) -> None:
        """Warns of NaN, and of values far outside [0, 1]. It synchronises the device, so training skips it."""
        if torch.compiler.is_compiling() or not isinstance(images, Tensor) or not images.is_floating_point():
            return
        try:
            low, high = torch.stack(images.detach().aminmax()).tolist()
        except RuntimeError:  # There are no values to read: an empty batch, a meta tensor, or under `vmap`.
            return
        if not math.isfinite(low + high):
            warn("The images have NaN or infinite values, so the result is meaningless.")
        elif low < -_RANGE_SLACK or high > 1 + _RANGE_SLACK:
            warn(
                f"Expected images in [0, 1], but received values from {low:g} to {high:g}; scale them without "
                "normalising, or read each with model.read."
            )

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Evaluation mode, after which every layer is back in the mode it had."""
        modes = [] if self._is_frozen else [(module, module.training) for module in self.modules()]
        if modes:
            self.eval()
        try:
            yield
        finally:
            for module, training in modes:
                module.training = training
