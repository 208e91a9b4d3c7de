"""How a thread runs the encoder: giving way between blocks to more urgent work, and in little memory if need be."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextvars import ContextVar

from torch import Tensor

give_way: ContextVar[Callable[[], None] | None] = ContextVar("give_way", default=None)
frugal = ContextVar("frugal", default=False)  # hold the activations of one image at a time
auditor: ContextVar[Executor | None] = ContextVar("auditor", default=None)  # runs audits beside the next updates


@contextlib.contextmanager
def frugally(on: bool = True) -> Iterator[None]:
    token = frugal.set(on)
    try:
        yield
    finally:
        frugal.reset(token)


def pace(hidden: Tensor) -> Tensor:
    """Call this thread's `give_way` now, and again when the backward pass reaches `hidden`."""
    pause = give_way.get()
    if pause is not None:
        pause()
        if hidden.requires_grad:
            hidden.register_hook(lambda _: pause())
    return hidden
