"""A thread for each core. Cores that each take a whole chunk of images never wait for each other inside a layer."""

import contextvars
import threading
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

import torch

T = TypeVar("T")
MOST_WORKERS = 8  # more would queue for the interpreter, so on larger machines each takes several cores

_own = threading.local()


def workers() -> int:
    """A worker does all of its job itself."""
    return 1 if hasattr(_own, "is_worker") else min(torch.get_num_threads(), MOST_WORKERS)


def spread(jobs: Sequence[Callable[[], T]]) -> list[T]:
    return results(begun(jobs)) if suffice(jobs) else [job() for job in jobs]


def suffice(jobs: Sized) -> bool:
    """Fewer jobs than workers are quicker in turn, each on all cores."""
    return len(jobs) >= workers() > 1


def begun(jobs: Sequence[Callable[[], T]]) -> list[Future[T]]:
    """Each calling thread has its own workers, so that predictions never queue behind a paused learner."""
    if not hasattr(_own, "pool"):
        _own.pool = _start(workers(), torch.get_num_threads())
    return [_own.pool.submit(contextvars.copy_context().run, job) for job in jobs]


def results(futures: Sequence[Future[T]]) -> list[T]:
    """No job is left running when one has failed."""
    wait(futures)
    return [future.result() for future in futures]


def _start(count: int, cores: int) -> ThreadPoolExecutor:
    pool, all_started = ThreadPoolExecutor(count, "core"), threading.Barrier(count)

    def confine() -> None:
        torch.get_num_threads()  # a thread's first call takes the process's setting, and would undo the next line
        torch.set_num_threads(cores // count)
        _own.is_worker = True
        all_started.wait()

    wait([pool.submit(confine) for _ in range(count)])
    torch.set_num_threads(cores)  # PyTorch gives the latest setting to every thread that starts later
    return pool
