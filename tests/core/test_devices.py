"""The choice of a device, over stand-ins for GPUs."""

import pytest
import torch

from streamalign.encoder.hardware import autocast, pick_device
from streamalign.errors import ConfigError
from streamalign_prep import process_group

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
PASCAL, ADA = (6, 1), (8, 9)


@pytest.fixture
def install(monkeypatch):
    def install(*gpus, targets=CUDA_13):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: gpus[index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: targets)

    return install


@pytest.mark.parametrize(
    ("gpu", "targets", "expected"),
    [
        (PASCAL, CUDA_13, "cpu"),
        ((7, 0), CUDA_13, "cpu"),
        ((7, 5), CUDA_13, "cuda"),
        (ADA, CUDA_13, "cuda"),
        ((12, 1), CUDA_13, "cuda"),
        ((13, 0), CUDA_13, "cpu"),
        ((13, 0), [*CUDA_13, "compute_120"], "cuda"),
        (PASCAL, [*CUDA_13, "compute_120"], "cpu"),
        (PASCAL, ["sm_50", "sm_60", "sm_70"], "cuda"),
        ((10, 0), ["sm_100a"], "cuda"),
        ((10, 3), ["sm_100a"], "cpu"),
        ((10, 3), ["sm_100f"], "cuda"),
        ((12, 0), ["compute_100f"], "cpu"),
        ((9, 4), ["gfx90a", "gfx942"], "cuda"),
    ],
)
def test_auto_takes_a_gpu_only_if_there_are_kernels_for_it(install, caplog, gpu, targets, expected):
    install(gpu, targets=targets)
    assert pick_device() == torch.device(expected)
    assert ("Passing over cuda:0" in caplog.text) == (expected == "cpu")


@pytest.mark.parametrize(
    ("gpu", "targets", "cuda", "expected"),
    [
        ((8, 7), CUDA_13, "13.0", "cpu"),
        ((8, 7), [*CUDA_13, "compute_80"], "12.8", "cpu"),
        ((8, 7), CUDA_13, "13.2", "cuda"),
        ((8, 7), ["sm_87"], "12.6", "cuda"),
        (ADA, ["sm_87"], "12.6", "cpu"),
    ],
)
def test_auto_follows_pytorch_on_a_jetson(install, monkeypatch, gpu, targets, cuda, expected):
    install(gpu, targets=targets)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert pick_device() == torch.device(expected)


def test_fp32_on_a_gpu_turns_tf32_off(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    with autocast(torch.device("cpu"), bf16=False):
        assert torch.backends.cudnn.allow_tf32
    with autocast(torch.device("cuda"), bf16=False):
        assert not torch.backends.cudnn.allow_tf32


def test_auto_goes_on_to_the_next_gpu(install, caplog):
    install(PASCAL, ADA)
    assert pick_device() == pick_device("cuda:1") == torch.device("cuda:1")
    assert "Card 0 has compute capability 6.1" in caplog.text


def test_without_a_gpu_nothing_is_said(install, caplog):
    install()
    assert (pick_device(), caplog.text) == (torch.device("cpu"), "")
    with pytest.raises(ConfigError, match="sees 0 GPUs"):
        pick_device("cuda")


@pytest.mark.parametrize("name", ["cuda", "cuda:0"])
def test_naming_such_a_gpu_is_an_error(install, name):
    install(PASCAL, ADA)
    with pytest.raises(ConfigError, match=r"capability 6\.1, .* only for sm_75, .*; install a build"):
        pick_device(name)


def test_a_driver_that_is_too_old_is_named(install, monkeypatch):
    def start_cuda(_):
        raise RuntimeError("The NVIDIA driver on your system is too old")

    install(ADA)
    monkeypatch.setattr(torch.cuda, "get_device_capability", start_cuda)
    with pytest.raises(ConfigError, match="driver on your system is too old"):
        pick_device("cuda")


def test_a_process_of_torchrun_refuses_its_own_old_gpu(install, monkeypatch):
    """The others are on their GPUs, so it cannot join them from the CPU."""
    install(ADA, PASCAL)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(ConfigError, match="'cuda:1' cannot be used"), process_group.join("auto"):
        pass
