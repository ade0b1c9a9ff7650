"""What the plain installation holds, and how it refuses what it lacks."""

import re
import shlex
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "src/owseg"


def files_in(folder):
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in files if "__pycache__" not in path.parts and path.name[0] != "."}


def test_it_has_no_torch_and_takes_at_most_450_mb(light):
    assert not list(light.site_packages.glob("*torch*"))
    assert sum(path.stat().st_size for path in light.site_packages.rglob("*")) <= 450 * 10**6


def test_the_wheel_holds_the_models_the_graphs_and_the_pages(light):
    installed = files_in(light.site_packages / "owseg")
    assert installed == files_in(SOURCE)
    assert {".safetensors", ".js", ".html", ".toml"} <= {path.suffix for path in installed}
    assert any("graphs" in path.parts for path in installed)


def test_every_verb_has_its_help(light):
    script = """
from contextlib import suppress
from owseg.cli.main import app, get_group, main
for verb in get_group(app).commands:
    with suppress(SystemExit):
        main([verb, "--help"])
"""
    out, _ = light.run("python", "-c", script, environment={"TERM": "dumb"})
    verbs = "predict label serve evaluate train parts check convert view export"
    assert re.findall(r"Usage: owseg (\w+)", out) == verbs.split()


@pytest.mark.parametrize(
    ("command", "extra", "environment"),
    [
        ("train a.json", "train", {}),
        ("parts a.json", "train", {}),
        ("export", "train", {}),
        ("predict {photo} --device cuda", "train", {}),
        ("predict {photo}", "train", {"WORLD_SIZE": "2", "RANK": "0"}),
        ("predict {clip}", "video", {}),
    ],
)
def test_what_needs_an_extra_gets_one_line(light, shapes, tmp_path, command, extra, environment):
    (tmp_path / "a.mp4").write_bytes(b"\0\0\0\x18ftypmp42")
    names = {"photo": shapes.parent / "train/0.png", "clip": tmp_path / "a.mp4"}
    arguments = [each.format(**names) for each in command.split()]
    out, err = light.run(
        "owseg", *arguments, "-o", tmp_path / "out", code=2, environment=environment
    )
    (line,) = err.splitlines()
    mend = shlex.split(line.partition(f"needs the {extra} extra: ")[2])
    assert mend == [str(light.python), "-m", "pip", "install", f"owseg[{extra}]"]
    assert not out
    assert not (tmp_path / "out").exists()


def test_python_refuses_only_the_call(light):
    script = """
from owseg import *
try:
    train("a.json", "run")
except UsageError as error:
    print(error)
"""
    assert light.run("python", "-c", script)[0].startswith("Training needs the train extra")
