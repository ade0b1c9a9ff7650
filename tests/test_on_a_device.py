"""Every method trains and predicts on the pretend device, with no tensor left on the CPU."""

import json
import math
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

import device_jobs
import owseg
from processes import CONTEXT


def own_process():
    with ProcessPoolExecutor(1, CONTEXT, torch.set_num_threads, [1]) as process:
        yield lambda job, *arguments, **options: process.submit(job, *arguments, **options).result()


@pytest.fixture(scope="module")
def on_device():
    yield from own_process()


@pytest.fixture(scope="module")
def on_cuda():
    if not torch.backends.cuda.is_built() or torch.cuda.is_available():
        pytest.skip("needs a CUDA build of torch, and no real GPU")
    yield from own_process()


@pytest.fixture(scope="module")
def trained(on_device, shapes, tiny_method, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return on_device(device_jobs.train, "pretend", shapes, folder, **tiny_method)


@pytest.fixture(scope="module")
def photos(shapes):
    return [shapes.parent / "train" / name for name in ("0.png", "1.png")]


def test_training(trained):
    run, costs = trained
    lines = (run.model.parent / "metrics.jsonl").read_text().splitlines()
    assert [math.isfinite(json.loads(line)["loss"]) for line in lines] == [True, True]
    assert any(line.startswith("owseg.methods") for line in costs.kernels)


def test_prediction_gives_the_masks_of_the_cpu(on_device, trained, photos):
    folder = trained[0].model
    results, costs = on_device(device_jobs.predict, "pretend", folder, photos, "float32")
    assert any(line.startswith("owseg.methods") for line in costs.kernels)
    model = owseg.load(folder, device="cpu", precision="float32")
    for photo, found in zip(photos, results, strict=True):
        expected = model.predict(photo, proposals=5)
        assert np.allclose(found.scores, expected.scores, atol=1e-4)
        assert expected.masks.iou(found.masks).max(axis=1).min() > 0.98


def test_prediction_under_the_autocast_of_cuda(on_cuda, trained, photos):
    results, costs = on_cuda(device_jobs.predict, "cuda", trained[0].model, photos, "bfloat16")
    assert any(line.startswith("owseg.methods") for line in costs.kernels)
    assert all(len(found) and np.isfinite(found.scores).all() for found in results)


@pytest.mark.parametrize("tiny_method", ["owsegnet"], indirect=True)
def test_float32_on_cuda_is_not_tf32(on_cuda, trained, photos):
    seen = on_cuda(device_jobs.convolution_precisions, trained[0].model, photos[0], "float32")
    assert seen == ["tf32", "ieee", "tf32"]


@pytest.mark.parametrize("tiny_method", ["owsegnet"], indirect=True)
def test_a_planted_mix_is_found(on_device, trained, tiny_method, shapes, photos, tmp_path):
    planted = device_jobs.with_a_planted_mix
    with pytest.raises(RuntimeError, match="both on the CPU and on the device"):
        on_device(planted, device_jobs.predict, "pretend", trained[0].model, photos, "float32")
    with pytest.raises(RuntimeError, match="both on the CPU and on the device"):
        on_device(planted, device_jobs.train, "pretend", shapes, tmp_path, **tiny_method)


@pytest.mark.parametrize(
    "statement",
    [
        "x + host",
        "torch.cat([x, host])",
        "host[x.long()]",
        "x[x > -1] = host",
        "x.numpy()",
        "x.double()",
        "host.to(x.device, non_blocking=True)",
        "torch.rand(1, device=x.device, generator=torch.Generator())",
    ],
)
def test_the_device_refuses_what_a_gpu_does(on_device, statement):
    with pytest.raises((RuntimeError, TypeError), match=r"CPU|\.cpu|float64"):
        on_device(device_jobs.costs_of, "pretend", statement)


@pytest.mark.parametrize(
    ("statement", "kernels", "waits"),
    [
        ("host + 1", 0, 0),
        ("x.view(2, 2).T[0]", 0, 0),
        ("x * 2 + host.sum()", 2, 0),
        ("x.sum().item()", 1, 1),
        ("x.tolist()", 0, 1),
        ("x.new_tensor([1, 2])", 0, 1),
        ("x[x > 1]", 2, 1),
        ("x[host.long()]", 1, 1),
        ("x.nonzero()", 1, 1),
    ],
)
def test_the_device_counts_kernels_and_waits(on_device, statement, kernels, waits):
    assert on_device(device_jobs.costs_of, "pretend", statement) == (kernels, waits)
