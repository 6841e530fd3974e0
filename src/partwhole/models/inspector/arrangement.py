"""Whether the right parts lie in the right places, and go together.

A piece's layout holds, for each patch, its parts' probabilities, its colour and a summary of its features. Ridge
regression gives the mix of good layouts that is nearest to it. One mix has to serve for the whole piece, so a part from
another variant is left unexplained, as is one that is missing, extra or moved.
"""

import torch
from torch import Tensor, nn

from partwhole.models.inspector.grids import blurred, principal_axes, squared_distances

_DIM = 48
_RIDGE = 0.3  # relative to the layouts' variance
_PART_WEIGHT, _COLOR_WEIGHT = 0.2, 1.0


class Arrangement(nn.Module):
    projection: Tensor
    layouts: Tensor
    inverse: Tensor

    def __init__(self, features: int, extras: int, grid: tuple[int, int], examples: int) -> None:
        """`extras` counts the classes of parts and the colour channels."""
        super().__init__()
        self.register_buffer("projection", torch.zeros(features, min(_DIM, features)))
        self.register_buffer("layouts", torch.zeros(examples, *grid, min(_DIM, features) + extras))
        self.register_buffer("inverse", torch.zeros(examples, examples))  # of their regularised Gram matrix

    def layout(self, features: Tensor, parts: Tensor, colors: Tensor) -> Tensor:
        """Blurred, so that a shift by less than a patch is a small and nearly linear change."""
        return blurred(torch.cat([features @ self.projection, _PART_WEIGHT * parts, _COLOR_WEIGHT * colors], 3))

    def forward(self, layouts: Tensor, left_out: int | None = None) -> tuple[Tensor, Tensor]:
        """The residuals, and each piece's distance from each example. `left_out` is an example to do without."""
        mean, inverse = self.layouts.mean(0), self.inverse
        own, good = (layouts - mean).flatten(1), (self.layouts - mean).flatten(1)
        distances = squared_distances(own, good)
        if left_out is not None:
            inverse = inverse - inverse[:, left_out, None] * inverse[left_out] / inverse[left_out, left_out]
            distances[:, left_out] = torch.inf
        weights = (own @ good.T + _intercept(good)) @ inverse
        return (own - weights @ good).view_as(layouts), distances

    def fit_projection(self, features: Tensor) -> None:
        self.projection = principal_axes(features - features.mean((0, 1, 2)), _DIM)

    def fit(self, layouts: Tensor) -> None:
        self.layouts = layouts
        good = (layouts - layouts.mean(0)).flatten(1).double()
        gram = good @ good.T
        ridge = (_RIDGE * gram.diagonal().mean() + 1e-6) * torch.eye(len(gram))
        self.inverse = torch.linalg.inv(gram + _intercept(good) + ridge).float()


def _intercept(centred: Tensor) -> Tensor:
    """Added to every product of two layouts, it makes the weights of a mix sum to about 1."""
    return 10 * centred.square().sum(1).mean()
