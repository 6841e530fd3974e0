"""GLOM's update step as one native call. It has no backward pass."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from partwhole._kernels import native

_MAX_WIDTH = 256  # for wider layers, PyTorch's blocked matrix product is faster

Mlp = Sequence[tuple[Tensor, Tensor]]  # each linear layer's weight (outputs, inputs) and bias


class Level(NamedTuple):
    upward: Mlp  # into this level; empty for the lowest
    downward: Mlp  # likewise; empty if it has no top-down prediction
    weights: Tensor  # of the bottom-up prediction, the top-down prediction, the previous state and attention
    beta: Tensor
    phases: Tensor  # complex (columns, dim / 2)
    tables: tuple[Tensor, Tensor, Tensor]  # from `neighbour_tables`


def supports(widths: Iterable[int]) -> bool:
    """Whether layers of these widths fill the kernel's SIMD vectors, and fit in the cache."""
    return all(width % native.library().STRIP == 0 and width <= _MAX_WIDTH for width in widths)


class Steps:
    """Takes the packed states (levels, columns, dim) of one step, or None, to those of the next."""

    def __init__(self, levels: Sequence[Level], encoded: Tensor) -> None:
        self._encoded, self._shape = encoded, (len(levels), *encoded.shape)
        self._levels = [
            (
                *([(_array(weight.T), _array(bias)) for weight, bias in mlp] for mlp in (level.upward, level.downward)),
                level.weights.tolist(),
                float(level.beta),
                _array(torch.view_as_real(level.phases).flatten(1)),
                *map(_array, level.tables),
            )
            for level in levels
        ]

    def __call__(self, previous: Tensor | None) -> Tensor:
        states = self._encoded.new_empty(self._shape)
        if states.numel():
            before = None if previous is None else _array(previous)
            native.library().glom_step(self._levels, _array(self._encoded), before, states.numpy())
        return states


def _array(tensor: Tensor) -> Any:
    """The bindings read NumPy's arrays many times as fast as tensors."""
    return tensor.contiguous().numpy(force=True)
