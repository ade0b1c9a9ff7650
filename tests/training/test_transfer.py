"""Starting from the weights of another network."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import owseg
from owseg.core.errors import UsageError
from owseg.datasets.loading import read_dataset

STILL = {"learning_rate": 1e-9, "choose_min_score": False}
TOIS = {"scenes": 0, "heads": 2, "queries": 8, "precision": "float32"}


def shared(settings):
    return {key: settings[key] for key in ("encoders", "image_size", "width", "parts")}


def weights(run):
    return load_file(run.model / "model.safetensors")


def test_tois_takes_the_pyramid_and_dense_head_of_owsegnet(
    tiny_run, tiny_settings, shapes, tmp_path
):
    settings = shared(tiny_settings) | TOIS | STILL
    options = {"recipe": "tois-open-world", "init": tiny_run.model, "steps": 1}
    run = owseg.train(shapes, tmp_path, settings=settings, val=shapes, **options)
    given, taken = weights(tiny_run), weights(run)
    names = [name for name in given if name.startswith(("pyramid.", "part_head."))]
    assert len(names) > 50
    for name in names:
        torch.testing.assert_close(taken[name.replace("part_head.", "start.head.")], given[name])
    assert run.before is None


def test_an_encoder_is_left_out(tiny_run, tiny_settings, shapes, tmp_path):
    settings = tiny_settings | STILL | {"encoders": tiny_settings["encoders"][:1]}
    options = {"recipe": "udos", "init": tiny_run.model, "steps": 1}
    taken = weights(owseg.train(shapes, tmp_path / "b", settings=settings, **options))
    given = weights(tiny_run)
    assert given.keys() - taken.keys() == {"pyramid.laterals.5.weight", "pyramid.laterals.5.bias"}
    torch.testing.assert_close(taken, {name: given[name] for name in taken})


def test_an_added_encoder_changes_nothing_until_it_is_learned(
    tiny_run, tiny_model, tiny_settings, tiny_dino, shapes, tmp_path
):
    further = shutil.copytree(tiny_dino, tmp_path / "further")
    settings = {"encoders": [*tiny_settings["encoders"], str(further)], "keep_better": False}
    run = owseg.train(shapes, tmp_path / "run", init=tiny_run.model, steps=2, settings=settings)
    photo = read_dataset(shapes, photos=True).samples[0].photo()
    first = owseg.load(tmp_path / "run/first", device="cpu", precision="float32")
    given, taken = (model.predict(photo, proposals=5) for model in (tiny_model, first))
    assert taken.masks.counts == given.masks.counts
    assert taken.scores == pytest.approx(given.scores)
    assert weights(run)["pyramid.laterals.6.weight"].abs().min() > 0


def test_a_second_sam_is_refused(tiny_run, tiny_settings, shapes, tmp_path):
    further = shutil.copytree(tiny_settings["encoders"][0], tmp_path / "further")
    settings = {"encoders": [*tiny_settings["encoders"], str(further)]}
    with pytest.raises(UsageError, match="only DINOv2 may occur twice"):
        owseg.train(shapes, tmp_path / "run", init=tiny_run.model, settings=settings)


def test_another_encoder_in_place_of_a_learned_one_is_refused(
    tiny_run, tiny_settings, tiny_dino, shapes, tmp_path
):
    other = shutil.copytree(tiny_dino, tmp_path / "other")
    doubled = {name: 2 * each for name, each in load_file(other / "model.safetensors").items()}
    save_file(doubled, other / "model.safetensors")
    settings = {"encoders": [tiny_settings["encoders"][0], str(other)]}
    with pytest.raises(UsageError, match=r"Keep that list, and add .*other after it"):
        owseg.train(shapes, tmp_path / "run", init=tiny_run.model, settings=settings)


def test_weights_of_which_none_fit_are_refused(tiny_run, tiny_settings, shapes, tmp_path):
    settings = shared(tiny_settings) | TOIS | STILL | {"width": 8, "query_start": "learned"}
    with pytest.raises(UsageError, match=r"whose method is owsegnet, do not fit this network"):
        owseg.train(
            shapes, tmp_path, recipe="tois-open-world", init=tiny_run.model, settings=settings
        )
