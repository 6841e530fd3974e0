"""EM routing of votes for a frame, as one native call. It has no backward pass."""

import torch
from torch import Tensor

from partwhole._kernels import native
from partwhole._reference import voting
from partwhole._reference.voting import Votes, Wholes


def frame_routing(votes: Votes, frames: Tensor, iterations: int, stride: int, object_size: float) -> Wholes:
    """As the reference. The log-probabilities must not be above 0."""
    _, rows, columns, hypotheses, num_classes = votes.log_probs.shape
    parts, is_inside = voting.windows(frames, rows, columns, stride, object_size)
    units, (batch, wholes, window) = voting.frame_units(object_size, frames), parts.shape
    frames = frames.detach().clone(memory_format=torch.contiguous_format)
    shapes = (4,), (num_classes,), (hypotheses, window), (window,)
    spreads, class_probs, likelihoods, presences = (frames.new_empty(batch, wholes, *shape) for shape in shapes)
    if parts.numel():
        native.library().route_frames(
            *(each.detach().resolve_neg().flatten(1, 2).contiguous() for each in votes),
            parts.where(is_inside, -1).contiguous(),
            iterations,
            voting.seed_variance(units).tolist(),
            (float(voting.log_density_scale(units)), voting.OUTLIER_DENSITY, voting.CLASS_TEMPERATURE, voting.EPSILON),
            (frames, spreads, class_probs, likelihoods, presences),
        )
    return voting.wholes_of(frames, spreads, class_probs, parts, likelihoods, presences)
