"""GLOM on photographs: what it offers to `train`, `parse` and `export`."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from partwhole.data import Split
from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.readers.masks import Masks, open_masks
from partwhole.data.scan import ImageStats
from partwhole.data.transforms.augment import Augmentation
from partwhole.data.transforms.input_transform import size_of
from partwhole.errors import InputError
from partwhole.models.abilities import Settling
from partwhole.models.base import FROZEN, Model
from partwhole.models.patch_encoder import PatchEncoder, grid_size, stored_backbone
from partwhole.models.photo_glom import teaching
from partwhole.models.photo_glom.config import LEVELS, PhotoGlomConfig
from partwhole.models.photo_glom.features import ArrayCache, digest, photograph
from partwhole.models.photo_glom.head import Head, encoded_split
from partwhole.models.photo_glom.readout import photo_tree
from partwhole.models.photo_glom.tracking import Tracker
from partwhole.models.recipes import Recipe, epochs_for_steps
from partwhole.ops.precision import without_autocast
from partwhole.parsing import ParseTree

_SIDE = 392  # of the square that holds a training photograph: 28 of DINOv2's patches
_BATCH_SIZE, _TRAINING_STEPS, _MAX_EPOCHS = 8, 800, 100


class PhotoGlom(Model):
    name = "photo-glom"
    config_class = PhotoGlomConfig
    config: PhotoGlomConfig
    tasks = ("segment", "parse")
    takes_any_size = True
    corrects_inputs = False
    supports_augmentation = False  # each image's features are computed once and cached

    def __init__(self, config: PhotoGlomConfig, stored: Path | None = None) -> None:
        """`stored` is the folder of a run's backbone."""
        encoder = PatchEncoder(config, stored)
        super().__init__(encoder.config)
        self.encoder = encoder
        self.head = Head(self.config, sum(encoder.widths()))
        self._masks: dict[str, list[Masks]] = {}  # by a training photograph's name

    @classmethod
    def from_folder(cls, config: Any, folder: Path) -> "PhotoGlom":
        return cls(config, stored_backbone(config, folder))

    def save_frozen(self, folder: Path) -> None:
        self.encoder.backbone.save(folder / FROZEN)

    @property
    def trainable_module(self) -> Head:
        return self.head

    # Inference

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        """The backbone's features (batch, rows, columns, features), on a grid with the images' proportions."""
        self.check_images(images)
        return torch.cat(self._layers(images), 3)

    def forward(self, images: Tensor) -> Settling:
        return self.settle(images)

    def settle(
        self, images: Tensor, *, steps: int | None = None, start: Tensor | None = None, history: bool = False
    ) -> Settling:
        """Run the update steps on images (batch, channels, height, width) of any size.

        Args:
            steps: by default the config's.
            start: initial `states` from an earlier call, such as those of a video's previous frame.
            history: also return every step's states, as `Settling.history`.
        """
        return self.head(self.encode(images), steps=steps, start=start, history=history)

    def parse(self, image: Source, *, steps: int | None = None, granularity: float = 1.0) -> ParseTree:
        """A photograph's wholes and their parts, in its own pixels. A `granularity` above 1 gives more of both."""
        image = self._as_photograph(image)
        return self.parse_features(self._features(image), image, steps, granularity)

    def parse_features(
        self, features: Tensor, image: Tensor, steps: int | None = None, granularity: float = 1.0
    ) -> ParseTree:
        """`parse`, for an image that `encode` has already turned into `features`."""
        states, islands, warning = self.head.islands(features, steps, granularity)
        return dataclasses.replace(photo_tree(states, islands, image), warning=warning)

    def video_parser(self, *, steps: int | None = None, granularity: float = 1.0) -> Callable[[Source], ParseTree]:
        """A `parse` for the frames of one video. Each settles from the last one's states, and islands keep ids."""
        tracker, start = Tracker(), None

        def parse_frame(frame: Source) -> ParseTree:
            nonlocal start
            image = self._as_photograph(frame)
            features = self._features(image)
            start = start if start is not None and start.shape[1:3] == features.shape[:2] else None
            start, islands, warning = self.head.islands(features, steps, granularity, start)
            tree = photo_tree(start, islands, image, tracker(islands, features.float().cpu()))
            return dataclasses.replace(tree, warning=warning)

        return parse_frame

    def read_scene(self, source: Source) -> tuple[Tensor, str | None]:
        """An image at its own size, and a warning that is phrased to follow its name."""
        return self.preprocessing.read_scene(source, self.config.image_shape[0])

    def shape_for(self, size: Sequence[int]) -> tuple[int, int, int]:
        """`read` shrinks a large photograph, but keeps its proportions and pads nothing."""
        zoom = min(max(self.config.image_shape[1:]) / max(size), 1)
        return self.config.image_shape[0], max(round(zoom * size[0]), 1), max(round(zoom * size[1]), 1)

    def _as_photograph(self, image: Source) -> Tensor:
        if not isinstance(image, Tensor):
            return self.read_scene(image)[0]
        if image.ndim != 3:
            raise ValueError(f"Expected one image (channels, height, width), but received {tuple(image.shape)}.")
        self.check_images(image[None])
        self.check_values(image)
        return image.detach().float().cpu()

    def _layers(self, images: Tensor) -> list[Tensor]:
        return self.encoder(images, grid_size(size_of(images), self.config.columns))

    def _features(self, image: Tensor) -> Tensor:
        return self.encode(image[None].to(self.device, self.dtype))[0]

    # Training

    @classmethod
    def default_size(cls, stats: ImageStats, images: int) -> tuple[int, int]:
        side = max(min(max(map(max, stats.sizes)), _SIDE), 8)
        return side, side

    def stale_fields(self, profile: Profile) -> set[str]:
        return {"masks", "mask_level", "cache"}

    def recipe(self, profile: Profile) -> Recipe:
        return Recipe(
            epochs=epochs_for_steps(profile, _TRAINING_STEPS, _BATCH_SIZE, _MAX_EPOCHS),
            batch_size=_BATCH_SIZE,
            learning_rate=3e-3,
            weight_decay=0.1,
            schedule="triangular",
            augmentation=Augmentation(),
        )

    def setup(self, train: Split, warn: Callable[[str], object]) -> None:
        if self.preprocessing.resize != "pad":
            raise InputError("GLOM on a backbone needs each photograph whole and undistorted; leave out resize.")
        self.preprocessing = dataclasses.replace(self.preprocessing, unscaled=False)
        paths = {name: getattr(self.config, name) for name in ("masks", "cache")}
        absolute: dict[str, Any] = {
            name: path and str(Path(path).expanduser().resolve()) for name, path in paths.items()
        }
        self.config = dataclasses.replace(self.config, **absolute)
        self._masks = self._open_masks(train, warn)

    def encode_split(self, split: Split, advance: Callable[[int], object]) -> Split:
        """Each photograph's features, without its padding, and the segments that teach each level."""
        masks = self._masks
        if split.names and split.names[0] not in masks:
            with contextlib.suppress(InputError):  # the few validation images may all lack masks
                masks = self._open_masks(split, str)

        def each() -> Iterator[tuple[Tensor, Tensor]]:
            for index in range(len(split)):
                features = self.cached_features(image := photograph(split, index))
                segments = self._cached_clusters(image, features)
                if split.names and split.original_sizes is not None:
                    name, (height, width) = split.names[index], split.original_sizes[index].tolist()
                    for source in masks.get(name, ()):
                        if (mask := source.read(name, (height, width))) is not None:
                            level = LEVELS.index(source.level or self.config.mask_level)
                            segments = teaching.with_mask(segments, mask, level)
                yield features, segments
                advance(1)

        return encoded_split(each(), split, self.config.columns)

    def loss(self, images: Tensor, targets: Any = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        """Named scalars whose sum is to be minimised. They ignore `targets`, and use PyTorch's global generator.

        This runs the backbone and the clustering at every call. `train` runs them once for each image.
        """
        features = self.encode(images)
        pairs = ((each, self._clusters(each)) for each in features.float().cpu())
        with without_autocast(torch.device("cpu")):  # which cannot join the float16 features
            split = encoded_split(pairs, Split(images, torch.zeros(len(images))), self.config.columns)
        return self.head.batch_loss(split, torch.arange(len(images)))

    @torch.no_grad()
    def cached_features(self, image: Tensor) -> Tensor:
        """`encode` of one image in half precision on the CPU, through the config's `cache`."""

        def encode() -> list[Tensor]:
            return [each[0].half().cpu().contiguous() for each in self._layers(image[None].to(self.device, self.dtype))]

        return torch.cat(ArrayCache(self.config.cache).get(image, self._cache_keys(image), encode), 2)

    def _cached_clusters(self, image: Tensor, features: Tensor) -> Tensor:
        keys = [(self._cache_keys(image), teaching.SETTINGS)]
        return ArrayCache(self.config.cache).get(image, keys, lambda: [self._clusters(features)])[0]

    def _cache_keys(self, image: Tensor) -> list[object]:
        """All that each layer's features depend on, besides the image's pixels."""
        if not self.config.cache:
            return []
        grid = grid_size(size_of(image), self.config.columns)
        shared = self._backbone_digest, tuple(self.encoder.statistics), self.encoder.input_size(grid), grid
        return [(*shared, layer) for layer in self.config.layers]

    @functools.cached_property
    def _backbone_digest(self) -> str:
        return digest(list(self.encoder.backbone.state_dict().values()))

    def _clusters(self, features: Tensor) -> Tensor:
        return teaching.clusters(features, len(self.config.layers))

    def _open_masks(self, split: Split, warn: Callable[[str], object]) -> dict[str, list[Masks]]:
        if self.config.masks is None:
            return {}
        if not split.names:
            raise InputError("Masks are matched to photographs by name, and these have none; give a folder of files.")
        return dict.fromkeys(split.names, open_masks(Path(self.config.masks), split.names, warn))
