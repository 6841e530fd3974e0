"""What the voter and the verifier learn from a generated scene. No gradient passes through routing."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.synthetic.views import SceneTargets
from partwhole.models.pose.networks import STRIDE, Verdict
from partwhole.ops.voting import frame_difference

_IGNORED = -100  # cross_entropy's default ignore_index


class Matches(NamedTuple):
    """The truth about each frame that the verifier judges."""

    targets: Tensor  # int64 (scenes, count): an index into the verifier's logits, or ignored
    labels: Tensor  # int64 (scenes, count): the class of the nearest object
    frames: Tensor  # (scenes, count, 4): its frame


def part_targets(targets: SceneTargets) -> tuple[Tensor, Tensor]:
    """The label (scenes, rows, columns) and frame of the object that covers most of each part, or the label -1."""
    coverage, owners = functional.avg_pool2d(targets.masks, STRIDE + 2, STRIDE, 1).max(1)
    scenes = torch.arange(len(owners), device=owners.device).view(-1, 1, 1)
    return targets.labels[scenes, owners].masked_fill(coverage < 0.12, -1), targets.frames[scenes, owners]


def match(frames: Tensor, targets: SceneTargets, num_classes: int, object_size: int) -> Matches:
    """Frames near the limits between right, turned and background are ignored, since nothing could tell them apart."""
    offsets = frames[:, :, None, :2] - targets.frames[:, None, :, :2]
    distances = offsets.norm(dim=3) / (object_size * targets.frames[:, None, :, 3].exp())
    distance, nearest = distances.masked_fill(targets.labels.unsqueeze(1) < 0, torch.inf).min(2)
    labels, truth = targets.labels.gather(1, nearest), targets.frames.take_along_dim(nearest.unsqueeze(2), 1)
    turn, growth = frame_difference(frames, truth)[..., 2:].abs().unbind(2)
    is_on_object = (distance < 0.18) & (growth < 0.4)
    classes = torch.where(distance > 0.25, num_classes + 1, _IGNORED)
    classes = torch.where(is_on_object & (turn > 50), num_classes, classes)
    return Matches(torch.where(is_on_object & (turn < 35), labels, classes), labels, truth)


def verifier_losses(verdict: Verdict, matches: Matches) -> tuple[Tensor, Tensor]:
    """Each proposal's cross-entropy, and its Laplace negative log-likelihood of the true frame if it was near that.

    Both arguments have one leading axis, over the proposals of all scenes.
    """
    num_classes = verdict.logits.shape[1] - 2
    cross_entropy = functional.cross_entropy(verdict.logits, matches.targets, reduction="none")
    is_right = (matches.targets >= 0) & (matches.targets < num_classes)
    errors = frame_difference(verdict.frames, matches.frames).abs()
    return cross_entropy, is_right * (errors / verdict.errors + verdict.errors.log()).mean(1)
