"""A capsule layer whose votes are explicit frames."""

import torch
from torch import Tensor, nn

from partwhole.geometry import similarity_matrix
from partwhole.ops.precision import upcast, without_autocast
from partwhole.ops.voting import Votes
from partwhole.runtime.transfer import tensor_like

# Of x and y as shares of the object's size, of the angle in degrees, and of the log scale. Without a lower bound a
# few easy parts dominate the likelihood, and the votes fail on any object that differs from the training images.
_MIN_STD = (0.015, 0.015, 2.0, 0.02)
_MAX_STD = (0.5, 0.5, 90.0, 0.4)


class FrameVoting(nn.Module):
    """Makes each position of a feature map a part, which votes for the class and frame of its whole.

    A stroke or an edge fits many wholes, so a part has several weighted hypotheses, and a probability of being
    background. Train it with `ops.vote_loss`, and find the wholes with `ops.frame_routing`.

    Args:
        in_channels: of the feature map.
        num_classes: of the wholes.
        hypotheses: for each part.
        stride: the pixels between positions of the feature map. The first is centred at (stride / 2, stride / 2).
        object_size: the side of an object at scale 1, in pixels.
        orientations: for a rotation-equivariant stem, the number of equal blocks into which the channels divide, each
            the response to the one before it turned counter-clockwise. The blocks then share their weights.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        hypotheses: int = 8,
        *,
        stride: int,
        object_size: float,
        orientations: int = 1,
    ) -> None:
        super().__init__()
        if min(num_classes, hypotheses, orientations) < 1 or in_channels % orientations or hypotheses % orientations:
            raise ValueError(
                "Expected at least one class, and in_channels and hypotheses that are multiples of orientations, but "
                f"received {num_classes} classes, {in_channels}, {hypotheses} and {orientations}."
            )
        self.num_classes, self.hypotheses, self.orientations = num_classes, hypotheses, orientations
        self.stride, self.object_size = stride, object_size
        block_channels, block_hypotheses = in_channels // orientations, hypotheses // orientations
        self.classifier = nn.Linear(block_channels, num_classes * block_hypotheses)
        self.regressor = nn.Linear(block_channels, block_hypotheses * 7)  # a frame and its three spreads
        self.background = nn.Linear(block_channels, 1)
        with torch.no_grad():
            for layer in (self.classifier, self.regressor):
                layer.weight.mul_(0.3)
                layer.bias.zero_()

    def forward(self, features: Tensor) -> Votes:
        """The votes of a feature map (batch, in_channels, rows, columns)."""
        channels = self.orientations * self.background.in_features
        if features.ndim != 4 or features.shape[1] != channels:
            raise ValueError(
                f"Expected features of shape (batch, {channels}, rows, columns), but received {tuple(features.shape)}."
            )
        features = features.movedim(1, 3).unflatten(3, (self.orientations, -1))
        logits = upcast("features", self.classifier(features)).unflatten(4, (self.num_classes, -1)).mT
        outputs = upcast("features", self.regressor(features)).flatten(3).unflatten(3, (-1, 7))
        background = upcast("features", self.background(features.mean(3)))
        with without_autocast(features.device):
            changes, spreads = outputs.split([4, 3], 4)
            log_probs = torch.cat([logits.flatten(3), background], 3).log_softmax(3)[..., :-1]
            return Votes(log_probs.unflatten(3, (-1, self.num_classes)), self._frames(changes), self._stds(spreads))

    def _frames(self, changes: Tensor) -> Tensor:
        right, down, turn, growth = changes.unbind(4)
        # Hypotheses start spread around the circle, so that each specialises in the angles near its own.
        anchors = torch.arange(self.hypotheses, device=changes.device, dtype=changes.dtype) * (360 / self.hypotheses)
        # The offset to the whole's centre is in the hypothesis's own axes, so that it turns with the features.
        axes = similarity_matrix(angle=anchors, scale=self.object_size / 4)
        y, x = ((torch.arange(side, device=anchors.device) + 0.5) * self.stride for side in changes.shape[1:3])
        x = x[:, None] + axes[:, 0, 0] * right + axes[:, 0, 1] * down
        y = y[:, None, None] + axes[:, 1, 0] * right + axes[:, 1, 1] * down
        return torch.stack([x, y, anchors + 30 * turn, 0.1 * growth], 4)

    def _stds(self, spreads: Tensor) -> Tensor:
        # One spread serves both x and y, since a pair along the image's axes would not turn with the object.
        spreads = torch.cat([spreads[..., :1], spreads], 4)
        units = tensor_like([self.object_size, self.object_size, 1, 1], spreads)
        low, high = ((units * tensor_like(bound, spreads)).log() for bound in (_MIN_STD, _MAX_STD))
        return (low + (high - low) * (spreads + 0.7).sigmoid()).exp()

    def extra_repr(self) -> str:
        return f"hypotheses={self.hypotheses}, stride={self.stride}, object_size={self.object_size}"
