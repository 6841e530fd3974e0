"""Routing by agreement between votes for a frame: a generalised Hough transform, refined by EM.

Parts vote for their whole's pose, and a whole is present where the votes cluster, as in Hinton, Sabour and Frosst 2018.
The rest is ours: a vote is a mixture of Gaussians over an explicit frame, and it is trained by its likelihood.

A frame here is (x, y, angle, log scale), in pixels and degrees.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from partwhole.runtime.transfer import tensor_like

ANGLE_BINS = 12
# A part supports a whole when its votes make that frame this many times likelier than a uniform guess does.
OUTLIER_DENSITY = 10.0
# Neighbouring parts see overlapping pixels, so the sum of their log-likelihoods overstates the evidence for a class.
CLASS_TEMPERATURE = 4.0
# The standard deviation of a Hough bin's centre about the true frame, in the units of `frame_units`.
_SEED_STD = (0.07, 0.07, 0.035, 0.15)
EPSILON = 1e-6


class Votes(NamedTuple):
    """Each part's weighted hypotheses about the whole that it belongs to. The parts lie on a grid."""

    log_probs: Tensor  # (batch, rows, columns, hypotheses, classes); the probability left over is the background's
    frames: Tensor  # (batch, rows, columns, hypotheses, 4): x, y, angle and log scale
    stds: Tensor  # the standard deviations of `frames`


class Wholes(NamedTuple):
    """Clusters of votes. Each is described by a square window of the parts around it."""

    frames: Tensor  # (batch, wholes, 4): x, y, angle and log scale
    stds: Tensor  # (batch, wholes, 4): the spread of the agreeing votes
    class_probs: Tensor  # (batch, wholes, classes)
    evidence: Tensor  # (batch, wholes): the log-likelihood ratio against every part being an outlier
    parts: Tensor  # int64 (batch, wholes, window): indices into the flattened grid
    likelihoods: Tensor  # (batch, wholes, window, hypotheses): of the whole, relative to a uniform guess
    presences: Tensor  # (batch, wholes, window): that a part is not background; zero outside the grid

    @property
    def assignments(self) -> Tensor:
        """(batch, wholes, window): the probability that a part belongs to the whole."""
        likelihoods = self.likelihoods.sum(3)
        return likelihoods / (likelihoods + OUTLIER_DENSITY)


def frame_difference(frames: Tensor, origins: Tensor, dim: int = -1) -> Tensor:
    """`frames - origins`, with the angle taken the short way round. `dim`, from the end, holds the coordinates."""
    difference = frames - origins
    turns = difference * tensor_like([0, 0, 1 / 360, 0], difference).view(4, *[1] * (-1 - dim))
    return difference.sub(turns.round(), alpha=360)


def frame_units(object_size: float, like: Tensor) -> Tensor:
    """The range of each coordinate for a uniform guess, whose density is 1 in these units."""
    return tensor_like([object_size, object_size, 360, 1], like)


def log_density(differences: Tensor, variances: Tensor, units: Tensor, dim: int = -1) -> Tensor:
    """Of a Gaussian with a diagonal covariance, relative to a uniform guess."""
    terms = differences.square() / variances + variances.log()
    return log_density_scale(units) - terms.sum(dim) / 2


def log_density_scale(units: Tensor) -> Tensor:
    """The `log_density` at the mean of a Gaussian of unit variance."""
    return (units.log() - math.log(2 * math.pi) / 2).sum()


def seed_variance(units: Tensor) -> Tensor:
    return (units * tensor_like(_SEED_STD, units)).square()


def vote_loss(votes: Votes, labels: Tensor, frames: Tensor, object_size: float) -> Tensor:
    """Each part's negative log-likelihood of its true class and frame, or of the background where its label is -1."""
    index = labels.clamp(min=0)[..., None, None].expand(*votes.log_probs.shape[:4], 1)
    differences = frame_difference(votes.frames, frames.unsqueeze(3))
    densities = log_density(differences, votes.stds.square(), frame_units(object_size, frames))
    in_object = (votes.log_probs.gather(4, index).squeeze(4) + densities).logsumexp(3)
    in_background = (1 - votes.log_probs.exp().sum((3, 4))).clamp(min=0).add(EPSILON).log()
    return -torch.where(labels >= 0, in_object, in_background)


def hough_peaks(votes: Votes, count: int, stride: int) -> Tensor:
    """The frames (batch, count, 4) at the highest local maxima of a histogram of the votes' positions and angles."""
    batch, rows, columns = votes.frames.shape[:3]
    x, y, angle, _ = votes.frames.flatten(1, 3).unbind(2)
    column, row = (x / stride).floor(), (y / stride).floor()
    is_inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    turn = (angle * (ANGLE_BINS / 360)).round()
    turn = turn - ANGLE_BINS * (turn / ANGLE_BINS).floor()
    bins = torch.where(is_inside, (turn.long() * rows + row.long()) * columns + column.long(), 0)
    # A vague vote counts for less, as it would if it were spread over the bins that it covers.
    sharpness = 1 / (1 + (votes.stds[..., :2] / (2 * stride)).square().sum(4))
    weights = (votes.log_probs.exp().sum(4) * sharpness).flatten(1) * is_inside
    histogram = weights.new_zeros(batch, ANGLE_BINS * rows * columns).scatter_add(1, bins, weights)

    histogram = histogram.view(batch, ANGLE_BINS, rows, columns)
    histogram = histogram + (histogram.roll(1, 1) + histogram.roll(-1, 1)) / 2
    padded = functional.pad(histogram, (1, 1, 1, 1))
    padded = padded[:, :, 1:-1] + (padded[:, :, :-2] + padded[:, :, 2:]) / 2
    histogram = padded[..., 1:-1] + (padded[..., :-2] + padded[..., 2:]) / 2
    highest = functional.max_pool2d(histogram, 3, 1, 1)
    highest = highest.maximum(highest.roll(1, 1)).maximum(highest.roll(-1, 1))

    peaks = (histogram * (histogram >= highest)).flatten(1).topk(count).indices
    # Without %, which cannot be exported for a size that is not fixed.
    turn, lines = peaks // (rows * columns), peaks // columns
    row, column = lines - turn * rows, peaks - lines * columns
    frames = [(column + 0.5) * stride, (row + 0.5) * stride, turn * (360 / ANGLE_BINS), peaks * 0.0]
    return torch.stack(frames, 2).to(x.dtype)


def frame_routing(votes: Votes, frames: Tensor, iterations: int, stride: int, object_size: float) -> Wholes:
    """Moves each of the initial `frames` (batch, wholes, 4) to the mode of the votes near it."""
    _, rows, columns, _, num_classes = votes.log_probs.shape
    parts, is_inside = windows(frames, rows, columns, stride, object_size)
    images = torch.arange(frames.shape[0], device=frames.device)[:, None, None]
    # The axes are batch, whole, class or coordinate, hypothesis, and part in the window. With the longest axis last,
    # every step is vectorised.
    probs, means, own_variances = (
        each.flatten(1, 2)[images, parts].transpose(2, 4).contiguous()
        for each in (votes.log_probs.exp(), votes.frames, votes.stds.square())
    )
    probs, units = probs * is_inside[:, :, None, None], frame_units(object_size, frames)
    widening = seed_variance(units)[:, None, None]

    for iteration in range(iterations + 1):
        # E-step. The frame is at first known only to within a bin, so the votes are widened by that, less each time.
        variances = own_variances + widening / 6**iteration
        differences = frame_difference(means, frames[..., None, None], dim=-3)
        densities = num_classes * log_density(differences, variances, units, dim=-3).clamp(min=-30).exp()
        by_class = probs * densities.unsqueeze(2)
        class_probs = ((by_class.sum(3) / OUTLIER_DENSITY).log1p().sum(3) / CLASS_TEMPERATURE).softmax(2)
        likelihoods = (by_class * class_probs[..., None, None]).sum(2)
        assignments = (likelihoods / (likelihoods.sum(2, keepdim=True) + OUTLIER_DENSITY)).unsqueeze(2)

        # M-step. Averaging differences, and not angles, keeps a symmetric object at one of its modes.
        precisions = assignments / variances
        total = precisions.sum((3, 4)) + EPSILON
        if iteration < iterations:
            frames = frames + (precisions * differences).sum((3, 4)) / total

    spread = ((assignments.sum((3, 4)) + EPSILON) / total).sqrt()
    return wholes_of(frames, spread, class_probs, parts, likelihoods, probs.sum((2, 3)))


def wholes_of(
    frames: Tensor, stds: Tensor, class_probs: Tensor, parts: Tensor, likelihoods: Tensor, presences: Tensor
) -> Wholes:
    """Wraps the angles, and adds the evidence of the `likelihoods` (batch, wholes, hypotheses, window)."""
    evidence = (likelihoods.sum(2) / OUTLIER_DENSITY).log1p().sum(2)
    frames = frame_difference(frames, torch.zeros_like(frames))
    return Wholes(frames, stds, class_probs, evidence, parts, likelihoods.mT, presences)


def explain_away(wholes: Wholes, scores: Tensor, num_parts: int, rounds: int = 8) -> Tensor:
    """Which wholes (batch, wholes) remain when each, from the best score down, takes the parts that vote for it.

    This is greedy suppression in the parallel form of Zheng et al. 2020 (Cluster-NMS), which can be exported. It is
    exact unless more than `rounds` wholes each suppress the next.
    """
    assignments = wholes.assignments
    dense = assignments.new_zeros(*scores.shape, num_parts).scatter_add(2, wholes.parts, assignments)
    shared = dense @ dense.mT / (dense.sum(2).unsqueeze(1) + EPSILON)  # [i, j]: the share of j's parts that i has
    order = torch.arange(scores.shape[1], device=scores.device)
    first, second = scores.unsqueeze(2), scores.unsqueeze(1)
    shared = shared * ((first > second) | ((first == second) & (order.unsqueeze(1) < order)))
    is_kept = is_candidate = scores > 0
    for _ in range(rounds):
        is_kept = is_candidate & ((shared * is_kept.unsqueeze(2)).sum(1) < 0.5)
    return is_kept


def windows(frames: Tensor, rows: int, columns: int, stride: int, object_size: float) -> tuple[Tensor, Tensor]:
    """The indices (batch, wholes, window) of the parts around each frame, and whether each lies within the grid."""
    radius = math.ceil(0.55 * object_size / stride)
    steps = range(-radius, radius + 1)
    disc = [(x, y) for y in steps for x in steps if math.hypot(x, y) <= radius + 0.5]
    centres = (frames[..., :2] / stride).floor().long()
    column, row = (centres.unsqueeze(2) + tensor_like(torch.tensor(disc), centres)).unbind(3)
    is_inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    return torch.where(is_inside, row * columns + column, 0), is_inside
