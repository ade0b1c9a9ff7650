"""When the machine or a file is at fault, the message names the true cause."""

import errno
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import owseg
from owseg.cli.main import main
from owseg.core.errors import is_out_of_memory
from owseg.inference.model_folder import SHIPPED

DEEP = 5000


@pytest.fixture
def failure(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder, and return its complaint."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(each) for each in arguments])
        assert stop.value.code in (1, 2)
        return capsys.readouterr().err

    return run


@pytest.fixture
def photo(shapes):
    return shapes.parent / "train/0.png"


@pytest.mark.parametrize("allocate", [np.empty, torch.empty, bytearray])
def test_each_library_s_failed_allocation_is_recognised(allocate):
    with pytest.raises((MemoryError, RuntimeError)) as raised:
        allocate(2**58)
    assert is_out_of_memory(raised.value)


@pytest.mark.parametrize(
    ("target", "error"),
    [
        ("onnxruntime.InferenceSession", Exception("During initialization: std::bad_alloc")),
        ("onnxruntime.InferenceSession.run", Exception("Failed to allocate memory for buffer")),
        ("onnxruntime.InferenceSession.run", MemoryError()),
        ("owseg.inference.weight_files.safe_open", OSError(errno.ENOMEM, "Cannot allocate memory")),
    ],
)
def test_lack_of_memory_is_not_called_damage(failure, photo, monkeypatch, target, error):
    monkeypatch.setattr(target, Mock(side_effect=error))
    said = failure("predict", photo, "-o", "out", "--model", "fast", "--device", "cpu")
    assert "not enough memory" in said
    assert "damaged" not in said


def test_a_file_s_name_is_not_taken_for_a_lack_of_memory(failure):
    assert "not enough memory" not in failure("check", "out of memory.json")
    assert not is_out_of_memory(FileNotFoundError(errno.ENOENT, "No such file", "out of memory"))


def test_trained_weights_that_were_overwritten_are_named(tmp_path):
    weights = shutil.copytree(SHIPPED / "fast", tmp_path / "model") / "model.safetensors"
    tensors = load_file(weights)
    next(each for each in tensors.values() if each.dtype.kind == "f").fill(np.nan)
    save_file(tensors, weights)
    with pytest.raises(owseg.InputError, match=r"model/model\.safetensors is damaged"):
        owseg.load(weights.parent, device="cpu")


@pytest.mark.parametrize(
    "command",
    [
        "predict {photo} -o out --model link",
        "predict {photo} -o out --model link/model",
        "predict {photo} -o link/out --model fast",
        "convert {data} -o link/a/b --format coco",
        "train {data} -o out --recipe link",
        "train {data} -o out --init link",
        "evaluate {data} --model fast --plot link/recall.png",
    ],
)
def test_a_dangling_link_is_called_one(failure, tmp_path, shapes, photo, command):
    (tmp_path / "link").symlink_to("unplugged/disk")
    said = failure(*(each.format(photo=photo, data=shapes) for each in command.split()))
    assert said == "owseg: link is a link to unplugged/disk, which does not exist.\n"
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ("seed = " + "[" * DEEP + "]" * DEEP, "deep.toml is nested too deeply"),
        ("seed = " + "{a = " * DEEP + "1" + "}" * DEEP, "deep.toml is nested too deeply"),
        ("method" + ".a" * 1100 + " = 1", "There is no method"),
    ],
    ids=["lists", "tables", "dotted keys"],
)
def test_a_deeply_nested_recipe_gets_one_line(failure, tmp_path, shapes, recipe, cause):
    (tmp_path / "deep.toml").write_text(recipe)
    (line,) = failure("train", shapes, "-o", "out", "--recipe", "deep.toml").splitlines()
    assert cause in line


def test_a_deeply_nested_setting_gets_one_line(failure, shapes):
    said = failure("train", shapes, "-o", "out", "--set", "seed=" + "[" * DEEP + "]" * DEEP)
    assert said.startswith("owseg: --set seed: write a list")


def test_a_tile_size_does_not_silently_overrule_no_tile(failure, photo):
    assert "not both" in failure("predict", photo, "-o", "out", "--no-tile", "--tile-size", 512)
