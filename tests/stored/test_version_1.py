"""What users stored in format version 1 still opens. make_version_1.py describes the folders."""

import json
import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import owseg
from owseg.bottom_up.sources import PartSource
from owseg.inference import migrations
from owseg.methods.registry import METHODS
from stored_results import assert_same_masks, read, segmentations

VERSION = 1
DATA, PHOTO = "data/train.json", "data/train/0.png"
MODELS = ["udos-sam", "udos-roi", "rcnn-udos", "rcnn-oln", "rcnn-regions", "tois-learned"]
MODELS += ["tois-dense", "affinity", "ssn", "trained-resnet", "trained-swin"]
RUNS = ["udos", "tois", "rcnn"]
FOLDERS = [f"models/{name}" for name in MODELS]
# After two steps from scratch, the rcnn run's scores are so alike that rounding ranks its masks.
FOLDERS += ["runs/udos/last", "runs/tois/last", "runs/udos/first", "runs/rcnn/part-model/model"]
FOLDERS += ["exports/udos-sam", "exports/tois-dense"]


def load(folder):
    return owseg.load(folder, device="cpu", precision="float32")


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_model_keeps_its_masks_scores_and_digest(folder):
    expected, model = read("expected.json")[folder], load(folder)
    found = model.predict(PHOTO, proposals=8)
    if folder == "models/tois-learned":
        # Version 1 dropped the five queries that have no likely cell. They now follow the others.
        assert found.scores[3:].tolist() == [0] * 5
        found = found[:3]
    assert_same_masks(found, expected["counts"], expected["scores"])
    assert model.digest == expected["digest"]


def assert_is_the_stored_model_in_todays_format(folder):
    expected = read("expected.json")["models/udos-sam"]
    assert read(folder / "model.json")["format_version"] == 3
    assert_same_masks(load(folder).predict(PHOTO, 8), expected["counts"], expected["scores"])


def test_a_model_fine_tunes(tmp_path):
    owseg.train(DATA, tmp_path, init="models/udos-sam", steps=1, device="cpu")
    assert_is_the_stored_model_in_todays_format(tmp_path / "first")


@pytest.mark.slow
def test_a_model_exports(tmp_path):
    export = owseg.export(tmp_path, model="models/udos-sam")
    assert_is_the_stored_model_in_todays_format(export.model)


class Killed(BaseException):
    pass


def resume_until_written(run, name, monkeypatch):
    """Resume a run, and kill it as soon as it has replaced one file of its checkpoint."""
    rename = Path.replace

    def rename_and_die(scratch, target):
        rename(scratch, target)
        if target == run / "last" / name:
            raise Killed

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", rename_and_die)
        with pytest.raises(Killed):
            owseg.train(DATA, run, resume=True, device="cpu")


def values_by_role(run):
    """Return the checkpoint's tensors without their names, which a migration may change."""
    values = defaultdict(list)
    for key, tensor in load_file(run / "last/training.safetensors").items():
        # Version 1 also watched for a collapse, which today's one-sided loss cannot cause.
        if key != "objective/watch":
            values[key.partition("/")[0]].append(tensor.tobytes())
    return {role: sorted(tensors) for role, tensors in values.items()}


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_resumes_with_all_of_its_state(name, tmp_path, monkeypatch):
    stored = Path("runs", name)
    run = shutil.copytree(stored, tmp_path / name)
    monkeypatch.setattr(PartSource, "compute", lambda *_: pytest.fail("The parts were made again."))
    resume_until_written(run, "training.safetensors", monkeypatch)
    assert values_by_role(run) == values_by_role(stored)
    assert {"weight", "average", "objective"} < set(values_by_role(run))

    assert owseg.train(DATA, run, resume=True, device="cpu").steps == 4
    lines = (run / "metrics.jsonl").read_text().splitlines()
    assert lines[:2] == (stored / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2, 3, 4]
    assert len(load(run).predict(PHOTO, proposals=8))


def test_a_run_that_is_killed_between_the_files_of_two_versions_loses_nothing(
    tmp_path, monkeypatch
):
    whole, cut = (shutil.copytree("runs/udos", tmp_path / name) for name in ("whole", "cut"))
    expected = read("expected.json")["runs/udos/last"]
    for name in ("training.safetensors", "model.safetensors"):
        resume_until_written(cut, name, monkeypatch)
        assert read(cut / "last/model.json")["format_version"] == 1
        found = load(cut / "last").predict(PHOTO, proposals=8)
        assert_same_masks(found, expected["counts"], expected["scores"])
    for run in (whole, cut):
        owseg.train(DATA, run, resume=True, device="cpu")
    state = "last/training.safetensors"
    assert (cut / state).read_bytes() == (whole / state).read_bytes()


def test_a_finished_run_that_is_resumed_and_scored_keeps_its_models_digest(tmp_path):
    run = shutil.copytree("runs/rcnn/part-model", tmp_path / "run")
    owseg.train(DATA, run, val=DATA, resume=True, device="cpu")
    assert read(run / "model/model.json")["scores"]
    assert load(run).digest == read("expected.json")["runs/rcnn/part-model/model"]["digest"]


def test_later_defaults_change_neither_a_model_nor_a_run(tmp_path, monkeypatch):
    class Later(METHODS["owsegnet"].config):
        box_nms: float = 0.5
        novelty: bool = True

    monkeypatch.setitem(METHODS, "owsegnet", replace(METHODS["owsegnet"], config=Later))
    old = migrations.OLD_DEFAULTS["owsegnet"] | {"box_nms": 0.6, "novelty": False}
    monkeypatch.setitem(migrations.OLD_DEFAULTS, "owsegnet", old)
    model = load("models/udos-roi")
    assert (model.settings.box_nms, model.settings.novelty) == (0.6, False)
    assert model.digest == read("expected.json")["models/udos-roi"]["digest"]
    assert owseg.load("models/udos-roi", settings={"novelty": True}).digest != model.digest
    run = shutil.copytree("runs/udos", tmp_path / "run")
    owseg.train(DATA, run, resume=True, device="cpu")
    assert read(run / "last/model.json")["settings"]["novelty"] is False


def test_stored_parts_are_used_and_not_made_again(tmp_path, monkeypatch):
    store = shutil.copytree("parts", tmp_path / "parts")
    monkeypatch.setattr(PartSource, "compute", lambda *_: pytest.fail("The parts were made again."))
    run = owseg.parts(DATA, store, source="mcg", workers=1, resume=True)
    assert (run.images, run.failures) == (4, [])
    assert segmentations(store) == segmentations(Path("parts")) != []


def test_an_unfinished_prediction_goes_on():
    folder, model = Path("predicted"), load("models/udos-sam")
    before = segmentations(folder)
    finished = {path: path.stat().st_mtime_ns for path in (folder / "overlays").iterdir()}
    run = owseg.predict("data/train", folder, model=model, proposals=5, formats="yolo", resume=True)
    assert (len(finished), run.images, run.failures) == (2, 4, [])
    assert {path: path.stat().st_mtime_ns for path in finished} == finished
    after = segmentations(folder)
    assert after[: len(before)] == before
    assert len(after) == sum(len(model.predict(f"data/train/{i}.png", 5)) for i in range(4))
    assert len(list((folder / "yolo/labels").rglob("*.txt"))) == 4


def test_what_an_old_export_cannot_do_is_named(tmp_path):
    folder = "exports/udos-sam"
    for attempt in [
        lambda: owseg.export(tmp_path, model=folder),
        lambda: owseg.train(DATA, tmp_path, init=folder),
        lambda: owseg.load(folder, settings={"grouping": False}),
        lambda: owseg.load(folder).stages(PHOTO),
        lambda: next(owseg.load(folder).track([PHOTO])),
        lambda: owseg.load(folder).encode(PHOTO).prompt(box=(0, 0, 9, 9)),
    ]:
        with pytest.raises(owseg.UsageError, match="an earlier release"):
            attempt()


def test_an_old_exports_setting_of_the_wrong_type_is_named(tmp_path):
    folder = shutil.copytree("exports/udos-sam", tmp_path / "export")
    record = read(folder / "model.json")
    record["settings"]["predict_zoom"] = None
    (folder / "model.json").write_text(json.dumps(record))
    with pytest.raises(owseg.InputError, match=r"model\.json: predict_zoom: .* number"):
        owseg.load(folder)
