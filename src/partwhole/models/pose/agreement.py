"""How well the parts inside a frame agree on it, against what is usual for the class."""

import torch
from torch import Tensor, nn

from partwhole.models.pose.networks import cell_centres
from partwhole.ops.voting import Votes, Wholes

_MIN_LIKELIHOOD = 0.05  # the likelihood ratio of a part that is sure of another whole
_REACH = 0.18  # of an object's side: the standard deviation of the parts' Gaussian weights
_PRIOR_PARTS = 0.2  # that abstain, so that a frame with no parts has an agreement of 0
_MOMENTUM = 0.005


def mean_log_likelihood(votes: Votes, wholes: Wholes, object_size: int) -> Tensor:
    """(batch, wholes). A part that votes for the whole adds, one that votes for another subtracts, and one that sees
    only background abstains. So a covered object loses less than one whose parts are in the wrong places.

    Parts near the middle count most. The outline's are many, and agree whatever lies inside it.
    """
    places = cell_centres(wholes.parts, votes, wholes.frames.dtype)
    squares = (places - wholes.frames[:, :, None, :2]).square().sum(3) / (_REACH * object_size) ** 2
    weights = wholes.presences * (-squares / 2).exp()
    log_likelihoods = (wholes.likelihoods.sum(3) + 1 - (1 - _MIN_LIKELIHOOD) * wholes.presences).log()
    return (weights * log_likelihoods).sum(2) / (weights.sum(2) + _PRIOR_PARTS)


class AgreementNorm(nn.Module):
    """Standardises `mean_log_likelihood` by each class's running statistics at true frames, as batch norm would."""

    moments: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(num_classes, 3))  # decayed sums of 1, x and x²

    def update(self, values: Tensor, labels: Tensor) -> None:
        """`labels` has the shape of `values`, and -1 where there is no object."""
        members = (labels.reshape(1, -1) == torch.arange(len(self.moments), device=labels.device)[:, None]).float()
        powers = values.reshape(-1, 1).float() ** torch.arange(3, device=values.device)
        decay = (1 - _MOMENTUM) ** members.sum(1, keepdim=True).clamp(max=1)
        self.moments.copy_(decay * self.moments + (members.unsqueeze(2) * powers).sum(1))

    def forward(self, values: Tensor, labels: Tensor) -> Tensor:
        count, total, squares = self.moments[labels].to(values.dtype).unbind(-1)
        mean = total / count.clamp(min=1)
        # The last term stands in for the variance of a class that has hardly been seen.
        variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=0) + 1 / (count + 1)
        return (values - mean) / variance.sqrt()
