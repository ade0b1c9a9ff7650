import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import owseg
from builders import instances
from owseg import InputError, OwsegError, UsageError
from owseg.core.regions import Candidates
from owseg.exporting import bundle
from owseg.exporting.parity import agreement, parities
from owseg.inference.model_folder import read_record
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner

SMALL = {"image_size": 128}


@pytest.fixture(scope="module")
def original(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    owseg.load("fast", device="cpu", settings=SMALL).with_examples(shapes).save(folder)
    return folder


@pytest.fixture(scope="module")
def exported(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    return owseg.export(folder / "first", model=original).model.rename(folder / "moved")


@pytest.fixture
def no_cache(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("owseg.core.storage.hub._download", lambda *_: pytest.fail("A download."))


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_it_names_clicks_and_tracks_as_its_original_does(original, exported, shapes, precision):
    photo = np.asarray(Image.open(shapes.parent / "train/0.png"))
    frames = [np.roll(photo, 2 * i, axis=1) for i in range(3)]

    def answers(model):
        image = model.encode(photo)
        return [image.objects(), image.prompt(points=[(30, 40)]), *model.track(frames, key_every=2)]

    ours, theirs = (owseg.load(x, device="cpu", precision=precision) for x in (exported, original))
    assert (ours.digest, ours.classes) == (theirs.digest, {"square": 1, "disc": 2})
    for found, expected in zip(answers(ours), answers(theirs), strict=True):
        assert len(found) > 0
        assert found.masks == expected.masks
        assert found.categories.tolist() == expected.categories.tolist()
        assert np.array_equal(found.scores, expected.scores)
        assert np.array_equal(found.track_ids, expected.track_ids)


def test_any_runtime_can_open_its_standard_graphs(exported):
    for name in read_record(exported).graphs.float32.values():
        onnx.checker.check_model(exported / name)
        graph = onnx.load(exported / name, load_external_data=False)
        assert [each.domain for each in graph.opset_import] == [""]
        assert b"site-packages" not in (exported / name).read_bytes()
        onnxruntime.InferenceSession(exported / name)


def test_it_runs_without_torch_or_a_download(exported, shapes, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from owseg.cli.main import main; main()"
    verb = ["predict", shapes.parent / "train", "-o", tmp_path / "out", "--model", exported]
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    subprocess.run([sys.executable, "-c", script, *verb], check=True, env=offline)
    assert len(json.loads((tmp_path / "out/instances.json").read_bytes())["annotations"]) >= 8


@pytest.mark.usefixtures("no_cache")
def test_its_copies_and_fine_tuned_models_keep_its_encoders(exported, shapes, tmp_path):
    owseg.load(exported).save(tmp_path / "copy")
    settings = {"holdout": 0, "parts": "none", "scenes": 0}
    run = owseg.train(shapes, tmp_path / "run", init=tmp_path / "copy", steps=1, settings=settings)
    assert len(owseg.load(tmp_path / "copy", runtime="onnx").predict(shapes.parent / "train/0.png"))
    shutil.rmtree(tmp_path / "copy")
    assert len(owseg.load(run.model, runtime="onnx").predict(shapes.parent / "train/0.png", 3)) == 3


def test_an_export_that_differs_is_not_kept(original, tmp_path, monkeypatch):
    def with_other_settings(model, folder):
        changes = {"window_margin": 0, "box_nms": 0.01, "part_nms": 0.01}
        return bundle.write_export(
            replace(model, settings=model.settings.model_copy(update=changes)), folder
        )

    monkeypatch.setattr("owseg.api.export.write_export", with_other_settings)
    with pytest.raises(OwsegError, match="differs from the original"):
        owseg.export(tmp_path, model=original)
    assert not list(tmp_path.iterdir())


def test_a_used_folder_and_a_damaged_file_are_named(original, exported, shapes, tmp_path):
    with pytest.raises(UsageError, match="already holds"):
        owseg.export(exported, model=original)
    cut = shutil.copytree(exported, tmp_path / "cut")
    (cut / "masks.int8.onnx").write_bytes((cut / "masks.int8.onnx").read_bytes()[:999])
    with pytest.raises(InputError, match=r"masks\.int8\.onnx is missing or damaged"):
        owseg.load(cut, device="cpu").predict(shapes.parent / "train/0.png")
    shutil.rmtree(cut / "encoders")
    with pytest.raises(InputError, match=r"encoders.* must hold config\.json"):
        owseg.load(cut)


def test_a_model_that_finds_nothing_does_not_pass_the_check():
    nothing = Candidates([], np.zeros((0, 4)), np.zeros(0))
    model = owseg.Model("blind", ImageSettings(image_size=32), FakeRunner(lambda *_: nothing))
    with pytest.raises(OwsegError, match="blind proposes no mask"):
        parities(model, model)


def test_agreement_needs_the_mask_and_its_score():
    original = instances([(0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)], scores=np.full(3, 0.5))
    other = instances([(0, 0, 10, 10), (20, 0, 28, 10), (40, 0, 50, 10)])
    assert agreement(original, replace(other, scores=np.array([0.51, 0.5, 0.6]))) == (3, 1)
    assert agreement(original[[]], original) == (3, 0)
