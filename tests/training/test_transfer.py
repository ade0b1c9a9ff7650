"""Starting from the weights of another network."""

import pytest
import torch
from safetensors.torch import load_file

import owseg
from owseg.core.errors import InputError, UsageError

STILL = {"learning_rate": 1e-9, "transfer": True, "choose_min_score": False}
TOIS = {"scenes": 0, "heads": 2, "queries": 8, "precision": "float32"}


def weights(run):
    return load_file(run.model / "model.safetensors")


def test_tois_takes_the_pyramid_and_dense_head_of_udos(tiny_run, tiny_settings, shapes, tmp_path):
    settings = tiny_settings | TOIS | STILL
    options = {"recipe": "tois-open-world", "init": tiny_run.model, "steps": 1}
    run = owseg.train(shapes, tmp_path, settings=settings, val=shapes, **options)
    given, taken = weights(tiny_run), weights(run)
    shared = [name for name in given if name.startswith(("pyramid.", "part_head."))]
    assert len(shared) > 50
    for name in shared:
        torch.testing.assert_close(taken[name.replace("part_head.", "start.head.")], given[name])
    assert run.before is None


def test_an_encoder_is_left_out_only_on_request(tiny_run, tiny_settings, shapes, tmp_path):
    settings = tiny_settings | STILL | {"encoders": tiny_settings["encoders"][:1]}
    options = {"recipe": "udos", "init": tiny_run.model, "steps": 1}
    with pytest.raises(InputError, match="do not fit these settings"):
        owseg.train(shapes, tmp_path / "a", settings=settings | {"transfer": False}, **options)
    taken = weights(owseg.train(shapes, tmp_path / "b", settings=settings, **options))
    given = weights(tiny_run)
    assert given.keys() - taken.keys() == {"pyramid.laterals.5.weight", "pyramid.laterals.5.bias"}
    torch.testing.assert_close(taken, {name: given[name] for name in taken})


def test_weights_of_which_none_fit_are_refused(tiny_run, tiny_settings, shapes, tmp_path):
    settings = tiny_settings | TOIS | STILL | {"width": 8, "query_start": "learned"}
    with pytest.raises(UsageError, match=r"No weights of .* fit this network"):
        owseg.train(
            shapes, tmp_path, recipe="tois-open-world", init=tiny_run.model, settings=settings
        )
