"""The processes of one prep: a single one, or those that `torchrun` started."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, distributed

from streamalign.encoder.hardware import pick_device
from streamalign.errors import StreamAlignError

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    def share(self, batch: Tensor) -> Tensor:
        return batch[self.rank :: self.size]

    def total(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def collect(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def decide(self, compute: Callable[[], T]) -> T:
        """The first process computes, and all get its result or its error."""
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome[0] = compute()
            except StreamAlignError as error:
                outcome[0] = error
        if self.size > 1:
            distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], StreamAlignError):
            raise outcome[0]
        return cast(T, outcome[0])


@contextlib.contextmanager
def join(device_name: str) -> Iterator[ProcessGroup]:
    device = pick_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = pick_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
