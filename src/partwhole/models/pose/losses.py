"""What the voter and the verifier learn from a generated scene. No gradient passes through routing."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.data.synthetic.views import SceneTargets
from partwhole.models.pose.networks import STRIDE, Verification
from partwhole.ops.voting import frame_difference


class Matches(NamedTuple):
    """The truth about each frame that the verifier judges."""

    allowed: Tensor  # bool (scenes, count, 2 * classes + 1): which of the verifier's answers are right
    is_aligned: Tensor  # bool (scenes, count): whether the frame is nearly that of an object
    frames: Tensor  # (scenes, count, 4): the frame of the nearest object


def part_targets(targets: SceneTargets) -> tuple[Tensor, Tensor]:
    """The label (scenes, rows, columns) and frame of the object that covers most of each part, or the label -1."""
    coverage, owners = functional.avg_pool2d(targets.masks, STRIDE + 2, STRIDE, 1).max(1)
    scenes = torch.arange(len(owners), device=owners.device).view(-1, 1, 1)
    return targets.labels[scenes, owners].masked_fill(coverage < 0.12, -1), targets.frames[scenes, owners]


def match(frames: Tensor, targets: SceneTargets, num_classes: int, object_size: int) -> Matches:
    """Near the limits between aligned, turned and background, the answers on both sides are allowed."""
    offsets = frames[:, :, None, :2] - targets.frames[:, None, :, :2]
    distances = offsets.norm(dim=3) / (object_size * targets.frames[:, None, :, 3].exp())
    distance, nearest = distances.masked_fill(targets.labels.unsqueeze(1) < 0, torch.inf).min(2)
    labels, truth = targets.labels.gather(1, nearest), targets.frames.take_along_dim(nearest.unsqueeze(2), 1)
    turn, growth = frame_difference(frames, truth)[..., 2:].abs().unbind(2)
    is_on_object = (distance < 0.18) & (growth < 0.4)
    own = (labels.unsqueeze(2) == torch.arange(num_classes, device=labels.device)) & (distance < 0.25).unsqueeze(2)
    allowed = torch.cat([own & (turn < 50).unsqueeze(2), own & (turn > 35).unsqueeze(2), ~is_on_object.unsqueeze(2)], 2)
    return Matches(allowed, is_on_object & (turn < 35), truth)


def verifier_losses(verification: Verification, matches: Matches) -> tuple[Tensor, Tensor]:
    """Each proposal's cross-entropy, and its Laplace negative log-likelihood of the true frame if it was near that.

    Both arguments have one leading axis, over the proposals of all scenes.
    """
    cross_entropy = -verification.logits.log_softmax(1).masked_fill(~matches.allowed, -torch.inf).logsumexp(1)
    errors = frame_difference(verification.frames, matches.frames).abs()
    return cross_entropy, matches.is_aligned * (errors / verification.errors + verification.errors.log()).mean(1)
