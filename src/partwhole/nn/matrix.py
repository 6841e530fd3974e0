"""The layers of matrix capsules."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from partwhole import ops
from partwhole.nn.capsules import RoutingRequest, require_positive, sliding_windows, with_routing_weights

# A learning-rate multiplier: beta_a is stored divided by this, because its effect is scaled by λ, which is about 0.001.
_BETA_A_SCALE = 1000.0
_INITIAL_NOISE = 0.1  # the standard deviation of the initial matrices around the identity
# beta_u and beta_a. If beta_u + log(sigma) were positive, attracting children would lower a parent's activation.
_INITIAL_BETAS = (-1.0, -1.5)
_MIN_VARIANCE = 0.1  # with less, early assignments are so sharp that their gradients are mostly noise


class MatrixGrid(NamedTuple):
    poses: Tensor  # (batch, rows, columns, types, 4, 4)
    activations: Tensor  # (batch, rows, columns, types)


class PrimaryMatrixCapsules(nn.Module):
    """A linear map from features (batch, channels, rows, columns) to `types` poses and activations per position."""

    def __init__(self, in_channels: int, types: int) -> None:
        super().__init__()
        require_positive(in_channels=in_channels, types=types)
        self.linear = nn.Linear(in_channels, types * 17)

    def forward(self, features: Tensor) -> MatrixGrid:
        poses, logits = self.linear(features.permute(0, 2, 3, 1)).unflatten(3, (-1, 17)).split((16, 1), 4)
        return MatrixGrid(poses.unflatten(4, (4, 4)), logits[..., 0].sigmoid())


class MatrixCapsules(nn.Module):
    """Parents at each position of a sliding window, joined to their children by EM routing.

    With no `kernel_size` they are class capsules: one position that sees every child, with matrices that all positions
    share, and each child's row and column added to its votes.
    """

    def __init__(
        self, in_types: int, out_types: int, kernel_size: int | None = None, stride: int = 1, iterations: int = 3
    ) -> None:
        super().__init__()
        slots = 1 if kernel_size is None else kernel_size
        require_positive(
            in_types=in_types, out_types=out_types, kernel_size=slots, stride=stride, iterations=iterations
        )
        self.in_types, self.kernel_size, self.stride, self.iterations = in_types, kernel_size, stride, iterations
        self.weight = nn.Parameter(torch.eye(4) + _INITIAL_NOISE * torch.randn(slots**2 * in_types, out_types, 4, 4))
        self.beta_u, self.beta_a = (nn.Parameter(torch.full((out_types,), value)) for value in _INITIAL_BETAS)

    def windows(self, rows: int, columns: int) -> Tensor:
        """For each output position, the flat indices of the children in its window: (out_rows, out_columns, slots).

        A slot is one place in the window: a row, a column and a child type, in that order.
        """
        kernel = (rows, columns) if self.kernel_size is None else (self.kernel_size,) * 2
        children = torch.arange(rows * columns * self.in_types, device=self.weight.device).view(1, rows, columns, -1)
        return sliding_windows(children, kernel, self.stride)[0]

    def matrices(self, rows: int, columns: int) -> tuple[Tensor, Tensor | None]:
        """The transformation matrices (slots, out_types, 4, 4), and class capsules' vote offsets (slots, 4, 4)."""
        if self.kernel_size is not None:
            return self.weight, None
        sides = (torch.arange(side, device=self.weight.device).to(self.weight) for side in (rows, columns))
        coordinates = torch.cartesian_prod(*((side + 0.5) / side.shape[0] for side in sides))
        # Coordinate addition: the child's position goes into the first two entries of the vote's last column.
        offsets = nn.functional.pad(coordinates.repeat_interleave(self.in_types, 0)[..., None], (3, 0, 0, 2))
        return self.weight.repeat(rows * columns, 1, 1, 1), offsets

    def forward(
        self, children: MatrixGrid, *, return_assignments: RoutingRequest = False
    ) -> MatrixGrid | tuple[MatrixGrid, Tensor]:
        """`return_assignments=True` adds the last assignments, (batch, rows, columns, slots, out_types).

        "all" stacks every iteration's on a new first axis. Assignments have no gradient.
        """
        if not return_assignments:
            return self.route(children)[0]
        parents, assignments = with_routing_weights(
            lambda count: self.route(children, return_assignments=True, iterations=count),
            self.iterations,
            return_assignments,
        )
        return parents, assignments.unflatten(-3, parents.activations.shape[1:3])

    def route(
        self, children: MatrixGrid, *, return_assignments: bool = False, iterations: int | None = None
    ) -> tuple[MatrixGrid, Tensor | None]:
        """The parents, and on request the assignments (batch, positions, slots, out_types)."""
        shapes = tuple(children.poses.shape), tuple(children.activations.shape)
        if shapes[1][3:] != (self.in_types,) or shapes[0] != (*shapes[1], 4, 4):
            raise ValueError(
                f"Expected poses (batch, rows, columns, {self.in_types}, 4, 4) and an activation for each, but "
                f"received {shapes[0]} and {shapes[1]}."
            )
        _, rows, columns, _ = children.activations.shape
        windows, (weight, offsets) = self.windows(rows, columns), self.matrices(rows, columns)
        poses, activations, assignments = ops.em_routing(
            *(children.poses.flatten(1, 3), children.activations.flatten(1), weight),
            *(self.beta_u, _BETA_A_SCALE * self.beta_a, iterations or self.iterations),
            windows=windows.flatten(0, 1),
            offsets=offsets,
            return_assignments=return_assignments,
            min_variance=_MIN_VARIANCE,
        )
        return MatrixGrid(
            poses.unflatten(1, windows.shape[:2]), activations.unflatten(1, windows.shape[:2])
        ), assignments
