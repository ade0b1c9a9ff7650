"""Exports of networks that the package has no graphs for. Tracing one takes half a minute."""

import numpy as np
import onnx
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage

import owseg
from owseg.exporting.tracing import Piece, write_graph
from owseg.inference.graphs.session import Graph
from owseg.inference.model_folder import read_record
from owseg.methods.udos.grouping import cluster, part_affinity


def assert_is_standard_onnx_that_names_no_file(path):
    assert [each.domain for each in onnx.load(path, load_external_data=False).opset_import] == [""]
    assert b"site-packages" not in path.read_bytes()


@pytest.mark.slow
def test_it_scores_as_its_original_does(tiny_run, tiny_model, shapes, tmp_path):
    exported = owseg.export(tmp_path, model=tiny_run.model).model
    assert read_record(exported).graphs.int8.keys() == {
        "encoder0",
        "encoder1",
        "pyramid",
        "network",
        "masks",
    }
    for name in read_record(exported).graphs.float32.values():
        onnx.checker.check_model(exported / name)
        assert_is_standard_onnx_that_names_no_file(exported / name)
    exported = owseg.load(exported, precision="float32")
    ours, theirs = (owseg.evaluate(shapes, model=each) for each in (exported, tiny_model))
    assert ours.mask["AP"] > 50
    assert ours.mask == pytest.approx(theirs.mask, abs=1)


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_roi_mask_head_agrees_with_its_original(shapes, tiny_settings, tmp_path):
    run = owseg.train(
        shapes, tmp_path / "run", steps=4, settings=tiny_settings | {"mask_head": "roi"}
    )
    original, exported = (
        owseg.load(folder, precision="float32").predict(shapes.parent / "train/0.png", 100)
        for folder in (run.model, owseg.export(tmp_path / "onnx", model=run.model).model)
    )
    assert original.masks[:10].iou(exported.masks).max(axis=1).min() > 0.98
    assert exported.scores[:10] == pytest.approx(original.scores[:10], abs=1e-3)


def test_onnxs_loop_clusters_as_scipy_does(tmp_path):
    def clusters(inputs):
        points = inputs["points"]
        return {"firsts": cluster(part_affinity(points)[None], 0.5)[0]}

    piece = Piece(torch.nn.Module(), clusters, {"points": torch.eye(3, 4)}, {"points": 0})
    write_graph(piece, tmp_path / "cluster.onnx", {})
    assert_is_standard_onnx_that_names_no_file(tmp_path / "cluster.onnx")
    graph, random = Graph(tmp_path / "cluster.onnx", "cpu"), np.random.default_rng(0)
    for count in (2, 3, 30, 200):
        points = random.normal(size=(count, 4)).astype(np.float32)
        firsts = graph.run({"points": points}, 1)["firsts"]
        labels = fcluster(linkage(points, "average", "cosine"), 0.5, "distance")
        assert firsts.tolist() == [labels.tolist().index(label) for label in labels]
    for count in (1, 5):
        assert graph.run({"points": np.ones((count, 4))}, 1)["firsts"].tolist() == [0] * count
