"""Repeatable random numbers."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds the CPU's generator, and that of a CUDA `device`. The caller gets their own streams back afterwards."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def derived(*numbers: int) -> int:
    """A seed of its own for each step or epoch, so that a resumed run needs no generator's state."""
    return int(np.random.SeedSequence([*numbers, len(numbers)]).generate_state(1, np.uint64)[0])
