"""How a thread runs the encoder: giving way between blocks to more urgent work, and in little memory if need be."""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextvars import ContextVar
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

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


def paced() -> contextlib.AbstractContextManager[object]:
    """Inside, this thread gives way before each operator. It is for work that has no blocks, such as a solve."""
    pause = give_way.get()
    return _Pausing(pause) if pause else contextlib.nullcontext()


class _Pausing(TorchFunctionMode):
    def __init__(self, pause: Callable[[], None]) -> None:
        self._pause = pause

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._pause()
        return func(*args, **kwargs or {})


def pace(hidden: Tensor) -> Tensor:
    """Call this thread's `give_way` now, and again when the backward pass reaches `hidden`."""
    pause = give_way.get()
    if pause is not None:
        pause()
        if hidden.requires_grad:
            hidden.register_hook(lambda _: pause())
    return hidden
