"""A small student on our convolutional encoder learns from the tiny model."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from safetensors.torch import load_file, save_file

import owseg
from builders import write_json
from owseg.nn.encoders.conv import MODEL_TYPE, PREFIX, ConvEncoder
from owseg.nn.encoders.pretrained import Pretrained

QUICK = {"holdout": 0, "flip": False, "choose_min_score": False, "batch_size": 1}


@pytest.fixture(scope="module")
def student(tiny_sam, shapes, tmp_path_factory):
    folder, (sam,) = tmp_path_factory.mktemp("conv"), Pretrained.named(tiny_sam)
    torch.manual_seed(0)
    decoder = sam.config["mask_decoder_config"]
    encoder = ConvEncoder(4, decoder["hidden_size"])
    config = {"model_type": MODEL_TYPE, "width": 4, "mask_decoder_config": decoder}
    write_json(folder / "config.json", config | {"imitates": tiny_sam})
    save_file(sam.tensors() | encoder.state_dict(prefix=PREFIX), folder / "model.safetensors")
    settings = QUICK | {"encoders": [str(folder)], "image_size": 128, "width": 8, "parts": "none"}
    return owseg.train(shapes, tmp_path_factory.mktemp("student"), steps=1, settings=settings).model


def test_the_student_learns_the_teachers_masks_and_names_from_photos_alone(
    student, tiny_model, shapes, tmp_path
):
    teacher, photos = tmp_path / "teacher", shutil.copytree(shapes.parent / "train", tmp_path / "p")
    tiny_model.with_examples(shapes).save(teacher)
    run = owseg.train(
        photos, tmp_path / "run", distil=teacher, init=student, steps=2, settings=QUICK
    )
    training = json.loads((run.model / "model.json").read_bytes())["training"]
    assert (training["objects"], training["settings"]["distil"]) == (8, "teacher")
    assert set(owseg.load(run.model).classes) >= {"disc", "square"}
    shutil.rmtree(teacher)
    assert owseg.train(photos, tmp_path / "run", resume=True) == run


def test_a_new_run_takes_no_labels_from_a_stopped_one(student, tiny_run, shapes, tmp_path):
    owseg.predict(shapes.parent / "train/0.png", tmp_path / "labels", model=tiny_run.model)
    options = {"distil": tiny_run.model, "init": student, "steps": 1, "settings": QUICK}
    with pytest.raises(owseg.UsageError, match="resume=True"):
        owseg.train(shapes.parent / "train", tmp_path, **options)
    with pytest.raises(owseg.UsageError, match="takes a folder of photos"):
        owseg.train(shapes, tmp_path / "other", **options)


def test_the_teachers_labels_are_upright_whatever_exif_says(student, tiny_run, shapes, tmp_path):
    (tmp_path / "photos").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = Image.open(shapes.parent / "train/0.png").transpose(Image.Transpose.ROTATE_90)
    turned.save(tmp_path / "photos/0.png", exif=exif)
    options = {"distil": tiny_run.model, "init": student, "steps": 1, "settings": QUICK}
    run = owseg.train(tmp_path / "photos", tmp_path / "run", exif="ignore", **options)
    # Resuming refuses labels or photos that are read otherwise than before.
    assert owseg.train(tmp_path / "photos", tmp_path / "run", resume=True) == run


def test_resuming_refuses_other_photos(student, tiny_run, shapes, tmp_path):
    photos, output = shutil.copytree(shapes.parent / "train", tmp_path / "p"), tmp_path / "run"
    (photos / "damaged.png").write_bytes(b"no photo")
    options = {"distil": tiny_run.model, "init": student, "steps": 1, "settings": QUICK}
    run = owseg.train(photos, output, **options)
    assert owseg.train(photos, output, resume=True) == run
    with pytest.raises(owseg.UsageError, match=r"cannot be resumed with .* it lacks 0\.png"):
        owseg.train(shapes.parent / "train", output, resume=True)
    shutil.copy(photos / "0.png", photos / "9.png")
    with pytest.raises(owseg.UsageError, match=r"9\.png is new"):
        owseg.train(photos, output, resume=True)

    # A run that stopped before its first checkpoint would otherwise learn from both folders.
    stopped = shutil.copytree(output / "labels", tmp_path / "stopped/labels").parent
    with pytest.raises(owseg.UsageError, match=r"it lacks 0\.png"):
        owseg.train(shapes.parent / "train", stopped, resume=True, **options)


def test_a_recipe_finds_the_encoder_of_fast_without_an_initial_model(shapes, tmp_path):
    settings = QUICK | {"encoders": ["owseg-conv"], "image_size": 64, "width": 8, "parts": "none"}
    run = owseg.train(shapes, tmp_path, steps=1, settings=settings)
    assert (run.model / "encoders/owseg-conv/model.safetensors").is_file()


def test_a_trained_encoder_becomes_the_models_own_frozen_one(
    student, shapes, tmp_path, monkeypatch
):
    settings = QUICK | {"trained_stages": 4, "pretrained_rate": 10, "names": False}
    run = owseg.train(shapes, tmp_path, init=student, steps=4, settings=settings)
    steps = list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    assert steps[-1]["imitation"] < steps[0]["imitation"]
    (folder,) = (run.model / "encoders").iterdir()
    trained = load_file(tmp_path / "last/model.safetensors")["pyramid.pretrained.encoder.positions"]
    assert trained.any()
    assert torch.equal(load_file(folder / "model.safetensors")["encoder.positions"], trained)

    photo = shapes.parent / "train/0.png"
    kept, last = (owseg.load(each, precision="float32") for each in (run.model, tmp_path / "last"))
    assert kept.settings.trained_stages == 0
    np.testing.assert_allclose(kept.predict(photo, 5).scores, last.predict(photo, 5).scores, 1e-4)
    assert len(kept.encode(photo).prompt(points=[(20, 20)]))

    # Scoring it on another device gives other int8 ranges, as other photos do here.
    monkeypatch.setattr("owseg.training.trained_encoder.CALIBRATION_PHOTOS", 1)
    owseg.train(shapes, tmp_path, val=shapes, resume=True)
    assert owseg.load(run.model, precision="float32").digest == kept.digest
