"""How a thread runs the encoder: giving way between blocks to more urgent work, and in little memory if need be."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextvars import ContextVar

from torch import Tensor

give_way: ContextVar[Callable[[], None] | None] = ContextVar("give_way", default=None)
low_memory = ContextVar("low_memory", default=False)  # hold the activations of one image at a time
auditor: ContextVar[Executor | None] = ContextVar("auditor", default=None)  # runs audits beside the next updates


@contextlib.contextmanager
def saving_memory(on: bool = True) -> Iterator[None]:
    token = low_memory.set(on)
    try:
        yield
    finally:
        low_memory.reset(token)


def pace(hidden: Tensor) -> Tensor:
    """Call this thread's `give_way` now, and again when the backward pass reaches `hidden`."""
    pause = give_way.get()
    if pause is not None:
        pause()
        if hidden.requires_grad:
            hidden.register_hook(lambda _: pause())
    return hidden
