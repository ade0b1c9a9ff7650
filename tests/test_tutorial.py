import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from owseg.cli.main import main

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def test_the_tutorials_commands(shapes, tiny_run, tmp_path, monkeypatch, capsys):
    """A tiny model stands in for the shipped one, and the steps are few."""
    shutil.copytree(tiny_run.model, tmp_path / "shipped/default")
    monkeypatch.setattr("owseg.inference.model_folder.SHIPPED", tmp_path / "shipped")
    shutil.copytree(shapes.parent / "train", tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"```sh\nowseg (.*)\n```", TUTORIAL.read_text())
    assert [each.split()[0] for each in commands] == [
        "predict",
        "check",
        "train",
        "train",
        "predict",
    ]
    for command in map(shlex.split, commands):
        with pytest.raises(SystemExit, match="0"):
            main(command + ["--steps", "6"] * (command[0] == "train"))
    assert re.search(r"before +after\nAP +\d+\.\d+ +\d+\.\d+", capsys.readouterr().out)
    training = json.loads(Path("run/last/model.json").read_bytes())["training"]
    assert (training["init"], training["images"], training["steps"]) == ("default", 3, 6)
    assert len(json.loads(Path("second/instances.json").read_bytes())["annotations"]) == 8
    assert Path("run/curves.png").is_file()
