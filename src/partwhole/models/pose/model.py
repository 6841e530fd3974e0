"""The pose model: how it trains, and what it offers to `locate`, `predict`, `parse` and `export`."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data import Split
from partwhole.data.dataset import Source
from partwhole.data.profile import Profile
from partwhole.data.readers.images import name_of, read_header
from partwhole.data.scan import ImageStats
from partwhole.data.synthetic.textures import read_textures
from partwhole.data.synthetic.views import SceneStyle, SceneTargets, compose_scenes
from partwhole.data.transforms.augment import Augmentation
from partwhole.errors import InputError
from partwhole.models.base import Model, ModelConfig
from partwhole.models.pose import photos
from partwhole.models.pose.config import MIN_OBJECT_SIZE, PoseConfig, Scales, check_scales
from partwhole.models.pose.dense import Candidates, search_batch
from partwhole.models.pose.detector import Detector
from partwhole.models.pose.instances import Instance
from partwhole.models.pose.networks import CropNetwork
from partwhole.models.pose.pyramid import Origin, Pyramid, search
from partwhole.models.pose.tree import parse_instances
from partwhole.models.pose.votes import InstanceVotes, instance_votes
from partwhole.models.recipes import Recipe, balance_for
from partwhole.nn.equivariant import GroupConv2d
from partwhole.parsing import ParseTree

_MANY_PHOTOS = 100  # from which the photos themselves show how the objects vary
_LARGE_SET = 2_000
_STEPS_PER_CLASS = 1_000  # by default, times the square root of the number of classes
_STEPS_PER_EPOCH = 100  # for a set that would give fewer


class Pose(Model):
    name = "pose"
    config_class = PoseConfig
    config: PoseConfig
    tasks = ("locate", "classify", "parse")
    supports_augmentation = False

    def __init__(self, config: PoseConfig) -> None:
        super().__init__(config)
        self.detector = Detector(config)
        self._backgrounds: Tensor | None = None

    # Inference

    def prepare_for_inference(self) -> None:
        self.detector.voter.prepare_for_inference()
        for module in self.modules():
            if isinstance(module, CropNetwork):
                module.prepare_for_inference(self.config.image_shape[0])

    def forward(self, images: Tensor) -> Candidates:
        """The objects in a batch of scenes (batch, channels, height, width) of any size, as tensors."""
        self._check_scenes(images, "batch")
        return search_batch(self.detector, images, self.pyramid(), self.config.threshold)

    def locate(self, image: Source, *, threshold: float | None = None, scales: Scales | None = None) -> list[Instance]:
        """The instances in one scene, best first. A tensor is (channels, height, width), in [0, 1].

        Get a file's tensor from `read_scene`: `read` shrinks it to a training photo's size.

        Args:
            threshold: the lowest score to report, by default the config's.
            scales: the smallest and largest scale to search, by default the config's.
        """
        return self.search(self._as_scene(image, scales), self.pyramid(scales), threshold)

    def votes(
        self,
        image: Source,
        iterations: int | None = None,
        *,
        threshold: float | None = None,
        scales: Scales | None = None,
    ) -> dict[Instance, InstanceVotes]:
        """The instances that `locate` finds, best first, each with the individual votes around it.

        Args:
            iterations: weigh the votes against the frame after this many rounds of routing, and not the final one.
        """
        if iterations is not None and iterations < 0:
            raise ValueError(f"Expected iterations to be None, or 0 or more, but received {iterations}.")
        origins = self.search_with_origins(self._as_scene(image, scales), self.pyramid(scales), threshold)
        return instance_votes(self.detector, origins, iterations)

    def parse(self, image: Source) -> ParseTree:
        """The instances in one scene and their parts. An image of `image_shape` is taken for a training photo."""
        image, pyramid = self._as_scene(image, None), self.pyramid()
        if image.shape == self.config.image_shape:
            pyramid = self.pyramid(side=(self.config.crop or 1) * image.shape[2])
        tree = parse_instances(self.search(image, pyramid), image)
        return tree if tree.nodes else dataclasses.replace(tree, warning="No object was found.")

    def classify(self, images: Tensor) -> Tensor:
        """The scores (batch, classes) of images of `image_shape`, each of one object at any angle."""
        self.check_images(images)
        self.check_values(images)
        with self.evaluating(), torch.no_grad():
            return self.detector.classify(self._objects(images))

    def pyramid(self, scales: Scales | None = None, side: float | None = None) -> Pyramid:
        """The search for objects at their size in the training files or, with `side`, at that many pixels."""
        scales = scales or (self.config.min_scale, self.config.max_scale)
        check_scales(*scales)
        boxes = self.config.box_sizes
        if side:
            boxes = [(side * box[0] / max(box), side * box[1] / max(box)) for box in boxes]
            scales = math.exp(-self.config.max_log_scale), math.exp(self.config.max_log_scale)
        return Pyramid(self.config, boxes, scales)

    def threshold(self, given: float | None) -> float:
        if given is not None and not 0 <= given <= 1:
            raise InputError(f"The threshold is {given:g}; give a score from 0 to 1.")
        return self.config.threshold if given is None else given

    def search(self, image: Tensor, pyramid: Pyramid, threshold: float | None = None) -> list[Instance]:
        with self.evaluating(), torch.inference_mode():
            return search(self.detector, image, pyramid, self.classes, self.threshold(threshold))

    def search_with_origins(self, image: Tensor, pyramid: Pyramid, threshold: float | None) -> dict[Instance, Origin]:
        """As `search`, which holds less memory, since an origin keeps its tile's votes."""
        origins: dict[Instance, Origin] = {}
        with self.evaluating(), torch.inference_mode():
            found = search(self.detector, image, pyramid, self.classes, self.threshold(threshold), origins)
        return {instance: origins[instance] for instance in found}

    def read_scene(self, source: Source, scales: Scales | None = None) -> tuple[Tensor, str | None]:
        """An image at its own size, and a warning that is phrased to follow its name."""
        self.pyramid(scales).check_size(read_header(source)[0], name_of(source))
        return self.preprocessing.read_scene(source, self.config.image_shape[0])

    def _as_scene(self, image: Source, scales: Scales | None) -> Tensor:
        if not isinstance(image, Tensor):
            return self.read_scene(image, scales)[0]
        self._check_scenes(image)
        self.pyramid(scales).check_size(image.shape[1:], "The image")
        self.check_values(image)
        return image

    def _check_scenes(self, images: Tensor, *leading_axes: str) -> None:
        channels = self.config.image_shape[0]
        axes = [*leading_axes, str(channels), "height", "width"]
        if images.ndim != len(axes) or images.shape[-3] != channels or 0 in images.shape[-2:]:
            raise ValueError(f"Expected the shape ({', '.join(axes)}), but received {tuple(images.shape)}.")
        if not images.is_floating_point():
            raise TypeError(f"Expected floating-point images in [0, 1], but received {images.dtype}.")

    def _objects(self, images: Tensor) -> Tensor:
        """Images of `image_shape` as the networks see their objects: cropped, resized, and drawings light on dark."""
        side, size = images.shape[3], self.config.object_size
        margin = round(side * (1 - (self.config.crop or 1)) / 2)
        objects = images[:, :, margin : side - margin, margin : side - margin]
        if objects.shape[3] != size:
            objects = functional.interpolate(objects.float().cpu(), size, mode="bilinear", antialias=True).to(images)
        return 1 - objects if self.config.paper == "light" else objects

    # Training

    @classmethod
    def default_size(cls, stats: ImageStats, images: int) -> tuple[int, int]:
        """Larger than the networks see it, so that a small object can be cropped from its photo without blur."""
        side = min(max(*stats.size_within(2**24), MIN_OBJECT_SIZE), 128 if images < _LARGE_SET else 64)
        return side, side

    @classmethod
    def default_config(cls, base: ModelConfig, profile: Profile | None) -> dict[str, Any]:
        size = min(max(base.image_shape[2] // 2 * 2, MIN_OBJECT_SIZE), PoseConfig.object_size)
        if profile is None:
            return {"object_size": size}
        is_varied, is_large = profile.images >= _MANY_PHOTOS, profile.images >= _LARGE_SET
        is_line_art = is_varied and profile.drawings is not None and not profile.drawings.rectangles
        # With several classes, a colour or a small change of shape may be all that tells two of them apart.
        return {
            "object_size": size,
            "paper": profile.background if is_line_art else None,
            "color_jitter": 0.3 if base.num_classes > 1 else 0.7 if is_varied else 1.0,
            "distortion": 0.3 if is_varied else 0.5 if base.num_classes > 1 else 1.0,
            "occlusion_prob": 0.1 if is_line_art else 0.4,
            "voter_fraction": 0.5 if is_large else 1.0,
            "refinements": 3 if is_varied else 2,
        }

    def stale_fields(self, profile: Profile) -> set[str]:
        return {"photo_sizes", "crop", "backgrounds"} | self.default_config(self.config, profile).keys()

    def recipe(self, profile: Profile) -> Recipe:
        batch_size, rate = (64, 0.6) if profile.images >= _LARGE_SET else (32, 1.0)
        steps = _STEPS_PER_CLASS * math.sqrt(len(profile.counts)) * (2 if profile.images >= _MANY_PHOTOS else 1)
        per_epoch = max(profile.images // batch_size, _STEPS_PER_EPOCH)
        return Recipe(
            epochs=math.ceil(steps / per_epoch),
            batch_size=batch_size,
            learning_rate=4e-3 * rate,
            muon_learning_rate=0.04 * rate,
            schedule="triangular",
            augmentation=Augmentation(),
            balance=balance_for(profile),
            steps_per_epoch=_STEPS_PER_EPOCH if per_epoch == _STEPS_PER_EPOCH else None,
        )

    def hidden_weights(self) -> list[Tensor]:
        networks = self.detector.voter, self.detector.verifier, self.detector.classifier
        layers = [layer for network in networks if network for layer in list(network.stem)[1:]]
        return [layer.weight for layer in layers if isinstance(layer, nn.Conv2d | GroupConv2d)]

    def setup(self, train: Split, warn: Callable[[str], object]) -> None:
        config = self.config
        if self.preprocessing.resize != "pad":
            raise InputError("The pose model needs each photo whole and undistorted; leave out resize.")
        photos.check_photos(train, self.classes, warn)
        measured: dict[str, Any] = {"photo_sizes": photos.median_sizes(train, config.num_classes)}
        measured["crop"] = config.crop or photos.object_crop(train, warn)
        if config.backgrounds is not None:
            measured["backgrounds"] = str(Path(config.backgrounds).expanduser().resolve())
            self._backgrounds = read_textures(config.backgrounds, self.preprocessing, config.image_shape[0], warn)
        self.config = self.detector.config = dataclasses.replace(config, **measured)
        if config.paper is None:  # it learns to ignore backgrounds, so `predict` has none to correct or warn of
            self.preprocessing = dataclasses.replace(self.preprocessing, background=None, drawings=None)

    def get_batch(self, split: Split, indices: Tensor) -> tuple[Tensor, SceneTargets]:
        return self.generate_scenes(split, indices)

    def generate_scenes(self, split: Split, indices: Tensor, **changes: Any) -> tuple[Tensor, SceneTargets]:
        """Scenes of the chosen photos, four to a scene. `changes` replace fields of the training's `SceneStyle`."""
        config, (images, labels) = self.config, split.batch(indices)
        style = SceneStyle(
            max_angle=config.max_angle,
            max_log_scale=config.max_log_scale,
            drawings=config.paper is not None,
            color_jitter=config.color_jitter,
            distortion=config.distortion,
            occlusion_prob=config.occlusion_prob,
            backgrounds=self._backgrounds,
        )
        extents = (photos.extents(split, indices) / (config.crop or 1)).clamp(max=1)
        return compose_scenes(self._objects(images), labels, extents, dataclasses.replace(style, **changes))

    def loss(self, images: Tensor, targets: SceneTargets | None = None, *, progress: float = 1.0) -> dict[str, Tensor]:
        if not isinstance(targets, SceneTargets):
            raise ValueError("The pose model's loss takes the scenes and targets that model.get_batch gives.")
        return self.detector.loss(images, targets)
