"""The frames on which the verifier trains: nearly right ones, the routing's mistakes, and objects at wrong angles."""

import torch
from torch import Tensor, nn

from partwhole.data.synthetic.views import SceneTargets
from partwhole.models.pose.losses import match
from partwhole.ops.voting import Wholes
from partwhole.runtime.transfer import tensor_like

_MISTAKES_PER_SCENE, _TURNS_PER_SCENE = 3, 3
_TURNS = range(60, 301, 30)  # degrees
_MOMENTUM = 0.03
_MIN_WEIGHT = 0.005  # keeps easy turns in play, in case they become hard again


def jittered(frames: Tensor, object_size: int) -> Tensor:
    """True frames with errors like the routing's: mostly small, so that a second look can be precise."""
    errors = tensor_like([0.07 * object_size, 0.07 * object_size, 16, 0.12], frames) * torch.randn_like(frames)
    return frames + errors * torch.rand_like(frames[..., :1]).clamp(min=0.15)


def at_any_angle(frames: Tensor, object_size: int) -> Tensor:
    """True frames with a random angle, and with errors of place and scale like the verifier's."""
    errors = tensor_like([0.02 * object_size, 0.02 * object_size, 0, 0.05], frames) * torch.randn_like(frames)
    return frames + errors + tensor_like([0, 0, 360, 0], frames) * torch.rand_like(frames)


def routing_mistakes(wholes: Wholes, targets: SceneTargets, num_classes: int, object_size: int) -> Tensor:
    """A few of the routing's frames (scenes, count, 4), mostly wrong ones for which there is much evidence."""
    is_right = match(wholes.frames, targets, num_classes, object_size).is_aligned
    chosen = _sample((wholes.evidence + 1) * torch.where(is_right, 0.15, 1.0), _MISTAKES_PER_SCENE)
    return wholes.frames.take_along_dim(chosen.unsqueeze(2), 1)


class HardTurns(nn.Module):
    """Hard negative mining over classes and angles: it learns that a 6 upside down is worth showing often."""

    losses: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("losses", torch.ones(num_classes, len(_TURNS)))  # running means of the cross-entropy

    def forward(self, targets: SceneTargets) -> tuple[Tensor, Tensor]:
        """True frames turned by wrong angles (scenes, count, 4), and the flat index of each in `losses`."""
        labels = targets.labels.clamp(min=0)
        weights = (self.losses[labels].square() + _MIN_WEIGHT) * (targets.labels >= 0).unsqueeze(2)
        chosen = _sample(weights.flatten(1), _TURNS_PER_SCENE)
        slots, turns = chosen // len(_TURNS), chosen % len(_TURNS)
        angles = (_TURNS.start + _TURNS.step * turns).unsqueeze(2) * tensor_like([0, 0, 1, 0], targets.frames)
        frames = targets.frames.take_along_dim(slots.unsqueeze(2), 1) + angles
        return frames, labels.gather(1, slots) * len(_TURNS) + turns

    def update(self, indices: Tensor, losses: Tensor) -> None:
        means, indices = self.losses.view(-1), indices.flatten()
        counts = torch.zeros_like(means).index_add(0, indices, torch.ones_like(losses, dtype=means.dtype))
        totals = torch.zeros_like(means).index_add(0, indices, losses.to(means.dtype))
        means.lerp_(totals / counts.clamp(min=1), 1 - (1 - _MOMENTUM) ** counts)


def _sample(weights: Tensor, count: int) -> Tensor:
    """Indices along the last axis, without replacement: the largest weights over exponential noise.

    This is the method of Efraimidis and Spirakis 2006. Unlike `multinomial`, it allows rows of zeros.
    """
    return (weights / torch.empty_like(weights).exponential_()).topk(count).indices
