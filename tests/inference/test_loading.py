import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import owseg
from builders import write_json
from owseg import InputError, UsageError
from owseg.methods.registry import METHODS


@pytest.fixture
def folder(tiny_run, tmp_path):
    return shutil.copytree(tiny_run.model, tmp_path / "model")


def test_a_run_folder_and_its_checkpoint_both_load(tiny_run, tiny_model, shapes):
    photo, run = shapes.parent / "train" / "0.png", tiny_run.model.parent
    for source in (run, str(run / "last")):
        model = owseg.load(source, device="cpu", precision="float32")
        assert model.predict(photo).masks == tiny_model.predict(photo).masks


def test_bfloat16_finds_the_same_objects(tiny_run, tiny_model, shapes):
    photo = shapes.parent / "train" / "0.png"
    exact = tiny_model.predict(photo)
    rough = owseg.load(tiny_run.model, precision="bfloat16").predict(photo)
    assert not np.array_equal(rough.scores, exact.scores)
    assert (exact.masks.iou(rough.masks).max(axis=1) > 0.9).all()


def test_truncated_weights(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"model\.safetensors is missing or damaged"):
        owseg.load(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 99}, "format version 99"),
        ({"method": "unheard-of"}, "Upgrade owseg"),
        ({"encoders": {"a": "0" * 64}}, "not the ones that .* was trained on"),
    ],
)
def test_a_record_that_cannot_be_honoured(folder, change, cause):
    write_json(folder / "model.json", json.loads((folder / "model.json").read_bytes()) | change)
    with pytest.raises(InputError, match=cause):
        owseg.load(folder)


def test_wrong_options(folder):
    with pytest.raises(UsageError, match="groupign: no such setting"):
        owseg.load(folder, settings={"groupign": False})
    with pytest.raises(InputError, match="do not fit these settings"):
        owseg.load(folder, settings={"width": 8})
    with pytest.raises(UsageError, match="'cuda:99' is not available"):
        owseg.load(folder, device="cuda:99")
    with pytest.raises(InputError, match="is not a model"):
        owseg.load(folder / "nothing")


def test_a_setting_that_a_later_release_adds_leaves_the_digest_as_it_is(tiny_run, monkeypatch):
    class Later(METHODS["owsegnet"].config):
        novelty: int = 1

    before = owseg.load(tiny_run.model).digest
    monkeypatch.setitem(METHODS, "owsegnet", replace(METHODS["owsegnet"], config=Later))
    assert owseg.load(tiny_run.model).digest == before
    assert owseg.load(tiny_run.model, settings={"novelty": 2}).digest != before
