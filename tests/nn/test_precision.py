"""Choosing a device, on machines that mocks stand in for."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from owseg import UsageError
from owseg.nn import devices
from owseg.nn.devices import pick_device, pick_training_device
from owseg.nn.precision import reduced_precision, without_tf32

NO_KERNELS = RuntimeError("CUDA error: no kernel image is available for execution\nCompile with X.")


@pytest.fixture
def machine(monkeypatch):
    def build(gpus=0, mps=False, fault=None, local_rank=None):
        def ones(size, device):
            return Mock(device=torch.device(device), item=Mock(side_effect=fault))

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.mps, "is_available", lambda: mps)
        if local_rank is not None:
            monkeypatch.setenv("WORLD_SIZE", "4")
            monkeypatch.setenv("LOCAL_RANK", str(local_rank))

    return build


@pytest.mark.parametrize(
    ("hardware", "name", "expected"),
    [
        ({}, None, "cpu"),
        ({"mps": True}, "auto", "cpu"),
        ({"mps": True}, "mps", "mps"),
        ({"gpus": 2}, None, "cuda"),
        ({"gpus": 2}, "cpu", "cpu"),
        ({"gpus": 4, "local_rank": 3}, None, "cuda:3"),
        ({"gpus": 4, "local_rank": 3}, "cuda:0", "cuda:0"),
        ({"gpus": 1, "local_rank": 3}, "cuda", "cuda:0"),
        ({"mps": True, "local_rank": 1}, None, "cpu"),
    ],
)
def test_the_device_that_is_picked(machine, hardware, name, expected):
    machine(**hardware)
    assert pick_device(name) == torch.device(expected)


def test_a_gpu_that_torch_has_no_kernels_for_gives_way_to_the_cpu(machine, caplog):
    machine(gpus=1, fault=NO_KERNELS)
    assert pick_device(None) == torch.device("cpu")
    assert "no kernel image is available for execution). The CPU is used" in caplog.text


@pytest.mark.parametrize(("name", "local_rank"), [("cuda", None), (None, 0)])
def test_such_a_gpu_is_refused_when_named_or_under_a_launcher(machine, name, local_rank):
    machine(gpus=1, fault=NO_KERNELS, local_rank=local_rank)
    with pytest.raises(UsageError, match=r'no kernel image.*\nPass `device="cpu"`'):
        pick_device(name)


def test_a_device_that_torch_does_not_know_is_refused():
    with pytest.raises(UsageError, match="'gpu' is not available"):
        pick_device("gpu")


def test_processes_train_on_a_gpu_each(machine, monkeypatch):
    machine(gpus=1, local_rank=1)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="b"))
    monkeypatch.setattr(devices, "gathered", lambda own: ["a", own, "c", "d"])
    device = pick_training_device(None)
    torch.cuda.set_device.assert_called_once_with(device)
    monkeypatch.setattr(devices, "gathered", lambda own: [own] * 4)
    with pytest.raises(UsageError, match="4 processes would train on 1 GPU"):
        pick_training_device("cuda:0")


def test_apples_gpu_trains_alone_but_not_under_a_launcher(machine):
    machine(mps=True)
    assert pick_training_device("mps").type == "mps"
    machine(mps=True, local_rank=0)
    with pytest.raises(UsageError, match="Apple's GPU"):
        pick_training_device("mps")


def test_tf32_stays_off_until_the_last_of_two_threads_leaves():
    convolutions = torch.backends.cudnn.conv
    before, first, second = convolutions.fp32_precision, without_tf32(), without_tf32()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert convolutions.fp32_precision == "ieee" != before
    second.__exit__(None, None, None)
    assert convolutions.fp32_precision == before
    assert torch.backends.cudnn.allow_tf32


def test_bfloat16_on_cuda_keeps_clear_of_cudnns_attention(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    with reduced_precision(torch.device("cuda"), bfloat16=True):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
