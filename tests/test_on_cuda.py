"""Training and prediction on a real NVIDIA GPU, against the CPU. Without one, they are skipped."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

import owseg
from owseg import UsageError
from owseg.training.run_folder import RunFolder
from processes import launch, lines_in

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def losses(folder):
    return list(RunFolder(folder).losses().values())


@pytest.fixture(scope="module")
def runs(shapes, tiny_method, tmp_path_factory):
    def train(device, precision):
        options = tiny_method | {"settings": tiny_method["settings"] | {"precision": precision}}
        return owseg.train(shapes, tmp_path_factory.mktemp("run"), device=device, **options)

    kinds = ("cpu", "float32"), ("cuda", "float32"), ("cuda", "bfloat16")
    return {kind: train(*kind) for kind in kinds}


@pytest.fixture(scope="module")
def photos(shapes):
    return sorted((shapes.parent / "train").iterdir())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_first_loss_is_the_cpus(runs, precision):
    """The devices draw different random numbers, and so sample other boxes and points."""
    first, second = losses(runs["cuda", precision].model.parent)
    assert first == pytest.approx(losses(runs["cpu", "float32"].model.parent)[0], rel=0.1)
    assert np.isfinite(second)


def test_float32_gives_the_masks_of_the_cpu(runs, photos):
    folder = runs["cuda", "bfloat16"].model
    cpu, gpu = (owseg.load(folder, device=each, precision="float32") for each in ("cpu", "cuda"))
    for photo, found in zip(photos, gpu.predict_batch(photos, proposals=5), strict=True):
        expected = cpu.predict(photo, proposals=5)
        assert np.allclose(found.scores, expected.scores, atol=1e-3)
        assert expected.masks.iou(found.masks).max(axis=1).min() > 0.98


def test_every_method_predicts_in_bfloat16(runs, photos):
    model = owseg.load(runs["cuda", "bfloat16"].model, device="cuda", precision="bfloat16")
    results = model.predict_batch(photos, proposals=5)
    assert all(len(found) and np.isfinite(found.scores).all() for found in results)


def test_a_model_learns_in_mixed_precision_with_workers(shapes, tiny_settings, tmp_path):
    settings = tiny_settings | {"precision": "bfloat16"}
    run = owseg.train(shapes, tmp_path, val=shapes, steps=200, settings=settings, device="cuda")
    assert run.scores.mask["AP"] > 70


def test_bfloat16_keeps_objects_prompts_and_descriptors(tiny_run, tiny_model, photos):
    def on_gpu(precision):
        return owseg.load(tiny_run.model, device="cuda", precision=precision).encode(photos[0])

    cpu, gpu, exact = tiny_model.encode(photos[0]), on_gpu("bfloat16"), on_gpu("float32")
    objects = cpu.objects()
    assert objects.masks.iou(gpu.objects().masks).max(axis=1).min() > 0.9
    assert (cpu.describe(objects) * gpu.describe(objects)).sum(axis=1).min() > 0.99
    expected, found = (each.prompt_boxes(objects.boxes).masks for each in (cpu, exact))
    assert (expected.dense() != found.dense()).mean() < 0.001


def test_a_checkpoint_of_the_gpu_goes_on_on_a_cpu(shapes, tiny_settings, tmp_path):
    def stop_at_three(run, step, metrics, add=RunFolder.add_metrics):
        add(run, step, metrics)
        if step == 3:
            raise KeyboardInterrupt

    settings = tiny_settings | {"checkpoint_every": 2, "workers": 0}
    with patch.object(RunFolder, "add_metrics", stop_at_three), pytest.raises(KeyboardInterrupt):
        owseg.train(shapes, tmp_path, steps=5, settings=settings, device="cuda")
    before = losses(tmp_path)
    owseg.train(shapes, tmp_path, resume=True, device="cpu")
    assert losses(tmp_path)[:2] == before[:2]
    assert np.isfinite(losses(tmp_path)).tolist() == [True] * 5
    assert lines_in(tmp_path / "metrics.jsonl") == 5


def test_two_processes_on_one_gpu_are_refused(shapes, tiny_settings, tmp_path):
    for call in launch("train", shapes, tmp_path, settings=tiny_settings, device="cuda:0"):
        error = call.result()
        assert isinstance(error, UsageError)
        assert "2 processes would train on 1 GPU" in str(error)
