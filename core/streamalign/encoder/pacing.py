"""Points between blocks at which a thread can give way to more urgent work."""

from collections.abc import Callable
from contextvars import ContextVar

from torch import Tensor

give_way: ContextVar[Callable[[], None] | None] = ContextVar("give_way", default=None)


def pace(hidden: Tensor) -> Tensor:
    """Call this thread's `give_way` now, and again when the backward pass reaches `hidden`."""
    pause = give_way.get()
    if pause is not None:
        pause()
        if hidden.requires_grad:
            hidden.register_hook(lambda _: pause())
    return hidden
