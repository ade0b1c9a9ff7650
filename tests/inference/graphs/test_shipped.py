"""The shipped graphs against the torch code that they were made from.

If a comparison fails after a change to a network, run `make graphs`.
"""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from skimage import data

import owseg
from owseg import InputError, UsageError
from owseg.exporting.pieces import INPUTS
from owseg.inference.graphs.runner import OnnxRunner
from owseg.inference.graphs.sets import SHIPPED_GRAPHS, GraphSet, shipped_sets
from owseg.inference.model_folder import SHIPPED, WEIGHTS, read_record, write_record
from owseg.inference.pipeline import find_masks, views_of
from owseg.inference.torch_runner import TorchRunner
from owseg.inference.weights import read_tensors, write_tensors
from owseg.methods.registry import METHODS
from owseg.postprocess.answers import Objects, Proposals

PHOTO = data.coffee()
SMALL = {"image_size": 192}
CHANGED = {
    "image_size": 160,
    "predict_zoom": 1.4,
    "dinov2_zoom": 1.2,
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


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("default", {}),
        ("default", {"grouping": False}),
        ("accurate", {}),
        ("fast", {}),
        ("tois", {}),
    ],
)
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


def test_that_comparison_changes_each_input_of_the_graphs():
    assert {*INPUTS} - CHANGED.keys() == {"grouping"}


@pytest.mark.parametrize("name", ["default", "fast", "tois"])
def test_a_setting_that_is_no_input_and_not_fixed_is_never_read_for_a_prediction(name):
    """Otherwise its value at the time of tracing would hold for every model, unseen."""
    model, read = (
        owseg.load(
            name, device="cpu", runtime="torch", precision="float32", settings={"image_size": 64}
        ),
        set(),
    )

    class Watched(type(model.settings)):
        def __getattribute__(self, key):
            read.add(key)
            return super().__getattribute__(key)

    config = Watched(**dict(model.settings))
    read.clear()
    network = METHODS[model.origin.record.method].network(config, model.runner.encoder).eval()
    with torch.no_grad():
        network.propose(
            model.runner.encode(np.zeros((1, 64, 64, 3), np.uint8)).features, (64, 64), 5
        )
    fixed = GraphSet.shipped(model.origin.record.graphs).fixed
    # Dropout and the foreground branch are built, and play no part. The host regrows masks.
    harmless = {"channel_dropout", "regrow_rounds", *(k for k in read if k.startswith("foregr"))}
    assert read & Watched.model_fields.keys() <= {*INPUTS, *fixed, *harmless}


def test_they_are_small_and_name_no_file():
    files = {name for each in shipped_sets() for name in GraphSet.shipped(each).files()}
    assert files == {path.name for path in SHIPPED_GRAPHS.glob("*.onnx")} != set()
    for path in SHIPPED_GRAPHS.glob("*.onnx"):
        assert path.stat().st_size < 400_000
        assert b".py" not in path.read_bytes()


def test_int8_finds_the_objects_that_float32_does():
    # The masks must be confident ones: any rounding can tip a doubtful mask into another shape.
    photo, options = data.astronaut(), {"device": "cpu", "settings": {"image_size": 384}}
    exact = owseg.load(precision="float32", **options).predict(photo, 3, min_score=0.5)
    rough = owseg.load(**options).predict(photo, 100)
    assert len(exact) == 3
    assert not np.isin(exact.scores, rough.scores).any()
    assert exact.masks.iou(rough.masks).max(axis=1).min() > 0.9


def test_boxes_that_cannot_reach_the_threshold_are_not_decoded_and_no_mask_is_lost():
    model = owseg.load(device="cpu", precision="float32", settings=SMALL | {"predict_zoom": 1})
    runner, photo = model.runner, Image.fromarray(data.coins()[:160, :192]).convert("RGB")
    views = [view.encoded_by(runner) for view in views_of(photo, model.settings)]
    answers = Proposals(60, 0, model.settings), Objects(0.45, model.settings)
    every, some = (find_masks(runner, [views], answer, 60)[0][0] for answer in answers)
    passed = every.where(every.scores >= 0.45)
    assert 3 <= len(passed.scores) <= len(some.scores) < len(every.scores) / 2
    assert some.scores[some.scores >= 0.45] == pytest.approx(passed.scores, abs=1e-4)


def with_levels(levels, folder, settings=SMALL, name="default"):
    """Load a model whose int8 graphs find that this CPU allows weights of up to `levels`."""
    model = owseg.load(name, device="cpu", settings=settings)
    for graph in model.runner.graphs.values():
        if ".int8." in graph.path.name:
            edited = onnx.load(graph.path, load_external_data=False)
            (node,) = (node for node in edited.graph.node if "levels" in node.output)
            node.CopyFrom(onnx.helper.make_node("Constant", [], ["levels"], value_float=levels))
            graph.path = folder / f"{levels}-{graph.path.name}"
            onnx.save(edited, graph.path)
    return model


def test_a_cpu_that_would_overflow_gets_coarser_weights_and_like_features(tmp_path):
    exact = owseg.load(device="cpu", precision="float32", settings=SMALL).encode(PHOTO)
    objects, features = exact.proposals(5), {}
    for levels in (127.0, 64.0, 16.0):
        features[levels] = with_levels(levels, tmp_path).encode(PHOTO).describe(objects)
    assert (features[64] * features[127]).sum(axis=1).min() < 0.99999
    # On such a CPU 127 levels give wrong sums, so likeness is measured against float32.
    reference = exact.describe(objects)
    coarser, coarse = ((features[levels] * reference).sum(axis=1).min() for levels in (16, 64))
    assert coarser < 0.99 < coarse


def test_the_graphs_take_the_finest_weights_that_this_cpu_multiplies_rightly(model, tmp_path):
    objects = model.predict(PHOTO, 5)
    exact = owseg.load(device="cpu", precision="float32", settings=SMALL)
    own, reference, finest, coarser = (
        each.encode(PHOTO).describe(objects)
        for each in (model, exact, with_levels(127.0, tmp_path), with_levels(64.0, tmp_path))
    )
    is_finest_better = (finest * reference).sum() > (coarser * reference).sum()
    assert np.array_equal(own, finest if is_finest_better else coarser)
    if is_finest_better:
        assert 0.99 < (finest * coarser).sum(axis=1).min() < 0.99999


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
    monkeypatch.setattr("owseg.nn.devices.pick_device", lambda _: torch.device("cuda"))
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
    with pytest.raises(UsageError, match="has no ONNX graphs"):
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


def test_a_setting_that_rules_out_the_graphs_is_named(caplog):
    model = owseg.load("tois", device="cpu", settings={"queries": 50})
    assert isinstance(model.runner, TorchRunner)
    assert "no ONNX graphs for this queries, so it runs in torch" in caplog.text


def test_a_model_runs_the_graphs_that_it_names(tmp_path):
    folder = shutil.copytree(SHIPPED / "default", tmp_path / "model")
    write_record(folder, read_record(folder).model_copy(update={"graphs": "of-a-later-release"}))
    with pytest.raises(InputError, match=r"'of-a-later-release'\. Upgrade owseg"):
        owseg.load(folder, device="cpu")
