"""What users stored in format version 2 still opens. make_version_2.py describes the folders."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import owseg
from stored_results import assert_same_masks, read, segmentations

VERSION = 2
DATA, PHOTO = "data/train.json", "data/train/0.png"
FINE_TUNED = ["models/from-default", "models/from-fast", "models/with-examples"]
EXPORTS = ["exports/udos-sam", "exports/tois-dense"]
RUNS = ["udos-sam", "rcnn-udos", "tois-learned"]
TINY = [f"models/{name}" for name in (*RUNS, "rcnn-plain", "tois-plain", "tois-dense")]
TINY += [f"runs/{name}/last" for name in RUNS]

WITHOUT_TORCH = f"""
import pickle, sys
sys.modules["torch"] = None
import owseg

results = {{}}
for folder in {FINE_TUNED + EXPORTS}:
    model = owseg.load(folder, precision="float32")
    image = model.encode("{PHOTO}")
    results[folder] = {{"digest": model.digest, "proposals": image.proposals(8)}}
    if folder in {FINE_TUNED}:
        results[folder] |= {{"objects": image.objects(), "click": image.prompt(points=[(30, 40)])}}
results["int8"] = owseg.load("models/from-fast").predict("{PHOTO}")
sys.stdout.buffer.write(pickle.dumps(results))
"""


def assert_same(found, expected):
    assert_same_masks(found, expected["counts"], expected["scores"])
    names = [] if found.categories is None else found.categories
    assert sorted(names) == sorted(expected["categories"] or [])


def test_fine_tuned_models_and_exports_keep_their_results_without_torch():
    results = pickle.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH]))
    for folder in FINE_TUNED + EXPORTS:
        found, expected = results[folder], read("expected.json")[folder]
        assert found.pop("digest") == expected.pop("digest"), folder
        assert found.keys() == expected.keys()
        for question, answer in found.items():
            assert_same(answer, expected[question])
    exact, rounded = results["models/from-fast"]["objects"], results["int8"]
    assert (exact.masks.iou(rounded.masks).max(axis=1) > 0.95).all()
    assert sorted(rounded.categories) == sorted(exact.categories)


@pytest.mark.parametrize("folder", TINY)
def test_a_model_of_each_method_keeps_its_masks_scores_and_digest(folder):
    expected = read("expected.json")[folder]
    model = owseg.load(folder, device="cpu", precision="float32")
    assert_same(model.predict(PHOTO, proposals=8), expected["proposals"])
    assert model.digest == expected["digest"]


def test_a_plain_mask_rcnn_still_takes_grouping():
    folder, options = "models/rcnn-plain", {"device": "cpu", "precision": "float32"}
    same = owseg.load(folder, settings={"grouping": False}, **options)
    expected = read("expected.json")[folder]
    assert_same(same.predict(PHOTO, proposals=8), expected["proposals"])
    assert same.digest == expected["digest"]
    grouped = owseg.load(folder, settings={"grouping": True}, **options)
    assert len(grouped.stages(PHOTO)["Groups"]) > 0


@pytest.mark.parametrize("name", RUNS)
def test_a_killed_run_goes_on_from_its_checkpoint(name, tmp_path):
    stored = Path("runs", name)
    run = shutil.copytree(stored, tmp_path / name)
    assert owseg.train(DATA, run, resume=True, device="cpu").steps == 4
    lines = (run / "metrics.jsonl").read_text().splitlines()
    assert lines[:2] == (stored / "metrics.jsonl").read_text().splitlines()[:2]
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3, 4]
    assert len(owseg.load(run, device="cpu").predict(PHOTO, proposals=8))


def test_results_of_the_earlier_default_are_kept_and_not_mixed_with_todays():
    folder = Path("predicted/default")
    before = segmentations(folder)
    with pytest.raises(owseg.UsageError, match="an upgrade replaced that model"):
        owseg.predict("data/train", folder, resume=True)
    assert segmentations(folder) == before
    assert owseg.check(folder / "instances.json", images="data/train").instances == len(before) > 0


def test_an_unfinished_prediction_goes_on_with_its_own_model_and_formats():
    folder = Path("predicted/examples")
    before = segmentations(folder)
    finished = {path: path.stat().st_mtime_ns for path in (folder / "overlays").iterdir()}
    run = owseg.predict("data/train", folder, resume=True)
    assert (len(finished), run.images, run.failures) == (2, 4, [])
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    after = segmentations(folder)
    assert after[: len(before)] == before != after
    assert len(list((folder / "yolo/labels").rglob("*.txt"))) == 4


def test_a_prediction_goes_on_with_a_setting_that_was_renamed(tmp_path):
    model, settings = "models/udos-sam", {"similarity_boost": 0.5}
    owseg.predict(PHOTO, tmp_path, model=model, settings=settings)
    request = tmp_path / ".owseg-progress/request.json"
    request.write_text(request.read_text().replace("similarity_boost", "twin_boost"))
    assert owseg.predict("data/train/1.png", tmp_path, resume=True).images == 2
