"""The processes that train one model: those that `torchrun` started, or just this one."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from partwhole.errors import InputError
from partwhole.runtime.devices import available_devices, choose_device

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    world_size: int = 1
    group: Any = None  # over gloo, so that agreeing on a number never waits for a GPU

    @classmethod
    def from_environment(cls) -> "DistributedContext":
        if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
            return cls()
        if not distributed.is_initialized():
            store, rank, size = next(distributed.rendezvous("env://"))
            # The launcher's store outlives a restart, and still holds the dead workers' addresses.
            store = distributed.PrefixStore(f"partwhole-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
            # By default a CUDA build takes NCCL alone, even to train on CPUs.
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() and distributed.is_nccl_available() else "gloo"
            distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
            atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
        return cls(distributed.get_rank(), distributed.get_world_size(), distributed.new_group(backend="gloo"))

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def device(self, name: str) -> torch.device:
        """Each process takes the accelerator with the index of its local rank."""
        device = choose_device(name)
        if self.world_size == 1 or device.type == "cpu":
            return device
        if ":" in name:
            raise InputError(
                f"All {self.world_size} processes would share {name}; leave the device out, and each takes one."
            )
        # Compare the local world size, not this rank, so that all processes fail and none is left waiting.
        local_rank = int(os.environ.get("LOCAL_RANK", self.rank))
        needed, found = int(os.environ.get("LOCAL_WORLD_SIZE", local_rank + 1)), len(available_devices()) - 1
        if device.type == "mps":
            raise InputError("Several processes cannot train together on mps; start one process, or use the cpu.")
        if needed > found:
            raise InputError(
                f"{needed} processes need a {device.type} device each, and this machine has {found}; start fewer "
                "processes, or use the cpu."
            )
        device = choose_device(f"{device.type}:{local_rank}")
        torch.accelerator.set_device_index(device)
        return device

    def shard(self, indices: Tensor) -> Tensor:
        """This process's shard. Nothing is padded, so it may be empty."""
        return indices.tensor_split(self.world_size)[self.rank]

    def all_gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def all_max(self, *values: float) -> list[float]:
        if self.world_size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, self.group)
        return tensor.tolist()

    def run_on_main(self, work: Callable[[], T]) -> T:
        """Call `work` in the main process only, and broadcast its result or its `InputError`."""
        if self.world_size == 1:
            return work()
        try:
            outcome: list[Any] = [work() if self.is_main else None]
        except InputError as error:
            outcome = [error]
        distributed.broadcast_object_list(outcome, 0, self.group)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return outcome[0]

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Batch normalisation's statistics differ between shards. All processes take the main one's."""
        if self.world_size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)
