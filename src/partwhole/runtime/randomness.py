"""Repeatable random numbers."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seeds the CPU's generator, and that of `device`. The caller gets their own streams back afterwards."""
    generators = [torch.default_generator]
    with contextlib.ExitStack() as restore:
        if device is not None and device.type == "mps":  # it has one generator, and gives no access to it
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        elif device is not None and device.type in ("cuda", "xpu"):
            module = torch.get_device_module(device)
            module.init()  # creates the default generators
            generators.append(
                module.default_generators[module.current_device() if device.index is None else device.index]
            )
        for generator in generators:
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        yield


def derive_seed(*numbers: int) -> int:
    """A seed of its own for each step or epoch, so that a resumed run needs no generator's state."""
    return int(np.random.SeedSequence([*numbers, len(numbers)]).generate_state(1, np.uint64)[0])
