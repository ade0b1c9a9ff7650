import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage

import owseg
from builders import instances
from owseg import InputError, OwsegError, UsageError
from owseg.exporting import graphs
from owseg.exporting.parity import agreement
from owseg.inference.onnx_runner import Graph
from owseg.methods.udos.grouping import cluster, part_affinity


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
    ("recipe", "changes"),
    [
        ("udos", {"mask_head": "roi"}),
        ("udos-paper", {"detections": 40}),
        ("oln-paper", {"detections": 40}),
        ("tois-paper", {"learning_rate": 1e-6}),
        ("tois-paper", {"query_start": "dense", "pyramid": "residual"}),
    ],
)
def test_every_network_agrees_with_its_original(
    recipe, changes, shapes, tiny_settings, tiny_rcnn_settings, tiny_tois_settings, tmp_path
):
    tiny = {"udos": tiny_settings, "tois-paper": tiny_tois_settings}.get(recipe, tiny_rcnn_settings)
    run = owseg.train(shapes, tmp_path / "run", recipe=recipe, steps=4, settings=tiny | changes)
    checks = owseg.export(tmp_path / "onnx", model=run.model).checks
    assert [check.image for check in checks][-1] == "blank"
    assert sum(check.matched for check in checks) >= 10


def test_an_export_that_differs_is_not_kept(tiny_run, tiny_model, exported, tmp_path, monkeypatch):
    def stale(folder, *_):
        for path in exported.glob("*.onnx"):
            shutil.copy(path, folder)

    monkeypatch.setattr(graphs, "write_graphs", stale)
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
    photo = shapes.parent / "train/0.png"
    for attempt, cause in [
        (lambda: owseg.export(exported, model=tiny_run.model), "already holds"),
        (lambda: owseg.export(tmp_path, model=exported), "can only predict"),
        (lambda: owseg.train(shapes, tmp_path, init=exported), "can only predict"),
        (lambda: owseg.load(exported, settings={"grouping": False}), "fixed settings"),
        (lambda: owseg.load(exported, device="mps"), "no device 'mps'"),
        (lambda: owseg.load(exported).stages(photo), "no stages"),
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
    class Clusters(torch.nn.Module):
        def forward(self, affinity):
            return cluster(affinity, 0.5)

    path = tmp_path / "cluster.onnx"
    graphs._write(path, Clusters(), {"affinity": torch.eye(3)}, ["firsts"], {"affinity": [0, 1]})
    graph, random = Graph(path, "cpu"), np.random.default_rng(0)
    for count in (2, 3, 30, 200):
        points = random.normal(size=(count, 4)).astype(np.float32)
        firsts = graph(affinity=part_affinity(torch.from_numpy(points)).numpy())["firsts"]
        labels = fcluster(linkage(points, "average", "cosine"), 0.5, "distance")
        assert firsts.tolist() == [labels.tolist().index(label) for label in labels]
    for count in (1, 5):
        assert graph(affinity=np.ones((count, count), np.float32))["firsts"].tolist() == [0] * count
