import _thread
import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import httpx
import pytest
import yaml

from client import Client
from owseg.cli.main import main

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


def label_every_photo(first_link):
    """Do over HTTP what the reader does in the browser, and then press Ctrl-C."""
    try:
        redirect = httpx.get(first_link, timeout=120, trust_env=False)
        user = Client(str(redirect.url.join(redirect.headers["location"])))
        shape = user.call("POST", "/classes", {"name": "shape"})["chosen"]
        for photo in range(1, 5):
            user.open(photo)
            user.edit("name", ids=user.ids(), class_=shape)
            user.edit("finish")
    finally:
        _thread.interrupt_main()


@pytest.fixture
def ctrl_c():
    """A shell's background job ignores Ctrl-C, and the server would then never stop."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.mark.usefixtures("with_curves")
def test_the_tutorials_commands(shapes, tiny_run, tmp_path, monkeypatch, capsys, ctrl_c):
    """A tiny model stands in for the shipped one, and the steps are few."""
    shutil.copytree(tiny_run.model, tmp_path / "shipped/default")
    monkeypatch.setattr("owseg.inference.model_folder.SHIPPED", tmp_path / "shipped")
    monkeypatch.setattr("webbrowser.open", label_every_photo)
    shutil.copytree(shapes.parent / "train", tmp_path / "photos")
    shutil.copytree(shapes.parent / "train", tmp_path / "more-photos")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"```sh\nowseg (.*)\n```", TUTORIAL.read_text())
    verbs = [each.split()[0] for each in commands]
    assert verbs == ["label", "convert", "predict", "train", "train", "predict"]
    for command in map(shlex.split, commands):
        with pytest.raises(SystemExit, match="0"):
            main(command + ["--steps", "6"] * (command[0] == "train"))
    assert yaml.safe_load(Path("dataset/yolo/data.yaml").read_bytes())["names"] == {0: "shape"}
    assert yaml.safe_load(Path("named/yolo/data.yaml").read_bytes())["names"] == {0: "shape"}
    report = r"before +after\n(.+\n){3}Mask AP, out of 100 +\d+\.\d+ +\d+\.\d+"
    assert re.search(report, capsys.readouterr().out)
    training = json.loads(Path("run/last/model.json").read_bytes())["training"]
    assert (training["init"], training["images"], training["steps"]) == ("default", 3, 6)
    assert len(json.loads(Path("found/instances.json").read_bytes())["annotations"]) == 8
    assert Path("run/curves.png").is_file()
