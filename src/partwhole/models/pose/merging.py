"""Combining what several candidates at one place say about the object there."""

from torch import Tensor

from partwhole.ops.voting import frame_difference

SAME_PLACE = 0.15  # of an object's side
_SAME_ANGLE = 30.0
_VERIFIER_WEIGHT = 0.5  # of its opinion on the class, against the classifier's
_FLOOR = 1e-3  # of a probability, so that the verifier alone cannot rule a class out


def merge(probs: Tensor, frames: Tensor, opinions: Tensor | None, object_size: int) -> tuple[Tensor, Tensor]:
    """Each candidate's class scores with those of the others at its place, and whether it is the best of them.

    Candidates at one angle repeat each other, so they are averaged. Those at different angles are alternatives, such
    as the two ways up of a symmetric object, so their probabilities add up.

    Args:
        probs: (batch, candidates, classes): that each class lies in the candidate's frame.
        frames: (batch, candidates, 4).
        opinions: the classifier's log-probabilities, shaped like `probs`. They move a score between classes, and
            leave its total as it is.
    """
    is_near = (frames[:, :, None, :2] - frames[:, None, :, :2]).square().sum(3) < (SAME_PLACE * object_size) ** 2
    is_repeat = is_near & (frame_difference(frames.unsqueeze(2), frames.unsqueeze(1))[..., 2].abs() < _SAME_ANGLE)
    totals = probs.sum(2, keepdim=True)
    shares = totals / (is_repeat.to(probs.dtype) @ totals).clamp(min=1e-12)
    sums = is_near.to(probs.dtype) @ (shares * probs)
    # The last term keeps scores apart that would otherwise all be 1.
    shortfall = 1 - (is_near * totals.mT).amax(2, keepdim=True)
    scores = sums / (sums.sum(2, keepdim=True) + 0.1 * shortfall).clamp(min=1)
    if opinions is not None:
        weights = is_near * totals.mT
        opinion = weights @ opinions / weights.sum(2, keepdim=True).clamp(min=1e-12)
        total = scores.sum(2, keepdim=True)
        scores = total * (opinion + _VERIFIER_WEIGHT * (scores / total.clamp(min=1e-30) + _FLOOR).log()).softmax(2)

    labels = scores.argmax(2, keepdim=True)
    rivals = probs.mT.gather(1, labels.expand_as(is_near))  # [i, j]: j's probability of i's class
    own = probs.gather(2, labels)
    return scores, ((own >= (rivals * is_near).amax(2, keepdim=True)) & (own > 0)).squeeze(2)
