"""The layers of vector capsules."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, overload

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole import ops
from partwhole.nn.convolution import ChannelNorm, FastConv2d
from partwhole.nn.routing import RoutingRule, built_rule
from partwhole.ops.convolution import Pair

# The squash shortens a total of a child's length, and a stack of such layers would fade to nothing.
_STACKING_GAIN = 2.5


class Routed(NamedTuple):
    parents: Tensor  # (batch, n_out, d_out)
    couplings: Tensor | None = None  # (batch, n_in, n_out)
    iterations: Tensor | None = None  # (batch,): how many each sample took, where that varies


class PrimaryCapsules(nn.Module):
    """A convolution whose channels at each position are read as `types` capsules of `dim` numbers.

    Maps features (batch, in_channels, height, width) to squashed capsules (batch, rows × columns × types, dim),
    ordered by row, then column, then type. `batch_norm` normalises the channels before the squash.
    """

    def __init__(
        self,
        in_channels: int,
        types: int,
        dim: int,
        kernel_size: int | Pair,
        stride: int | Pair = 1,
        padding: int | Pair = 0,
        *,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        require_positive(in_channels=in_channels, types=types, dim=dim)
        self.types, self.dim = types, dim
        self.conv = FastConv2d(in_channels, types * dim, kernel_size, stride, padding, bias=not batch_norm)
        self.norm = ChannelNorm(types * dim) if batch_norm else nn.Identity()

    def count(self, height: int, width: int) -> int:
        """How many capsules come from features of this size: the next layer's `n_in`."""
        rows, columns = self.conv.output_size(height, width)
        if min(rows, columns) < 1:
            raise ValueError(
                f"Expected features that fill a kernel of {self.conv.kernel_size}, but received ({height}, {width})."
            )
        return rows * columns * self.types

    def forward(self, features: Tensor) -> Tensor:
        # Channels go last first, or the reshape would mix positions into one capsule.
        channels = self.norm(self.conv(features)).permute(0, 2, 3, 1)
        return ops.squash(channels.unflatten(3, (self.types, self.dim)).flatten(1, 3))


class RoutedCapsules(nn.Module):
    """`n_out` parents that every child votes for.

    Maps children (batch, n_in, d_in) to parents (batch, n_out, d_out).

    Args:
        routing: `dynamic`, `uniform`, `attention`, `early-exit`, a registered name, or a `RoutingRule` or its class.
        none_of_the_above: adds a parent that gets no votes, to which clutter can couple. It is not returned.
        weight_scale: the standard deviation of the first weights, by default one that suits both counts.
        positions: takes that many times `n_in` children, ordered by position. All positions share the matrices.
        average: whether the votes are divided by `positions`.
    """

    def __init__(
        self,
        n_in: int,
        d_in: int,
        n_out: int,
        d_out: int,
        iterations: int = 3,
        *,
        routing: str | RoutingRule | type[RoutingRule] = "dynamic",
        none_of_the_above: bool = False,
        weight_scale: float | None = None,
        positions: int = 1,
        average: bool = True,
    ) -> None:
        super().__init__()
        require_positive(n_in=n_in, d_in=d_in, n_out=n_out, d_out=d_out, iterations=iterations, positions=positions)
        self.iterations, self.positions, self.average = iterations, positions, average
        self.rule = built_rule(routing, n_in=n_in * positions, d_in=d_in, n_out=n_out + none_of_the_above, d_out=d_out)
        self.none_of_the_above = none_of_the_above
        # Under uniform couplings a parent's total is then as long as a child, whatever the counts. Votes are
        # never longer than their child, though: with many parents, routing would saturate a few at random.
        voters = n_in if average else n_in * positions
        self.weight_scale = weight_scale or float(f"{min(n_out / math.sqrt(voters), 1) / math.sqrt(d_out):.3g}")
        self.weight = nn.Parameter(torch.empty(n_in, n_out, d_out, d_in))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:  # where it would only cost the second that PyTorch's compiler takes to import
            nn.init.normal_(self.weight, std=self.weight_scale)

    def matrices(self) -> Tensor:
        """(children, n_out, d_out, d_in): the matrix by which each child votes for each parent."""
        if self.positions == 1:
            return self.weight
        return (self.weight / self.positions if self.average else self.weight).repeat(self.positions, 1, 1, 1)

    def route(self, children: Tensor, *, return_couplings: bool = False, iterations: int | None = None) -> Routed:
        """All that the rule reports, by default after the layer's own number of iterations."""
        weight = functional.pad(self.matrices(), (0, 0, 0, 0, 0, 1)) if self.none_of_the_above else self.matrices()
        found = self.rule(children, weight, iterations or self.iterations, return_couplings=return_couplings)
        parents, couplings, used = Routed(found) if isinstance(found, Tensor) else Routed(*found)
        batch, (n_in, n_out, d_out, _) = children.shape[0], weight.shape
        shapes = tuple(parents.shape), None if couplings is None else tuple(couplings.shape)
        expected = (batch, n_out, d_out), (batch, n_in, n_out) if return_couplings or shapes[1] else None
        if shapes != expected:
            raise ValueError(f"Expected the rule's parents and couplings to be {expected}, but received {shapes}.")
        kept = slice(self.weight.shape[1])
        return Routed(parents[:, kept], None if couplings is None else couplings[:, :, kept], used)

    @overload
    def forward(self, children: Tensor, *, return_couplings: Literal[False] = ...) -> Tensor: ...
    @overload
    def forward(self, children: Tensor, *, return_couplings: Literal[True]) -> tuple[Tensor, Tensor]: ...
    def forward(self, children: Tensor, *, return_couplings: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        parents, couplings, _ = self.route(children, return_couplings=return_couplings)
        return (parents, couplings) if return_couplings and couplings is not None else parents

    def extra_repr(self) -> str:
        n_in, n_out, d_out, d_in = self.weight.shape
        return f"{n_in=}, {d_in=}, {n_out=}, {d_out=}, iterations={self.iterations}"


class ConvCapsules(nn.Module):
    """`RoutedCapsules` in a sliding window, so that layers of capsules stack.

    Maps (batch, rows, columns, in_types, d_in) to (batch, rows, columns, out_types, d_out). Each window is routed
    apart. The keywords are those of `RoutedCapsules`.
    """

    def __init__(
        self,
        in_types: int,
        d_in: int,
        out_types: int,
        d_out: int,
        kernel_size: int = 3,
        stride: int = 1,
        padding: int = 0,
        *,
        iterations: int = 3,
        routing: str | RoutingRule | type[RoutingRule] = "dynamic",
        none_of_the_above: bool = False,
        weight_scale: float | None = None,
    ) -> None:
        super().__init__()
        require_positive(in_types=in_types, d_out=d_out, kernel_size=kernel_size, stride=stride)
        if padding < 0:
            raise ValueError(f"Expected padding to be at least 0, but received {padding}.")
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.capsule_shape, n_in = (in_types, d_in), kernel_size**2 * in_types
        scale = weight_scale or _STACKING_GAIN * out_types / math.sqrt(n_in * d_out)
        self.routed = RoutedCapsules(
            n_in,
            d_in,
            out_types,
            d_out,
            iterations,
            routing=routing,
            none_of_the_above=none_of_the_above,
            weight_scale=scale,
        )

    def forward(self, children: Tensor) -> Tensor:
        if children.shape[3:] != self.capsule_shape:
            raise ValueError(
                "Expected children of shape (batch, rows, columns, {}, {}), but received {}.".format(
                    *self.capsule_shape, tuple(children.shape)
                )
            )
        padded = functional.pad(children.flatten(3), (0, 0, *[self.padding] * 4))
        windows = windows_of(padded, (self.kernel_size,) * 2, self.stride)
        parents = self.routed(windows.flatten(0, 2).unflatten(1, (-1, self.capsule_shape[1])))
        return parents.unflatten(0, windows.shape[:3])


def windows_of(grid: Tensor, kernel: Sequence[int], stride: int) -> Tensor:
    """From (batch, rows, columns, count) to the same with each window's entries in a row, by row and column."""
    if grid.shape[1] < kernel[0] or grid.shape[2] < kernel[1]:
        raise ValueError(
            f"Expected a grid that fills a kernel of {tuple(kernel)}, but received {tuple(grid.shape[1:3])}."
        )
    return grid.unfold(1, kernel[0], stride).unfold(2, kernel[1], stride).permute(0, 1, 2, 4, 5, 3).flatten(3)


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"Expected {name} to be at least 1, but received {size}.")
