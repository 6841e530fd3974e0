"""The reconstruction network of Sabour et al. 2017."""

import itertools
import math
from collections.abc import Sequence

from torch import Tensor, nn

from partwhole.ops.capsules import class_mask


class MaskedDecoder(nn.Module):
    """An MLP that reconstructs an image in [0, 1] after all but the chosen capsules are zeroed."""

    def __init__(
        self, n_capsules: int, dim: int, image_shape: Sequence[int], widths: Sequence[int] = (512, 1024)
    ) -> None:
        super().__init__()
        self.capsule_shape, self.image_shape = (n_capsules, dim), tuple(image_shape)
        layers: list[nn.Module] = []
        for inputs, outputs in itertools.pairwise([n_capsules * dim, *widths, math.prod(image_shape)]):
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1], nn.Sigmoid())

    def forward(self, capsules: Tensor, targets: Tensor | None = None) -> Tensor:
        """Maps capsules (batch, n_capsules, dim) to images (batch, *image_shape).

        `targets` chooses capsules by index (batch,) or by mask (batch, n_capsules). The default is the longest.
        """
        return self.layers(self.masked(capsules, targets)).unflatten(1, self.image_shape)

    def masked(self, capsules: Tensor, targets: Tensor | None) -> Tensor:
        """The MLP's input, (batch, n_capsules × dim)."""
        n_capsules, dim = self.capsule_shape
        if capsules.shape[1:] != (n_capsules, dim):
            raise ValueError(
                f"Expected capsules of shape (batch, {n_capsules}, {dim}), but received {tuple(capsules.shape)}."
            )
        if targets is None:
            targets = capsules.norm(dim=2).argmax(1)
        mask = class_mask(targets, capsules.shape[0], n_capsules).to(capsules.dtype)
        return (capsules * mask.unsqueeze(2)).flatten(1)
