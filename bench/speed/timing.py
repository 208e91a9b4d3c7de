"""Taking turns, and what to say about the machine."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def medians(contestants: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """In turns, so that a slow spell of the machine falls on all of them."""
    turns = [{name: measure() for name, measure in contestants.items()} for _ in range(rounds)]
    return {name: statistics.median(turn[name] for turn in turns) for name in contestants}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def rate(work: Callable[[], object], images: int, duration: float) -> float:
    """Images a second over at least `duration`."""
    times = [seconds(work)]
    while sum(times) < duration:
        times.append(seconds(work))
    return images * len(times) / sum(times)


def machine() -> dict[str, object]:
    return {
        "threads": torch.get_num_threads(),
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "cpu_bf16": torch.cpu._is_avx512_bf16_supported(),
        "cpu_vnni": torch.cpu._is_vnni_supported(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "torch": torch.__version__,
    }
