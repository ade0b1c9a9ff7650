import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage

import owseg
from builders import instances
from owseg import InputError, OwsegError, UsageError
from owseg.core.regions import Candidates
from owseg.exporting.functions import STANDARD
from owseg.exporting.graphs import masks_piece
from owseg.exporting.parity import agreement, parities
from owseg.exporting.tracing import EXAMPLE_SIZE, Piece, trace, with_functions
from owseg.inference.graphs import runner, session
from owseg.inference.graphs.session import Graph
from owseg.methods.owsegnet.mask_heads import RoiMaskHead
from owseg.methods.udos.grouping import cluster, part_affinity
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner


@pytest.fixture(scope="module")
def exported(tiny_run, tmp_path_factory):
    return owseg.export(tmp_path_factory.mktemp("exported"), model=tiny_run.model).model


def test_it_scores_as_its_original_does(exported, tiny_model, shapes):
    ours, theirs = (owseg.evaluate(shapes, model=each) for each in (exported, tiny_model))
    assert ours.mask["AP"] > 50
    assert ours.mask == pytest.approx(theirs.mask, abs=1)


def test_it_is_standard_onnx_that_names_no_file(exported):
    for path in exported.glob("*.onnx"):
        onnx.checker.check_model(path)
        assert [each.domain for each in onnx.load(path).opset_import] == [""]
        assert b"site-packages" not in path.read_bytes()


def test_it_runs_without_torch_or_its_encoders(exported, shapes, tmp_path):
    moved = shutil.copytree(exported, tmp_path / "moved")
    record = json.loads((moved / "model.json").read_bytes())
    record["settings"]["encoders"] = ["gone"]
    (moved / "model.json").write_text(json.dumps(record))
    script = "import sys; sys.modules['torch'] = None; from owseg.cli.main import main; main()"
    verb = ["predict", shapes.parent / "train", "-o", tmp_path / "out", "--model", moved]
    subprocess.run([sys.executable, "-c", script, *verb], check=True)
    assert len(json.loads((tmp_path / "out/instances.json").read_bytes())["annotations"]) >= 8


@pytest.mark.parametrize(
    ("recipe", "steps", "changes"),
    [
        ("udos-paper", 4, {"detections": 40}),
        ("oln-paper", 4, {"detections": 40}),
        # Learned queries need this long to find objects, and until then all score 0.
        ("tois-paper", 80, {"teacher": False}),
    ],
)
def test_every_network_agrees_with_its_original(
    recipe, steps, changes, shapes, tiny_rcnn_settings, tiny_tois_settings, tmp_path
):
    """The shipped models' networks are compared in tests/inference/graphs/."""
    tiny = tiny_tois_settings if recipe == "tois-paper" else tiny_rcnn_settings
    run = owseg.train(shapes, tmp_path / "run", recipe=recipe, steps=steps, settings=tiny | changes)
    export = owseg.export(tmp_path / "onnx", model=run.model)
    assert all(check.matched for check in export.checks[:2])
    original, exported = (
        owseg.load(folder, precision="float32").predict(shapes.parent / "train/0.png", 100)
        for folder in (run.model, export.model)
    )
    best = original[:10]
    assert len(best) >= 2
    assert best.masks.iou(exported.masks).max(axis=1).min() > 0.98
    assert exported.scores[: len(best)] == pytest.approx(best.scores, abs=1e-3)
    if recipe in ("udos-paper", "oln-paper"):
        distances = np.abs(best.head_boxes[:, None] - exported.head_boxes).max(axis=2)
        assert distances.min(axis=1).max() < 0.1


@torch.no_grad()
def test_the_roi_mask_head_agrees_with_its_original(tmp_path):
    torch.manual_seed(0)
    network = torch.nn.ModuleDict({"mask_head": RoiMaskHead(8)})

    def maps_of(size):
        return {f"map{i}": torch.randn(1, *(s // 2 ** (3 + i) for s in size), 8) for i in range(3)}

    piece = masks_piece(network, maps_of(EXAMPLE_SIZE), {})
    onnx.save(with_functions(trace(piece), STANDARD), tmp_path / "masks.onnx")
    maps = maps_of((256, 512))
    boxes = torch.tensor([[0.0, 0, 500, 250], [30, 40, 50, 90], [300, 9, 450, 170], [9, 9, 30, 30]])
    found = Graph(tmp_path / "masks.onnx", "cpu").run(maps | {"boxes": boxes}, 1)
    images = torch.zeros(4, dtype=torch.long)
    expected = network.mask_head.decode([*maps.values()], [(256, 512)], boxes, images).candidates()
    assert np.allclose(found["cells"][:, 0], expected.logits, atol=1e-4)
    assert np.allclose(found["regions"], expected.regions)
    assert np.allclose(found["scores"], expected.scores, atol=1e-5)


def test_a_model_that_finds_nothing_does_not_pass_the_check():
    nothing = Candidates([], np.zeros((0, 4)), np.zeros(0))
    model = owseg.Model("blind", ImageSettings(image_size=32), FakeRunner(lambda *_: nothing))
    with pytest.raises(OwsegError, match="blind proposes no mask"):
        parities(model, model)


def test_an_export_that_differs_is_not_kept(tiny_run, tiny_model, exported, tmp_path, monkeypatch):
    def stale(folder, *_):
        for path in exported.glob("*.onnx"):
            shutil.copy(path, folder)

    monkeypatch.setattr("owseg.api.export.write_graphs", stale)
    with pytest.raises(OwsegError, match="differs from the original"):
        owseg.export(
            tmp_path,
            model=tiny_run.model,
            settings={"window_margin": 0, "box_nms": 0.01, "part_nms": 0.01},
        )
    assert not list(tmp_path.iterdir())


def test_agreement_needs_the_mask_and_its_score():
    original = instances([(0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)], scores=np.full(3, 0.5))
    other = instances([(0, 0, 10, 10), (20, 0, 28, 10), (40, 0, 50, 10)])
    assert agreement(original, replace(other, scores=np.array([0.51, 0.5, 0.6]))) == (3, 1)
    assert agreement(original[[]], original) == (3, 0)


def test_what_an_export_cannot_do_is_named(exported, tiny_run, shapes, tmp_path):
    photo, nothing = shapes.parent / "train/0.png", owseg.Masks((), (96, 128))
    for attempt, cause in [
        (lambda: owseg.export(exported, model=tiny_run.model), "already holds"),
        (lambda: owseg.export(tmp_path, model=exported), "can only predict"),
        (lambda: owseg.train(shapes, tmp_path, init=exported), "can only predict"),
        (lambda: owseg.load(exported, settings={"grouping": False}), "fixed settings"),
        (lambda: owseg.load(exported, device="mps"), "no device 'mps'"),
        (lambda: owseg.load(exported).stages(photo), "no stages"),
        (lambda: owseg.load(exported).track([]), "no features to track with"),
        (lambda: owseg.load(exported).encode(photo).describe(nothing), "no features"),
        (lambda: owseg.load(exported).encode(photo).prompt(box=(0, 0, 9, 9)), "no clicks"),
    ]:
        with pytest.raises(UsageError, match=cause):
            attempt()
    cut = shutil.copytree(exported, tmp_path / "cut")
    (cut / "masks.onnx").write_bytes((cut / "masks.onnx").read_bytes()[:999])
    with pytest.raises(InputError, match=r"masks\.onnx is missing or damaged"):
        owseg.load(cut)
    record = json.loads((cut / "model.json").read_bytes())
    record["settings"]["predict_zoom"] = None
    (cut / "model.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"model\.json: predict_zoom: .* number"):
        owseg.load(cut)


def test_onnxs_loop_clusters_as_scipy_does(tmp_path):
    def clusters(inputs):
        points = inputs["points"]
        return {"firsts": cluster(part_affinity(points)[None], 0.5)[0]}

    piece = Piece(torch.nn.Module(), clusters, {"points": torch.eye(3, 4)}, {"points": 0})
    onnx.save(with_functions(trace(piece), STANDARD), tmp_path / "cluster.onnx")
    graph, random = Graph(tmp_path / "cluster.onnx", "cpu"), np.random.default_rng(0)
    for count in (2, 3, 30, 200):
        points = random.normal(size=(count, 4)).astype(np.float32)
        firsts = graph.run({"points": points}, 1)["firsts"]
        labels = fcluster(linkage(points, "average", "cosine"), 0.5, "distance")
        assert firsts.tolist() == [labels.tolist().index(label) for label in labels]
    for count in (1, 5):
        assert graph.run({"points": np.ones((count, 4))}, 1)["firsts"].tolist() == [0] * count


@pytest.mark.parametrize(
    ("threads", "stated", "cores", "used"),
    [(2, "4", 8, 2), (None, "3", 8, 3), (None, "", 2, 2), (16, "", 2, 2)],
)
def test_thread_limits_reach_onnx_runtime(exported, monkeypatch, threads, stated, cores, used):
    monkeypatch.setenv("OMP_NUM_THREADS", stated)
    monkeypatch.setattr(runner, "cpu_count", lambda **_: cores)
    model = owseg.load(exported, threads=threads)
    for each, expected in ((model, used), (model.with_threads(1), 1)):
        for graph in (each.runner.network, each.runner.masks):
            assert (
                graph.session(each.threads).get_session_options().intra_op_num_threads == expected
            )


@pytest.fixture
def broken_cuda(monkeypatch):
    """List a CUDA provider that fails to start, and collect what each session was asked for."""
    asked, original = [], onnxruntime.InferenceSession

    def falling_back(path, options, providers):
        asked.extend(providers)
        return original(path, options, ["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", session.PROVIDERS.values)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: asked.append("libraries"))
    monkeypatch.setattr(onnxruntime, "InferenceSession", falling_back)
    return asked


@pytest.mark.parametrize(
    ("device", "visible", "gpu"), [("cuda:1", "", 1), ("cuda", "", 3), ("cuda", "5", 0)]
)
def test_each_rank_asks_for_its_own_gpu(exported, broken_cuda, monkeypatch, device, visible, gpu):
    for name, value in {"WORLD_SIZE": 4, "LOCAL_RANK": 3, "CUDA_VISIBLE_DEVICES": visible}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(UsageError, match=f"could not start CUDA on GPU {gpu}"):
        owseg.load(exported, device=device)
    assert broken_cuda == ["libraries", ("CUDAExecutionProvider", {"device_id": gpu})]


def test_falling_back_to_the_cpu_is_mentioned(exported, broken_cuda, shapes, caplog):
    assert len(owseg.load(exported).predict(shapes.parent / "train/0.png")) == 2
    assert "runs on the CPU" in caplog.text
