"""What one step costs at each level, and with ten times the columns."""

import time
from collections.abc import Callable

import torch
from torch import Tensor

from partwhole.models.glom.columns import Columns, normalize
from partwhole.models.glom.network import Network
from partwhole.studies.glom import fixtures
from partwhole.studies.runner import Lab
from partwhole.studies.tables import Table

_BATCH = 16


def accounting(lab: Lab) -> dict[str, Table]:
    model = fixtures.glyph_model(lab)[0].cpu()
    foreground = fixtures.glyphs(lab).images[:, 0] > 0
    foreground = foreground[torch.arange(_BATCH) % len(foreground)]
    table = {}
    for name, mask in (("Glyphs", foreground), ("No ground", torch.ones_like(foreground[:2]))):
        for title, tiled in ((name, mask), (f"{name} × 10", mask.repeat(1, 2, 5))):
            with torch.no_grad():
                columns = model.network.columns(tiled)
            for level, level_name in enumerate(model.config.level_names):
                table[f"{title}: {level_name}"] = _costs(lab, model.network, columns, level)
    return {"One step of one level on the CPU, for each image": table}


def _costs(lab: Lab, network: Network, columns: Columns, level: int) -> dict[str, float]:
    """Memory and time of one level's update, on random states. The lowest level's includes the pixel encoder."""
    images, count, config = len(columns.mask), int(columns.counts.sum()), network.config
    window = torch.randn(count, (config.image_shape[0] + 1) * (2 * config.receptive_radius + 1) ** 2)
    states = [normalize(torch.randn(count, config.dim)).requires_grad_() for _ in range(config.levels)]

    def step() -> object:
        from_below = network.predict(network.upward[level - 1], states[level - 1]) if level else network.read(window)
        return network.update(columns, level, from_below, states)

    with torch.no_grad():
        latency, cpu_time = _milliseconds(step, lab.scaled(30, 2))
    return {
        "columns": count / images,
        "state, kB": states[level].nbytes / images / 1000,
        "attention edges": _edges(columns, level) / images,
        "kept for gradients, kB": _saved_bytes(step, network) / images / 1000,
        "latency, ms": latency / images,
        "processor, ms": cpu_time / images,
    }


def _edges(columns: Columns, level: int) -> int:
    offsets, (_, height, width) = columns.neighbourhoods[level].offsets, columns.mask.shape
    radius = max(max(map(abs, offset)) for offset in offsets)
    padded = torch.nn.functional.pad(columns.mask, [radius] * 4)
    shifted = (padded[:, radius + y : radius + y + height, radius + x : radius + x + width] for y, x in offsets)
    return sum(int((columns.mask & neighbours).sum()) for neighbours in shifted)


def _saved_bytes(step: Callable[[], object], network: Network) -> int:
    """The size of the activations that autograd saves for the backward pass."""
    saved: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> Tensor:
        return saved.setdefault(tensor.untyped_storage().data_ptr(), tensor)

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        step()
    weights = {weight.untyped_storage().data_ptr() for weight in network.parameters()}
    return sum(tensor.untyped_storage().nbytes() for address, tensor in saved.items() if address not in weights)


def _milliseconds(step: Callable[[], object], rounds: int) -> tuple[float, float]:
    """The mean wall-clock time, and the mean CPU time over all threads."""
    step()
    clock, cpu_time = time.perf_counter(), time.process_time()
    for _ in range(rounds):
        step()
    return 1000 * (time.perf_counter() - clock) / rounds, 1000 * (time.process_time() - cpu_time) / rounds
