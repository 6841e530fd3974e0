"""Detection at one scale: vote, route, verify, and merge the candidates that describe one object."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole.data.synthetic.views import SceneTargets
from partwhole.models.pose.agreement import AgreementNorm, mean_log_likelihood
from partwhole.models.pose.config import PoseConfig
from partwhole.models.pose.losses import Matches, match, part_targets, verifier_losses
from partwhole.models.pose.merging import merge
from partwhole.models.pose.networks import STRIDE, CropClassifier, Verifier, Voter
from partwhole.models.pose.proposals import HardTurns, at_any_angle, jittered, routing_mistakes
from partwhole.ops.voting import Votes, Wholes, explain_away, frame_difference, frame_routing, vote_loss
from partwhole.runtime.transfer import tensor_like

_CANDIDATES_PER_OBJECT_AREA = 6
_MIN_CANDIDATES = 3
_TRAINING_CANDIDATES = 12
_MIN_EVIDENCE = 1.0  # below which a candidate is not worth verifying
_MIN_OBJECT_PROB = 0.02  # below which it is not worth a second look
_ANGLE_SLACK = 15.0  # beyond `max_angle`, since an object at the limit may be measured just outside it
_MIN_CLASSIFIER_ANGLE = 90.0
_SEARCH_WEIGHT = 0.2  # of the search's opinion on the class of a centred object, against the classifier's
_ENOUGH_AGREEMENT = -1.0  # in standard deviations from the class's mean; less lowers the odds of an object
_AGREEMENT_SHARE = 0.3  # of the score, that follows the agreement however sure the verifier is


class Detections(NamedTuple):
    """A fixed number of candidates for each image, in no order. Those that a better one explains have the score 0."""

    scores: Tensor  # (batch, candidates)
    labels: Tensor  # int64 (batch, candidates)
    frames: Tensor  # (batch, candidates, 4): x, y, angle and log scale
    stds: Tensor  # the standard deviations of `frames`
    class_scores: Tensor  # (batch, candidates, classes), also for the candidates that are explained away
    votes: Votes
    wholes: Wholes  # the votes' support for `frames`


class Detector(nn.Module):
    """Takes images of any size, in which an object at scale 1 is `config.object_size` pixels across."""

    def __init__(self, config: PoseConfig) -> None:
        super().__init__()
        self.config = config
        shape = config.image_shape[0], config.num_classes, config.object_size
        self.voter = Voter(*shape, config.width, config.hypotheses)
        self.verifier = Verifier(*shape, config.verifier_width)
        self.classifier = CropClassifier(*shape[:2], config.classifier_width) if config.num_classes > 1 else None
        self.agreement, self.hard_turns = AgreementNorm(config.num_classes), HardTurns(config.num_classes)

    def forward(self, images: Tensor, *, prune: bool = True) -> Detections:
        """With `prune`, hopeless candidates are dropped early, so the output's shape depends on the images."""
        config = self.config
        votes, candidates = self.voter(images), self._candidate_count(images.shape[2] * images.shape[3])
        wholes = self._route(self._within_angles(votes), candidates, config.iterations)
        frames, stds, probs = wholes.frames, wholes.stds, wholes.class_probs / 2  # even odds, until verified
        is_alive, opinions = wholes.evidence > _MIN_EVIDENCE, None
        for _ in range(config.refinements):
            if prune:
                frames, is_alive = _alive_first(frames, is_alive)
            verification = self.verifier(self.verifier.crops(images, frames), frames)
            # A Laplace distribution's standard deviation is √2 times its mean absolute error.
            frames, stds = verification.frames, math.sqrt(2) * verification.errors
            probs = verification.logits.softmax(2)[..., : config.num_classes]
            is_alive = is_alive & (probs.sum(2) > _MIN_OBJECT_PROB)
        if config.refinements and (logits := self.class_logits(images, frames)) is not None:
            opinions = logits.log_softmax(2)

        wholes = self._route(votes, frames, 0)
        frames = wholes.frames  # the same, with the angles wrapped
        is_alive = is_alive & (frames[..., 2].abs() <= config.max_angle + _ANGLE_SLACK)
        deviations = self.agreement(mean_log_likelihood(votes, wholes, config.object_size), probs.argmax(2))[..., None]
        probs = self._weighted_by_agreement(probs, deviations) * is_alive.unsqueeze(2)
        class_scores, is_best = merge(probs, frames, opinions, config.object_size)
        if config.agreement_weight:
            class_scores = class_scores * (1 - _AGREEMENT_SHARE * (-deviations).sigmoid())
        scores, labels = class_scores.max(2)
        scores = scores * is_best
        return Detections(
            scores * explain_away(votes, wholes, scores), labels, frames, stds, class_scores, votes, wholes
        )

    def replay(self, detections: Detections, candidates: Sequence[int], iterations: int) -> Wholes:
        """Some of one image's candidates as they were after that many rounds of routing, before verification.

        `forward` does not keep the Hough peak that each began at, so it is found as the one that routes nearest to it.
        """
        votes, size = self._within_angles(detections.votes), self.config.object_size
        peaks = self._route(votes, self._candidate_count(votes.frames.shape[1:3].numel() * STRIDE**2), 0).frames
        routed, found = self._route(votes, peaks, self.config.iterations).frames, detections.frames[0, list(candidates)]
        distances = (frame_difference(routed, found[:, None])[..., :3] / tensor_like([size, size, 360], found)).norm(
            dim=2
        )
        return self._route(votes, peaks[:, distances.argmin(1)], iterations)

    def classify(self, objects: Tensor) -> Tensor:
        """The scores (batch, classes) of images of `object_size`, each with one object in its middle.

        The classifier also looks at the image's own centre and scale, which no search had to estimate.
        """
        scores, middle = self(objects).class_scores.amax(1), self.config.object_size / 2
        frames = tensor_like([middle, middle, 0, 0, middle, middle, 45, 0], scores).view(2, 4)
        if (logits := self.class_logits(objects, frames.expand(len(objects), -1, -1))) is None:
            return scores
        best = scores.amax(1, keepdim=True)
        logits = logits.log_softmax(2).mean(1) + _SEARCH_WEIGHT * (scores / best.clamp(min=1e-30) + 0.1).log()
        return best * logits.softmax(1)

    def loss(self, scenes: Tensor, targets: SceneTargets) -> dict[str, Tensor]:
        """Each network's losses. In training mode it also updates the running statistics."""
        num_classes, size = self.config.num_classes, self.config.object_size
        count = math.ceil(self.config.voter_fraction * len(scenes))
        voted, voted_targets = scenes[:count], SceneTargets(*(each[:count] for each in targets))
        votes = self.voter(voted)
        with torch.no_grad():
            if self.training:
                agreement = mean_log_likelihood(votes, self._route(votes, voted_targets.frames, 0), size)
                self.agreement.update(agreement, voted_targets.labels)
            turned, kinds = self.hard_turns(targets)
            near = jittered(torch.cat([turned, targets.frames], 1), size)
            mistakes = routing_mistakes(self._route(votes, _TRAINING_CANDIDATES, 2), voted_targets, num_classes, size)
            crops = torch.cat([self.verifier.crops(scenes, near), self.verifier.crops(voted, mistakes)])
            truths = match(near, targets, num_classes, size), match(mistakes, voted_targets, num_classes, size)
            matches = Matches(*(_joined(*pair) for pair in zip(*truths, strict=True)))
        cross_entropies, refinements = verifier_losses(self.verifier(crops, _joined(near, mistakes)), matches)
        if self.training:
            by_scene = cross_entropies.detach()[: near.shape[:2].numel()].view(near.shape[:2])
            self.hard_turns.update(kinds, by_scene[:, : turned.shape[1]].flatten())
        terms = {
            "votes": vote_loss(votes, *part_targets(voted_targets), object_size=size),
            "verification": cross_entropies.mean(),
            "refinement": 0.3 * refinements.mean(),
        }
        if (logits := self.class_logits(scenes, at_any_angle(targets.frames, size))) is not None:
            labels = targets.labels.flatten()
            terms["class"] = functional.cross_entropy(
                logits.flatten(0, 1), labels, ignore_index=-1, reduction="none"
            ).mean()
        return terms

    def class_logits(self, images: Tensor, frames: Tensor) -> Tensor | None:
        """None if there is one class, or if objects turn so little that the angle itself helps to tell the class."""
        if self.classifier is None or self.config.max_angle < _MIN_CLASSIFIER_ANGLE:
            return None
        return self.classifier(self.verifier.crops(images, frames)).to(frames.dtype).unflatten(0, frames.shape[:2])

    def _candidate_count(self, area: int) -> int:
        return _MIN_CANDIDATES + _CANDIDATES_PER_OBJECT_AREA * area // self.config.object_size**2

    def _route(self, votes: Votes, candidates: int | Tensor, iterations: int) -> Wholes:
        return frame_routing(votes, candidates, iterations, stride=STRIDE, object_size=self.config.object_size)

    def _within_angles(self, votes: Votes) -> Votes:
        """The voter is equivariant, so it also votes for angles that it was never trained on."""
        if self.config.max_angle + _ANGLE_SLACK >= 180:
            return votes
        angles = frame_difference(votes.frames, torch.zeros_like(votes.frames))[..., 2:3]
        is_outside = angles.abs() > self.config.max_angle + _ANGLE_SLACK + votes.stds[..., 2:3]
        return votes._replace(log_probs=votes.log_probs.masked_fill(is_outside, -30))

    def _weighted_by_agreement(self, probs: Tensor, deviations: Tensor) -> Tensor:
        """Lowers the odds of an object whose parts agree much less than those of its class usually do."""
        factor = (self.config.agreement_weight * (deviations - _ENOUGH_AGREEMENT).clamp(max=0)).exp()
        total = probs.sum(2, keepdim=True)
        return probs * factor / (total * factor + (1 - total).clamp(min=1e-4))


def _joined(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first.flatten(0, 1), second.flatten(0, 1)])


def _alive_first(frames: Tensor, is_alive: Tensor) -> tuple[Tensor, Tensor]:
    """Drops as many dead candidates as every image can spare, but keeps one."""
    order = is_alive.byte().argsort(dim=1, descending=True, stable=True)[:, : max(int(is_alive.sum(1).max()), 1)]
    return frames.take_along_dim(order.unsqueeze(2), 1), is_alive.gather(1, order)
