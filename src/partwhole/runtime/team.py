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
class Team:
    rank: int = 0
    size: int = 1
    group: Any = None  # over gloo, so that agreeing on a number never waits for a GPU

    @classmethod
    def join(cls) -> "Team":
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
    def is_writer(self) -> bool:
        return self.rank == 0

    def device(self, name: str) -> torch.device:
        """Each process takes the accelerator of its place on its machine."""
        device = choose_device(name)
        if self.size == 1 or device.type == "cpu":
            return device
        if ":" in name:
            raise InputError(f"All {self.size} processes would share {name}; leave the device out, and each takes one.")
        # Judged by the machine's processes and not by this one's rank, or the first would wait for those that refused.
        place = int(os.environ.get("LOCAL_RANK", self.rank))
        needed, found = int(os.environ.get("LOCAL_WORLD_SIZE", place + 1)), len(available_devices()) - 1
        if device.type == "mps":
            raise InputError("Several processes cannot train together on mps; start one process, or use the cpu.")
        if needed > found:
            raise InputError(
                f"{needed} processes need a {device.type} device each, and this machine has {found}; start fewer "
                "processes, or use the cpu."
            )
        device = choose_device(f"{device.type}:{place}")
        torch.accelerator.set_device_index(device)
        return device

    def share(self, indices: Tensor) -> Tensor:
        """This process's part. Nothing is padded, so it may be empty."""
        return indices.tensor_split(self.size)[self.rank]

    def gathered(self, value: T) -> list[T]:
        """Every process's value, in the order of their shares."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.group)
        return values

    def highest(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX, self.group)
        return tensor.tolist()

    def by_writer(self, work: Callable[[], T]) -> T:
        """What `work` gives or refuses in the one process that touches the run folder."""
        if self.size == 1:
            return work()
        try:
            outcome: list[Any] = [work() if self.is_writer else None]
        except InputError as error:
            outcome = [error]
        distributed.broadcast_object_list(outcome, 0, self.group)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return outcome[0]

    def align_statistics(self, model: nn.Module) -> None:
        """Each process's batch statistics follow its own share. The writer's are the ones that are stored."""
        if self.size > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)
