"""The lateral attention of Hinton 2021, arXiv:2102.12627."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def neighbourhood_attention(states: Tensor, beta: Tensor, offsets: Sequence[tuple[int, int]], mask: Tensor) -> Tensor:
    """States are (batch, height, width, dim). Neighbours are views of one padded copy, and are never gathered."""
    _, height, width, _ = states.shape
    reach = max(max(map(abs, offset)) for offset in offsets)
    states = states.where(mask.unsqueeze(3), 0)
    padded, present = functional.pad(states, (0, 0, *[reach] * 4)), functional.pad(mask, [reach] * 4)
    windows = [
        (slice(None), slice(reach + y, reach + y + height), slice(reach + x, reach + x + width)) for y, x in offsets
    ]
    neighbours = [padded[window] for window in windows]
    seen = torch.stack([present[window] for window in windows]) & mask

    logits = beta * torch.stack([(states * neighbour).sum(3) for neighbour in neighbours])
    weights = logits.masked_fill(~seen, torch.finfo(logits.dtype).min).softmax(0) * seen  # equation 1
    means = torch.zeros_like(states)
    for weight, neighbour in zip(weights.unsqueeze(4), neighbours, strict=True):
        means = means.addcmul(weight, neighbour)
    return means


def attention_by_pairs(states: Tensor, beta: Tensor, are_near: Tensor, mask: Tensor) -> Tensor:
    """The same in a few large ops, for tracing. States are (batch, columns, dim), and `are_near` (columns, columns)."""
    seen = are_near & mask[:, :, None] & mask[:, None]
    logits = beta * (states @ states.mT)
    return (logits.masked_fill(~seen, torch.finfo(logits.dtype).min).softmax(2) * seen) @ states
