"""The ops of capsules that vote for an explicit frame: x, y, angle and log scale."""

import torch
from torch import Tensor

from partwhole._kernels import voting as kernels
from partwhole._reference import voting
from partwhole._reference.voting import OUTLIER_DENSITY, Votes, Wholes, frame_difference
from partwhole.ops import backends
from partwhole.ops.capsules import Reduction, reduce_loss
from partwhole.ops.precision import upcast, without_autocast

__all__ = ["OUTLIER_DENSITY", "Votes", "Wholes", "explain_away", "frame_difference", "frame_routing", "vote_loss"]


def frame_routing(
    votes: Votes, candidates: int | Tensor = 8, iterations: int = 3, *, stride: int, object_size: float
) -> Wholes:
    """Find the frames on which many parts agree, by a Hough transform and then EM with an outlier component.

    Several of the wholes may describe one object, and some nothing at all: see their `evidence`, and `explain_away`.

    Args:
        votes: as `nn.FrameVoting` gives them.
        candidates: how many peaks of the Hough transform to refine, or the frames (batch, wholes, 4) to start from.
        iterations: rounds of EM. With 0, the starting frames are only scored.
        stride: the pixels between neighbouring parts.
        object_size: the side of an object at scale 1, in pixels. Parts farther than about half of it are not asked.
    """
    votes = _checked(votes)
    if iterations < 0:
        raise ValueError(f"Expected iterations to be 0 or more, but received {iterations}.")
    if min(stride, object_size) <= 0:
        raise ValueError(f"Expected a stride and an object_size above 0, but received {stride} and {object_size}.")
    if 0 in votes.log_probs.shape[1:]:
        raise ValueError(f"Expected a part, a hypothesis and a class, but received {tuple(votes.log_probs.shape)}.")
    batch, rows, columns = votes.frames.shape[:3]
    with without_autocast(votes.frames.device):
        if not isinstance(candidates, Tensor):
            bins = voting.ANGLE_BINS * rows * columns
            if not torch.compiler.is_compiling() and not 1 <= candidates <= bins:
                raise ValueError(f"Expected from 1 to {bins} candidates for this grid, but received {candidates}.")
            candidates = voting.hough_peaks(votes, candidates, stride)
        elif candidates.ndim != 3 or candidates.shape[::2] != (batch, 4):
            raise ValueError(f"Expected candidates ({batch}, wholes, 4), but received {tuple(candidates.shape)}.")
        frames = candidates.to(votes.frames.dtype)
        needs_grad = torch.is_grad_enabled() and any(each.requires_grad for each in (*votes, frames))
        implementation = kernels if not needs_grad and backends.may_run_native(*votes, frames) else voting
        return implementation.frame_routing(votes, frames, iterations, stride, object_size)


def explain_away(votes: Votes, wholes: Wholes, scores: Tensor | None = None) -> Tensor:
    """A mask (batch, wholes) without the wholes that owe half of their parts or more to better ones.

    Args:
        votes: those from which the wholes were routed.
        wholes: from `frame_routing`.
        scores: (batch, wholes), by default the wholes' evidence. A whole that scores 0 or less is never kept.
    """
    scores = wholes.evidence if scores is None else scores
    if scores.shape != wholes.evidence.shape:
        raise ValueError(f"Expected scores {tuple(wholes.evidence.shape)}, but received {tuple(scores.shape)}.")
    with without_autocast(scores.device):
        return voting.explain_away(wholes, scores, votes.frames.shape[1] * votes.frames.shape[2])


def vote_loss(
    votes: Votes, labels: Tensor, frames: Tensor, *, object_size: float, reduction: Reduction = "mean"
) -> Tensor:
    """The negative log-likelihood of the truth under the votes, averaged over each image's parts.

    Args:
        votes: as `nn.FrameVoting` gives them.
        labels: int64 (batch, rows, columns): the class of the whole that each part belongs to, or -1 for background.
        frames: (batch, rows, columns, 4): that whole's x, y, angle and log scale. Any finite value for background.
        object_size: as for `frame_routing`. It only adds a constant.
        reduction: over the batch.
    """
    votes = _checked(votes)
    grid = tuple(votes.frames.shape[:3])
    if labels.shape != grid or frames.shape != (*grid, 4):
        raise ValueError(
            f"Expected labels {grid} and frames {(*grid, 4)}, "
            f"but received {tuple(labels.shape)} and {tuple(frames.shape)}."
        )
    with without_autocast(frames.device):
        losses = voting.vote_loss(votes, labels, frames.to(votes.frames.dtype), object_size)
    return reduce_loss(losses.mean((1, 2)), reduction)


def _checked(votes: Votes) -> Votes:
    log_probs, frames, stds = votes
    if log_probs.ndim != 5 or frames.shape != (*log_probs.shape[:4], 4) or stds.shape != frames.shape:
        raise ValueError(
            "Expected votes with log_probs (batch, rows, columns, hypotheses, classes), and frames and stds (batch, "
            f"rows, columns, hypotheses, 4), but received {', '.join(str(tuple(each.shape)) for each in votes)}."
        )
    return Votes(upcast("log_probs", log_probs), upcast("frames", frames), upcast("stds", stds))
