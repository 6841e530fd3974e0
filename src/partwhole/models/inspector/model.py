"""The inspector: it finds a piece's frame, and there compares its surface and its parts with good pieces'."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data import Split
from partwhole.data.dataset import Source
from partwhole.data.fingerprints import fingerprints
from partwhole.data.scan import ImageStats
from partwhole.data.transforms.input_transform import InputTransform, Size, size_of
from partwhole.data.transforms.resampling import average_pool
from partwhole.errors import InputError
from partwhole.fields import MAX_SIDE
from partwhole.geometry import Frame, similarity_matrix, transform_points, warp_affine
from partwhole.models.base import FROZEN, Model
from partwhole.models.inspector import calibration, camera, findings, learning, thresholds
from partwhole.models.inspector.config import MIN_IMAGES, InspectorConfig
from partwhole.models.inspector.grids import unit_layers
from partwhole.models.inspector.head import Head, Patches
from partwhole.models.inspector.registration import crop
from partwhole.models.inspector.results import NO_PIECE, Finding, Inspection, finding_of
from partwhole.models.patch_encoder import PatchEncoder, grid_size, stored_backbone
from partwhole.parsing.tree import Region
from partwhole.runtime.display import Display

_USUAL_MIN_IMAGES = 4
MAX_SCORE = 100.0  # that of an image with no piece
_MAX_PIXELS = 1024 * 768
_FOREGROUND_LAYERS = (-1, -10)  # the last knows objects, and an early one keeps their outlines
_SATURATION = 4.0  # lighting changes brightness far more than hue, and the backbone is nearly blind to hue
_MAP_PIXELS = 256 * 256
_MIN_PIECE_SHARE = 0.15  # of the usual area of the parts. With less, what matched the template is a shadow or a stain.


class Outputs(NamedTuple):
    scores: Tensor  # (batch,)
    maps: Tensor  # (batch, channels, rows, columns) over the piece's box: appearance, arrangement and composition
    poses: Tensor  # (batch, 4): the x, y, angle and scale of each frame, in the input's pixels
    is_found: Tensor  # bool (batch,)
    parts: Tensor  # probabilities (batch, rows, columns, 1 + parts)
    nearest: Tensor  # (batch,): the most similar of the good examples


class Inspector(Model):
    name = "inspector"
    config_class = InspectorConfig
    config: InspectorConfig
    tasks = ("inspect",)
    corrects_inputs = False
    supports_augmentation = False

    def __init__(self, config: InspectorConfig, stored: Path | None = None) -> None:
        """`stored` is the folder of a run's backbone."""
        if not (config.appearance or config.arrangement):
            raise InputError("With neither appearance nor arrangement there is nothing to score; keep one of them.")
        encoder = PatchEncoder(config, stored)
        super().__init__(encoder.config)
        self.encoder, self.widths = encoder, encoder.widths()
        self.head = Head(self.config, sum(self.widths))
        self._measured: tuple[Tensor, list[findings.Areas]] | None = None

    @classmethod
    def from_folder(cls, config: Any, folder: Path) -> "Inspector":
        return cls(config, stored_backbone(config, folder))

    def save_frozen(self, folder: Path) -> None:
        self.encoder.backbone.save(folder / FROZEN)

    @property
    def trainable_module(self) -> Head:
        return self.head

    @property
    def dtype(self) -> torch.dtype:
        return self.head.mask.dtype

    # The three steps, on batches of the config's shape

    def forward(self, images: Tensor) -> Outputs:
        self.check_images(images)
        if not self.config.kept_examples:
            raise InputError("This inspector has seen no good images; train it first.")
        poses, matches = self.find_frames(images)
        errors, parts, nearest = self.head(self.describe(images, poses))
        maps, is_found = self.head.calibrated(errors).clamp(max=MAX_SCORE - 1), matches >= self.head.min_match
        usual_area = self.head.example_parts[..., 1:].sum((1, 2, 3)).min()
        is_found = is_found & (parts[..., 1:].sum((1, 2, 3)) >= _MIN_PIECE_SHARE * usual_area)
        return Outputs(maps.amax((1, 2, 3)).where(is_found, MAX_SCORE), maps, poses, is_found, parts, nearest)

    def encode(self, images: Tensor) -> Tensor:
        """The backbone's features (batch, rows, columns, features) in each piece's frame."""
        return self.describe(images, self.find_frames(images)[0]).features

    def find_frames(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Poses (batch, 4), and how well each image matches the template there."""
        if self.head.registration:
            return self.head.registration(images)
        centre = images.new_tensor([images.shape[3] / 2, images.shape[2] / 2, 0, 1])
        # With no template to match, the contrast tells a piece from an empty view.
        contrasts = (images - images.mean((2, 3), keepdim=True)).square().mean((1, 2, 3)).sqrt()
        return centre.expand(images.shape[0], 4), contrasts

    def describe(self, images: Tensor, poses: Tensor) -> Patches:
        """The patches in each frame."""
        crops = crop(images, poses, self.head.box, self.encoder.input_size(self.head.grid), "bicubic")
        colors = average_pool(crops, self.head.grid).movedim(1, 3)
        colors = colors.mean(3, keepdim=True).lerp(colors, _SATURATION)
        centres = transform_points(self.head.box.points(self.head.grid).to(poses), _matrices(poses)[:, None, None])
        margins = centres.minimum(poses.new_tensor([images.shape[3], images.shape[2]]) - centres).amin(3)
        patch = self.head.box.height / self.head.grid[0]
        return Patches(self.features(crops), colors, margins > 0.7 * patch)

    def features(self, crops: Tensor) -> Tensor:
        return unit_layers(self.encoder(crops, self.head.grid))

    def foreground_layers(self, images: Tensor, patches: int) -> list[Tensor]:
        return self.encoder(images, grid_size(size_of(images), patches), _FOREGROUND_LAYERS)

    def heat_maps(self, outputs: Outputs) -> Tensor:
        """The highest of the maps, over the input: (batch, height, width). It is 0 outside the piece's box."""
        matrices, size = self._placing(outputs.poses, self.head.grid), self.config.image_shape[1:]
        maps = outputs.maps.amax(1, keepdim=True)
        inside = warp_affine(torch.ones_like(maps), matrices, size) > 0.25
        return (warp_affine(maps, matrices, size, padding_mode="border") * inside)[:, 0]

    # One image of any size

    def read_scene(self, source: Source) -> tuple[Tensor, str | None]:
        """An image at its own size, and a warning that is phrased to follow its name."""
        image, warning = self.preprocessing.read_scene(source, self.config.image_shape[0])
        notes = camera.differences(self._fitting(image)[0], self._input_size, self.preprocessing, self.task_state)
        return image, "; it ".join(filter(None, [warning, *notes])) or None

    def _fitting(self, image: Tensor) -> tuple[Tensor, InputTransform]:
        """The image, turned if the camera was held the other way, and the transform from the original to the input."""
        (height, width), size = size_of(image), self._input_size
        is_across = camera.are_alike((width, height), size) and not camera.are_alike((height, width), size)
        if not (is_across and self.head.registration):
            return image, self.preprocessing.transform((height, width), size)
        turning = InputTransform(Frame(0, width, 90).matrix(), (height, width), (width, height))
        return image.rot90(1, (1, 2)), self.preprocessing.transform((width, height), size) @ turning

    @property
    def _input_size(self) -> Size:
        return self.config.image_shape[1:]

    @torch.no_grad()
    def examine(self, image: Tensor, threshold: float) -> tuple[Inspection, Outputs]:
        """The verdict on an image from `read_scene`, in its own pixels, and the outputs that its picture needs."""
        outputs = self.outputs_for(image)
        return self.verdict(image, outputs, threshold), outputs

    @torch.no_grad()
    def outputs_for(self, image: Tensor) -> Outputs:
        """`forward` of an image from `read_scene`, as a batch of one on the CPU."""
        fitted = self.preprocessing.resized(self._fitting(image)[0], self.config.image_shape)
        outputs = self(fitted[None].to(self.device, self.dtype))
        return Outputs(*(each.cpu().float() if each.is_floating_point() else each.cpu() for each in outputs))

    def verdict(self, image: Tensor, outputs: Outputs, threshold: float) -> Inspection:
        """What an image's outputs mean at a threshold."""
        size, fitting, score = size_of(image), self._fitting(image)[1], float(outputs.scores)
        if not outputs.is_found:
            centre, region = (size[1] / 2, size[0] / 2), Region(0, 0, *size)
            finding = Finding(kind="missing", part=None, region=region, peak=centre, score=score, message=NO_PIECE)
            return Inspection(score=score, defective=True, threshold=threshold, findings=[finding])

        to_image = fitting.inverse()
        frame = to_image.map_frame(Frame(*outputs.poses[0].tolist()))
        zoom = min(math.sqrt(_MAP_PIXELS / math.prod(size)), 1)
        to_map = InputTransform.resize(size, (max(round(zoom * size[0]), 1), max(round(zoom * size[1]), 1))) @ to_image
        return Inspection(
            score=score,
            defective=score > threshold,
            threshold=threshold,
            frame=dataclasses.replace(frame, scale=frame.scale * self.task_state["zoom"]),
            findings=self._findings(outputs, threshold, image) if score > threshold else [],
            nearest=self.task_state["examples"][int(outputs.nearest)],
            heat_map=to_map.warp_images(self.heat_maps(outputs)[None])[0, 0],
        )

    def nearest_good_piece(self, image: Tensor, outputs: Outputs, size: Size) -> Tensor:
        """The most similar good piece on white, lying as the image's does, in a picture of this size."""
        preview = self.head.previews[int(outputs.nearest)].cpu() / 255
        to_picture = InputTransform.resize(size_of(image), size) @ self.to_image(outputs, size_of(preview), image)
        return 1 + warp_affine(preview[None] - 1, to_picture.matrix, size)[0]

    def _findings(self, outputs: Outputs, threshold: float, image: Tensor) -> list[Finding]:
        found, expected = (_cells(each)[0] for each in (outputs.parts, self.head.example_parts[outputs.nearest]))
        size, fixed = found.shape, int(self.head.part_map.max())
        maps = functional.interpolate(outputs.maps, size, mode="bilinear")[0]
        maps *= outputs.scores / maps.max()  # interpolation lowers the peak
        faults = findings.explain(maps.numpy(), threshold, found, expected, fixed, self.good_areas())
        return [finding_of(fault, self.to_image(outputs, size, image), self.part_names) for fault in faults]

    def good_areas(self) -> list[findings.Areas]:
        """For each part from 1, the areas of its instances in each good example."""
        # Measuring takes longer than the rest of a verdict. Training and moving the model replace the tensor.
        if self._measured is None or self._measured[0] is not self.head.example_parts:
            examples = [_cells(each)[0] for each in self.head.example_parts.split(1)]
            areas = [findings.areas_of(part, examples) for part in range(1, self.config.parts + 1)]
            self._measured = self.head.example_parts, areas
        return self._measured[1]

    def to_image(self, outputs: Outputs, size: Size, image: Tensor) -> InputTransform:
        """From a grid of this size over the piece's box, to the image that gave these outputs."""
        fitting = self._fitting(image)[1]
        placing = self._placing(outputs.poses[0].double(), size)
        return fitting.inverse() @ InputTransform(placing, size, fitting.output_size)

    def _placing(self, poses: Tensor, size: Size) -> Tensor:
        """Matrices (..., 2, 3) from a grid of this size over the piece's box, to the input."""
        height, width = self.head.box
        cell = [[width / size[1], 0, -width / 2], [0, height / size[0], -height / 2], [0, 0, 1]]
        return _matrices(poses) @ poses.new_tensor(cell)

    def example_images(self, count: int) -> Tensor:
        """Inputs that show a good piece in the middle."""
        previews, size = self.head.previews[:1].expand(count, -1, -1, -1) / 255, self.config.image_shape[1:]
        centre = previews.new_tensor([size[1] / 2, size[0] / 2, 0, 1])
        return warp_affine(previews, self._placing(centre, size_of(previews)), size, padding_mode="border")

    # The threshold and the parts' names

    def threshold(self, given: float | None = None, false_alarm_rate: float | None = None) -> float:
        """The run's own, or the one given, or the one for another rate of false alarms."""
        if given is not None and false_alarm_rate is not None:
            raise InputError("Both a threshold and a false-alarm rate are set; give only one of them.")
        if given is not None and not 0 < given < MAX_SCORE:
            raise InputError(f"The threshold is {given:g}; give a score above 0 and below {MAX_SCORE:g}, such as 1.3.")
        if "threshold" not in self.task_state:
            raise InputError("This inspector has seen no good images; train it first.")
        if false_alarm_rate is not None:
            return thresholds.for_rate(self.task_state["good_scores"], false_alarm_rate)
        return given or self.task_state["threshold"]

    @property
    def part_names(self) -> list[str]:
        """Those of part 1, part 2 and so on."""
        names = self.task_state.get("part_names", {})
        return [names.get(str(number), f"part {number}") for number in range(1, self.config.parts + 1)]

    def name_parts(self, names: Mapping[int, str]) -> None:
        """Name parts by their numbers in the run's parts.png. An empty name gives a part its number again."""
        if unknown := [number for number in names if number not in range(1, self.config.parts + 1)]:
            raise InputError(f"There is no part {unknown[0]!r}; give a number from 1 to {self.config.parts}.")
        merged = self.task_state.get("part_names", {}) | {str(key): name.strip() for key, name in names.items()}
        merged = {number: name for number, name in merged.items() if name}
        owners: dict[str, int] = {}
        for number in range(1, self.config.parts + 1):
            if (first := owners.setdefault(name := merged.get(str(number), f"part {number}"), number)) != number:
                raise InputError(
                    f"Parts {first} and {number} would have one name, {name!r}, and a finding could not say which is "
                    "wrong; give each its own."
                )
        self.task_state["part_names"] = merged

    # Training

    @classmethod
    def default_size(cls, stats: ImageStats, images: int) -> tuple[int, int]:
        height, width = (min(max(side, 8), MAX_SIDE) for side in stats.size_within(_MAX_PIXELS))
        # Photos that are held both ways share a square, so that the piece has one size in all.
        is_mixed = {rows > columns for rows, columns in stats.sizes if rows != columns} == {True, False}
        return (max(height, width),) * 2 if is_mixed else (height, width)

    def fit(self, train: Split, display: Display) -> dict[str, float]:
        # An image that is left out must not be scored against its own copy.
        firsts = np.sort(np.unique(fingerprints(train).numpy(), return_index=True)[1])
        if len(firsts) < MIN_IMAGES:
            raise InputError("One good image cannot show how pieces vary; give at least two that differ, better eight.")
        if copies := len(train) - len(firsts):
            display.warn(f"Good images that are copies of others are left out: {copies:,}.")
            train = train.take(torch.from_numpy(firsts))
        defects = thresholds.open_defects(self.config.defects)
        for source in defects:  # so that an unreadable one is found before the work, and not after it
            self.read_scene(source)
        if len(train) < _USUAL_MIN_IMAGES:
            display.warn(
                f"From {len(train)} good images it will flag many good pieces; give four or more, better eight."
            )
        learned = learning.learn(self, train, display)
        for buffer in self.head.buffers():  # as a loaded run has them, since the memory layout changes the rounding
            buffer.data = buffer.clone(memory_format=torch.contiguous_format)
        names = train.names or [f"image {index}" for index in range(len(train))]
        sizes = (
            [] if train.original_sizes is None else [(rows, columns) for rows, columns in train.original_sizes.tolist()]
        )
        self.task_state = {"examples": _short_names([names[k] for k in learned.examples])}
        self.task_state |= camera.measure(sizes, self._input_size, self.preprocessing)
        for index in learned.empty[: thresholds.MAX_NAMED]:
            display.warn(f"No piece was found in {names[index]}, so it is left out.")
        is_outlier = calibration.are_outliers(learned.scores)
        scores = self.task_state["good_scores"] = learned.scores[~is_outlier].sort().values.tolist()
        defect_scores = [self.examine(self.read_scene(path)[0], MAX_SCORE)[0].score for path in defects]
        rate = self.config.false_alarm_rate
        threshold = self.task_state["threshold"] = thresholds.chosen(scores, defect_scores, rate, display)
        is_suspect = thresholds.are_suspect(learned.scores, is_outlier, threshold, rate)
        thresholds.warn_of_suspects([names[k] for k in learned.indices], learned.scores, is_suspect, display)
        return {"threshold": threshold, "parts": self.config.parts}


def _short_names(paths: list[str]) -> list[str]:
    """With the folder's name if they are in several. The rest of a path is private, and a run may be shared."""
    depth = 1 + (len({Path(path).parent for path in paths}) > 1)
    return ["/".join(Path(path).parts[-depth:]) for path in paths]


def _cells(parts: Tensor) -> np.ndarray:
    """Each cell's part, from the patches' probabilities (batch, rows, columns, 1 + parts)."""
    size = findings.CELLS * parts.shape[1], findings.CELLS * parts.shape[2]
    return functional.interpolate(parts.float().cpu().movedim(3, 1), size, mode="bicubic").argmax(1).numpy()


def _matrices(poses: Tensor) -> Tensor:
    return similarity_matrix(*poses.unbind(-1))
