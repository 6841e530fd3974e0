"""How well the parts inside a frame agree on it, against what is usual for the class."""

import torch
from torch import Tensor, nn

from partwhole.ops.voting import Wholes

_MIN_LIKELIHOOD = 0.05  # the likelihood ratio of a part that is sure of another whole
_MOMENTUM = 0.02


def mean_log_likelihood(wholes: Wholes) -> Tensor:
    """(batch, wholes). A part that votes for the whole adds, one that votes for another subtracts, and one that sees
    only background abstains. So a covered object loses less than one whose parts are in the wrong places."""
    return (wholes.likelihoods.sum(3) + 1 - (1 - _MIN_LIKELIHOOD) * wholes.presences).log().mean(2)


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
        return (values - mean) / (squares / count.clamp(min=1) - mean.square()).clamp(min=1e-3).sqrt()
