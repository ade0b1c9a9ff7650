"""The shipped graphs against the torch code that they were made from.

If a comparison fails after a change to a network, run `make graphs`.
"""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from skimage import data

import owseg
from owseg import InputError, UsageError
from owseg.exporting.shipping import INERT, INPUTS
from owseg.inference.graphs import shipped
from owseg.inference.graphs.runner import OnnxRunner
from owseg.inference.graphs.shipped import shipped_kinds
from owseg.inference.model_folder import RECORD, SHIPPED, SHIPPED_GRAPHS, WEIGHTS, read_record
from owseg.inference.torch_runner import TorchRunner
from owseg.inference.weights import read_tensors, write_tensors

PHOTO = data.coffee()
SMALL = {"image_size": 192}
CHANGED = {
    "image_size": 160,
    "predict_zoom": 1.4,
    "grouping_growth": 1.5,
    "grouping_distance": 0.25,
    "part_nms": 0.4,
    "box_nms": 0.35,
    "objectness_power": 1.5,
    "similarity_boost": 0.4,
    "window_margin": 3,
    "channel_dropout": 0.5,
    "foreground_weight": 7,
}


def kinds_of_shipped_models():
    for path in sorted(SHIPPED.glob(f"*/{RECORD}")):
        can_group = "grouping" in read_record(path.parent).settings
        for change in [{"grouping": True}, {"grouping": False}] if can_group else [{}]:
            yield pytest.param(
                path.parent.name, change, id=f"{path.parent.name}{[*change.values()]}"
            )


def fine_tuned(name, folder):
    """Copy a shipped model, and move every one of its weights."""
    shutil.copytree(SHIPPED / name, folder)
    random = torch.Generator().manual_seed(0)
    weights = {
        key: values + 0.1 * values.abs().mean() * torch.randn(values.shape, generator=random)
        for key, values in read_tensors(folder / WEIGHTS).items()
    }
    write_tensors(folder / WEIGHTS, weights)
    return folder


@pytest.fixture(scope="module")
def model():
    return owseg.load(device="cpu", settings=SMALL)


@pytest.mark.parametrize(("name", "change"), list(kinds_of_shipped_models()))
def test_they_compute_what_torch_does_with_other_weights_and_settings(name, change, tmp_path):
    folder = fine_tuned(name, tmp_path / name)
    stored = read_record(folder).settings
    settings = {key: value for key, value in CHANGED.items() if key in stored} | change
    ours, theirs = (
        owseg.load(folder, device="cpu", precision="float32", settings=settings, runtime=runtime)
        for runtime in ("onnx", "torch")
    )
    assert (ours.digest, ours.settings) == (theirs.digest, theirs.settings)
    one, other = ours.encode(PHOTO), theirs.encode(PHOTO)
    found, expected = one.proposals(100)[:25], other.proposals(100)[:25]
    assert len(expected) == 25
    assert found.scores == pytest.approx(expected.scores, abs=2e-3)
    assert expected.masks.iou(found.masks).max(axis=1).min() > 0.99
    assert np.allclose(one.describe(expected), other.describe(expected), atol=1e-4)
    for prompt in ({"points": [(300, 150)]}, {"box": (80, 20, 480, 390), "points": [(300, 150)]}):
        found, expected = one.prompt(**prompt), other.prompt(**prompt)
        assert found.scores == pytest.approx(expected.scores, abs=2e-3)
        assert found.masks.iou(expected.masks).diagonal().min() > 0.99


def test_that_comparison_changes_each_setting_that_the_graphs_claim_to_follow():
    unchanged = {*INPUTS, *INERT} - CHANGED.keys()
    # The encoders are known by their hashes, and no graph has the foreground branch.
    assert unchanged == {"encoders", "foreground_width", "foreground_stride"}


def test_they_are_small_and_name_no_file():
    assert len(list(shipped_kinds())) >= 3
    for path in SHIPPED_GRAPHS.rglob("*.onnx"):
        assert path.stat().st_size < 400_000
        assert b".py" not in path.read_bytes()


def test_int8_finds_the_objects_that_float32_does():
    # The masks must be confident ones: any rounding can tip a doubtful mask into another shape.
    photo, options = data.astronaut(), {"device": "cpu", "settings": {"image_size": 320}}
    exact = owseg.load(precision="float32", **options).predict(photo, 3, min_score=0.5)
    rough = owseg.load(**options).predict(photo, 100)
    assert len(exact) == 3
    assert not np.isin(exact.scores, rough.scores).any()
    assert exact.masks.iou(rough.masks).max(axis=1).min() > 0.9


def test_boxes_that_cannot_reach_the_threshold_are_not_decoded_and_no_mask_is_lost():
    runner = owseg.load(device="cpu", precision="float32").runner
    encoded = runner.encode(np.stack([data.coins()[:160, :192]] * 3, axis=2)[None])
    (every,), (some,) = runner.propose(encoded, 60), runner.propose(encoded, 60, 0.45)
    passed = every.where(every.scores >= 0.45)
    assert 3 <= len(passed.scores) <= len(some.scores) < len(every.scores) / 2
    assert some.scores[some.scores >= 0.45] == pytest.approx(passed.scores, abs=1e-4)


def test_a_cpu_that_would_overflow_gets_coarser_weights_and_like_features(monkeypatch):
    exact = owseg.load(device="cpu", precision="float32", settings=SMALL).encode(PHOTO)
    objects, features = exact.proposals(5), {}
    for levels in (127, 64, 16):
        monkeypatch.setattr(shipped, "weight_levels", lambda levels=levels: levels)
        features[levels] = owseg.load(device="cpu", settings=SMALL).encode(PHOTO).describe(objects)
    assert (features[64] * features[127]).sum(axis=1).min() < 0.99999
    # On such a CPU 127 levels give wrong sums, so likeness is measured against float32.
    reference = exact.describe(objects)
    coarser, coarse = ((features[levels] * reference).sum(axis=1).min() for levels in (16, 64))
    assert coarser < 0.99 < coarse


def test_coarser_weights_give_like_features_to_the_finest(model, monkeypatch):
    if shipped.weight_levels() < 127:
        pytest.skip("needs a CPU whose sums do not overflow with 127 levels")
    objects, features = model.predict(PHOTO, 5), []
    for levels in (127, 64):
        monkeypatch.setattr(shipped, "weight_levels", lambda levels=levels: levels)
        features.append(owseg.load(device="cpu", settings=SMALL).encode(PHOTO).describe(objects))
    cosines = np.multiply(*features).sum(axis=1)
    assert 0.99 < cosines.min() < 0.99999


@pytest.mark.parametrize("shape", [(1, 1), (20, 900), (700, 30)])
def test_any_shape_of_photo_will_do(model, shape):
    photo = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert model.predict(photo, 5).masks.size == shape


def test_a_model_in_use_can_be_sent_to_another_process(model):
    expected = model.predict(PHOTO, 5)
    found = pickle.loads(pickle.dumps(model)).predict(PHOTO, 5)
    assert (len(found), found.masks) == (5, expected.masks)


def test_a_gpu_is_left_alone_if_torch_is_there_without_the_rest_of_its_extra(monkeypatch):
    monkeypatch.setattr("owseg.inference.runtimes._has_gpu_driver", lambda: True)
    monkeypatch.setattr("owseg.nn.precision.pick_device", lambda _: torch.device("cuda"))
    monkeypatch.setitem(sys.modules, "numba", None)
    assert isinstance(owseg.load().runner, OnnxRunner)


def test_stages_come_from_torch(model):
    assert len(model.stages(PHOTO)["Parts"]) > 5


def test_torch_is_not_imported_and_its_absence_is_explained():
    script = """
import sys, numpy, owseg
model = owseg.load(device="cpu", settings={"image_size": 64})
image = model.encode(numpy.zeros((48, 64, 3), "uint8"))
image.describe(image.prompt(box=(5, 5, 30, 30))), image.objects()
assert not {"torch", "transformers", "timm", "onnx"} & sys.modules.keys()
sys.modules["torch"] = None
for attempt in (image.stages, lambda: owseg.load(settings={"mask_head": "roi"})):
    try:
        attempt()
    except owseg.UsageError as error:
        print(error)
"""
    run = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True)
    assert ["needs the train extra" in line for line in run.stdout.splitlines()] == [True, True]


def test_the_environment_chooses_where_the_arguments_do_not(monkeypatch, tiny_run):
    monkeypatch.setenv("OWSEG_RUNTIME", "onnx")
    with pytest.raises(UsageError, match="No shipped ONNX graphs fit"):
        owseg.load(tiny_run.model)
    assert isinstance(owseg.load(tiny_run.model, runtime="torch").runner, TorchRunner)
    monkeypatch.setenv("OWSEG_PRECISION", "half")
    with pytest.raises(UsageError, match="OWSEG_PRECISION may be auto, int8"):
        owseg.load()


def test_int8_is_not_for_torch():
    with pytest.raises(UsageError, match='`runtime="torch"` needs torch'):
        owseg.load(runtime="torch", precision="int8")


def test_weights_that_do_not_fit_are_refused_at_once(tmp_path):
    folder = shutil.copytree(SHIPPED / "default", tmp_path / "model")
    weights = read_tensors(folder / WEIGHTS)
    write_tensors(folder / WEIGHTS, weights | {"box_head.outputs.bias": torch.zeros(5)})
    with pytest.raises(InputError, match=r"starting with box_head\.outputs\.bias"):
        owseg.load(folder, device="cpu")
