"""The layers of vector capsules."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar, overload

import torch
from torch import Tensor, nn
from torch.nn import functional

from partwhole import ops
from partwhole.nn.convolution import ChannelNorm, FastConv2d
from partwhole.nn.routing import RoutingRule, build_rule
from partwhole.ops.convolution import Pair

# Scales the initial weights of `ConvCapsules`. The squash shrinks every vector, so a deep stack would otherwise vanish.
_STACKING_GAIN = 2.5

T = TypeVar("T")
# Which routing weights to return: none (False), the last iteration's (True), or every iteration's ("all").
RoutingRequest = bool | Literal["all"]


class Routed(NamedTuple):
    parents: Tensor  # (batch, n_out, d_out)
    couplings: Tensor | None = None  # (batch, n_in, n_out)
    iterations: Tensor | None = None  # (batch,): iterations run for each sample, if the rule stops early


class PrimaryCapsules(nn.Module):
    """A convolution whose channels at each position are read as `types` capsules of `dim` numbers.

    Maps features (batch, in_channels, height, width) to squashed capsules (batch, rows × columns × types, dim),
    ordered by row, then column, then type. `batch_norm` normalises the channels before the squash.
    With `flatten=False` they stay a grid (batch, rows, columns, types, dim), which is what `ConvCapsules` takes.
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
        flatten: bool = True,
    ) -> None:
        super().__init__()
        require_positive(in_channels=in_channels, types=types, dim=dim)
        self.types, self.dim, self.flatten = types, dim, flatten
        self.conv = FastConv2d(in_channels, types * dim, kernel_size, stride, padding, bias=not batch_norm)
        self.norm = ChannelNorm(types * dim) if batch_norm else nn.Identity()

    def count(self, height: int, width: int) -> int:
        """The number of capsules for a feature map of this size, which is the next layer's `n_in`."""
        rows, columns = self.conv.output_size(height, width)
        if min(rows, columns) < 1:
            raise ValueError(
                f"Expected features that fill a kernel of {self.conv.kernel_size}, but received ({height}, {width})."
            )
        return rows * columns * self.types

    def forward(self, features: Tensor) -> Tensor:
        # Move the channels last before reshaping, or one capsule would mix several positions.
        channels = self.norm(self.conv(features)).permute(0, 2, 3, 1)
        grid = channels.unflatten(3, (self.types, self.dim))
        return ops.squash(grid.flatten(1, 3) if self.flatten else grid)


class RoutedCapsules(nn.Module):
    """A fully connected capsule layer: every child votes for each of `n_out` parents.

    Maps children (batch, n_in, d_in) to parents (batch, n_out, d_out). A grid of children
    (batch, rows, columns, types, d_in) is flattened first.

    Args:
        routing: `dynamic`, `uniform`, `attention`, `early-exit`, a registered name, or a `RoutingRule` or its class.
        none_of_the_above: adds a parent that gets no votes, to which clutter can couple. It is not returned.
        weight_scale: the standard deviation of the initial weights; by default it follows from the layer's sizes.
        positions: the layer takes `positions × n_in` children, ordered by position. Positions share the weights.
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
        self.rule = build_rule(routing, n_in=n_in * positions, d_in=d_in, n_out=n_out + none_of_the_above, d_out=d_out)
        self.none_of_the_above = none_of_the_above
        # This scale makes a parent's input, under uniform couplings, as long as one child. It is capped so that no vote
        # is longer than its child: with many parents, routing would otherwise saturate a few at random.
        fan_in = n_in if average else n_in * positions
        self.weight_scale = weight_scale or float(f"{min(n_out / math.sqrt(fan_in), 1) / math.sqrt(d_out):.3g}")
        self.weight = nn.Parameter(torch.empty(n_in, n_out, d_out, d_in))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:  # on the meta device, normal_ only triggers a slow import of the compiler
            nn.init.normal_(self.weight, std=self.weight_scale)

    def matrices(self) -> Tensor:
        """(children, n_out, d_out, d_in): the matrix by which each child votes for each parent."""
        if self.positions == 1:
            return self.weight
        return (self.weight / self.positions if self.average else self.weight).repeat(self.positions, 1, 1, 1)

    def route(self, children: Tensor, *, return_couplings: bool = False, iterations: int | None = None) -> Routed:
        """Run the routing rule and check its result. `iterations` overrides the layer's own number."""
        weight = functional.pad(self.matrices(), (0, 0, 0, 0, 0, 1)) if self.none_of_the_above else self.matrices()
        result = self.rule(children, weight, iterations or self.iterations, return_couplings=return_couplings)
        parents, couplings, iterations_used = Routed(result) if isinstance(result, Tensor) else Routed(*result)
        batch, (n_in, n_out, d_out, _) = children.shape[0], weight.shape
        shapes = tuple(parents.shape), None if couplings is None else tuple(couplings.shape)
        expected = (batch, n_out, d_out), (batch, n_in, n_out) if return_couplings or shapes[1] else None
        if shapes != expected:
            raise ValueError(f"Expected the rule's parents and couplings to be {expected}, but received {shapes}.")
        kept = slice(self.weight.shape[1])
        return Routed(parents[:, kept], None if couplings is None else couplings[:, :, kept], iterations_used)

    @overload
    def forward(self, children: Tensor, *, return_couplings: Literal[False] = ...) -> Tensor: ...
    @overload
    def forward(self, children: Tensor, *, return_couplings: Literal[True, "all"]) -> tuple[Tensor, Tensor]: ...
    def forward(self, children: Tensor, *, return_couplings: RoutingRequest = False) -> Tensor | tuple[Tensor, Tensor]:
        """`return_couplings=True` adds the last couplings, (batch, n_in, n_out). "all" stacks every iteration's."""
        children = children.flatten(1, 3) if children.ndim == 5 else children
        if not return_couplings:
            return self.route(children).parents
        return with_routing_weights(
            lambda count: self.route(children, return_couplings=True, iterations=count)[:2],
            self.iterations,
            return_couplings,
        )

    def extra_repr(self) -> str:
        n_in, n_out, d_out, d_in = self.weight.shape
        return f"{n_in=}, {d_in=}, {n_out=}, {d_out=}, iterations={self.iterations}"


class ConvCapsules(nn.Module):
    """`RoutedCapsules` in a sliding window, so that layers of capsules stack.

    Maps (batch, rows, columns, in_types, d_in) to (batch, rows, columns, out_types, d_out). Each window is routed
    separately. The keywords are those of `RoutedCapsules`.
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

    def forward(self, children: Tensor, *, return_couplings: RoutingRequest = False) -> Tensor | tuple[Tensor, Tensor]:
        """As in `RoutedCapsules`, with couplings of (batch, rows, columns, kernel_size² × in_types, out_types)."""
        if children.shape[3:] != self.capsule_shape:
            in_types, d_in = self.capsule_shape
            hint = "; PrimaryCapsules gives that with flatten=False" if children.ndim == 3 else ""
            raise ValueError(
                f"Expected children of shape (batch, rows, columns, {in_types}, {d_in}), but received "
                f"{tuple(children.shape)}{hint}."
            )
        padded = functional.pad(children.flatten(3), (0, 0, *[self.padding] * 4))
        windows = sliding_windows(padded, (self.kernel_size,) * 2, self.stride)
        grid, by_window = windows.shape[:3], windows.flatten(0, 2).unflatten(1, (-1, self.capsule_shape[1]))
        if not return_couplings:
            return self.routed(by_window).unflatten(0, grid)
        parents, couplings = self.routed(by_window, return_couplings=return_couplings)
        return parents.unflatten(0, grid), couplings.unflatten(-3, grid)


def with_routing_weights(
    route: Callable[[int], tuple[T, Any]], iterations: int, request: RoutingRequest
) -> tuple[T, Tensor]:
    """A layer's output and its routing weights, where `route(n)` gives both after n iterations.

    The kernels and routing rules report only their last iteration, so "all" routes once for each count.
    """
    if request not in (True, "all"):
        raise ValueError(f"Expected True, False or 'all' for the routing weights, but received {request!r}.")
    output, weights = route(iterations)
    if request == "all":
        weights = torch.stack([*(route(count)[1] for count in range(1, iterations)), weights])
    return output, weights


def sliding_windows(grid: Tensor, kernel: Sequence[int], stride: int) -> Tensor:
    """From (batch, rows, columns, count) to (batch, out_rows, out_columns, window), ordered by row, column, count."""
    if grid.shape[1] < kernel[0] or grid.shape[2] < kernel[1]:
        raise ValueError(
            f"Expected a grid that fills a kernel of {tuple(kernel)}, but received {tuple(grid.shape[1:3])}."
        )
    return grid.unfold(1, kernel[0], stride).unfold(2, kernel[1], stride).permute(0, 1, 2, 4, 5, 3).flatten(3)


def require_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"Expected {name} to be at least 1, but received {size}.")
