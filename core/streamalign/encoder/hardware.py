"""Which device and number type to compute with."""

import contextlib
import ctypes
import logging
import math
import os
import platform
import re
from pathlib import Path

import torch

from streamalign.errors import ConfigError

logger = logging.getLogger(__name__)

_CUDA_TARGET = re.compile(r"(?P<form>sm|compute)_(?P<number>\d+)(?P<suffix>[af]?)")
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is the first GPU that this PyTorch can run on, or else the CPU."""
    if name == "auto":
        return _first_usable_device()
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise ConfigError(f"unknown device {name!r}; use auto, cpu, cuda or cuda:N")
    if kind == "cuda":
        if int(index or 0) >= torch.cuda.device_count():
            raise ConfigError(f"device {name!r} is not available: PyTorch sees {torch.cuda.device_count()} GPUs")
        if reason := _why_unusable(int(index or 0)):
            raise ConfigError(f"device {name!r} cannot be used: {reason}")
    return torch.device(name)


def _first_usable_device() -> torch.device:
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        if not (reason := _why_unusable(index)):
            return torch.device(f"cuda:{index}" if index else "cuda")
        logger.warning("Passing over cuda:%d: %s", index, reason)
    return torch.device("cpu")


def _why_unusable(index: int) -> str | None:
    """PyTorch counts a GPU that it has no kernels for, or whose driver is too old, and fails only when it is used."""
    try:
        capability = torch.cuda.get_device_capability(index)
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    built = [found for target in torch.cuda.get_arch_list() if (found := _CUDA_TARGET.fullmatch(target))]
    if not built or any(_runs_on(target, capability) for target in built):  # ROCm names its targets in another way
        return None
    return (
        f"the {torch.cuda.get_device_name(index)} has compute capability {capability[0]}.{capability[1]}, and PyTorch "
        f"{torch.__version__} has kernels only for {', '.join(target[0] for target in built)}; "
        "install a build for this GPU from https://pytorch.org/get-started/locally/"
    )


def _runs_on(target: re.Match[str], capability: tuple[int, int]) -> bool:
    """Machine code runs on later GPUs of its own generation, PTX on all later ones, and `a` code on that GPU alone."""
    oldest = divmod(int(target["number"]), 10)
    if target["suffix"] == "a":
        return capability == oldest
    if _stands_apart(capability) or _stands_apart(oldest):
        return capability == oldest
    is_portable = target["form"] == "compute" and not target["suffix"]
    return capability >= oldest and (is_portable or capability[0] == oldest[0])


def _stands_apart(capability: tuple[int, int]) -> bool:
    """By PyTorch's rule a Jetson shares no code with other GPUs, except Xavier and Orin from CUDA 13.2 on."""
    cuda = tuple(map(int, (torch.version.cuda or "0").split(".")))
    return capability in ((5, 3), (6, 2), (10, 1)) or (capability in ((7, 2), (8, 7)) and cuda < (13, 2))


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The host goes on at once, which it may not do while a GPU reads memory that is not pinned."""
    return (tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor).to(device, non_blocking=True)


def leave_capture(pool: tuple[int, int]) -> None:
    """Before pytorch/pytorch#180395, a failed capture left the allocator in it, never to free memory again."""
    with contextlib.suppress(RuntimeError):  # a later PyTorch has left it already
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)


def has_native_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so only the instructions count."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool(torch.cpu._is_avx512_bf16_supported())


def autocast(device: torch.device, bf16: bool) -> contextlib.AbstractContextManager[object]:
    """Without bf16 it is true fp32. TF32's switch is the whole process's, so no thread could safely turn it back on."""
    if not bf16:
        if device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        return contextlib.nullcontext()
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may run on, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups 2, and 1
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def tune_process() -> None:
    """Use no more threads than the quota has cores, and stop glibc from returning each activation to the kernel.

    This changes the whole process, so programs call it and libraries do not.
    """
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_TOP_PAD, 64 << 20)
