import json
import subprocess
import sys

import pytest

from owseg.cli.main import main


@pytest.fixture
def owseg_command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run


def test_help_parts_and_scoring_a_file_need_no_torch(shapes, tmp_path):
    script = "import sys; sys.modules['torch'] = None; from owseg.cli.main import main; main()"
    for arguments, expected in (
        (["--help"], "predict"),
        (["parts", shapes, "-o", tmp_path, "--source", "grid"], "Images:   4"),
        (["evaluate", shapes, "--predictions", shapes], "Protocol: oln"),
    ):
        command = [sys.executable, "-c", script, *arguments]
        assert (
            expected in subprocess.run(command, capture_output=True, text=True, check=True).stdout
        )


def test_train_predict_evaluate(owseg_command, shapes, tiny_sam, tmp_path):
    changes = [f"encoders=['{tiny_sam}']", "image_size=64", "width=8", "grouping=false"]
    options = [f"--set={change}" for change in changes]
    code, out, err = owseg_command("train", shapes.parent, "-o", tmp_path, "--steps", 2, *options)
    assert (code, out) == (0, f"Steps: 2\nModel: {tmp_path / 'model'}\n")
    assert "Training: 2/2" in err

    photos, results = shapes.parent / "train", tmp_path / "out"
    code, out, err = owseg_command(
        "predict", photos, "-o", results, "--model", tmp_path, "--proposals", 3
    )
    assert code == 0
    assert str(results / "index.html") in out
    assert "Segmenting: 4/4" in err

    code, out, _ = owseg_command(
        "evaluate",
        shapes,
        "--predictions",
        results / "instances.json",
        "--protocol",
        "udos",
        "--json",
    )
    scores = json.loads(out)
    assert (code, scores["protocol"], scores["images"]) == (0, "udos", 4)
    assert {"AR@1", "AR@10", "AR@100", "AR@300", "AR@1000", "AR_small", "AP"} <= set(scores["mask"])


def test_convert_joins_datasets_and_prints_new_class_ids(owseg_command, shapes, tmp_path):
    options = "--format", "yolo", "--format", "coco", "--classes", "disc,square", "--tolerance", 1
    code, out, _ = owseg_command("convert", shapes, shapes, "-o", tmp_path, *options)
    assert (code, out.splitlines()[0]) == (0, "Images:   8")
    table = [line.split() for line in out.splitlines()[2:5]]
    assert table == [["Id", "YOLO", "Class"], ["1", "0", "disc"], ["2", "1", "square"]]


def test_check_convert_view(owseg_command, shapes, tmp_path):
    code, out, _ = owseg_command("convert", shapes, "-o", tmp_path, "--format", "yolo")
    assert (code, out) == (0, f"Images:   4\nMasks:    8\nyolo: {tmp_path / 'yolo'}\n")
    code, out, _ = owseg_command("check", tmp_path, "--json")
    assert (code, [json.loads(out)[key] for key in ("images", "instances", "problems")]) == (
        0,
        [4, 8, []],
    )
    (tmp_path / "yolo/images/2.png").unlink()
    code, out, _ = owseg_command("check", tmp_path)
    assert (code, "1 errors" in out, "2.txt, image 2.jpg: its photo is not in" in out) == (
        1,
        True,
        True,
    )
    code, out, err = owseg_command("view", tmp_path / "yolo", "-o", tmp_path / "page")
    assert (code, out) == (1, f"Images:   3\nPage:     {tmp_path / 'page/index.html'}\n")
    assert "Skipped" in err


def test_a_skipped_file_is_named_and_the_exit_code_is_1(owseg_command, shapes, tiny_run, tmp_path):
    (tmp_path / "bad.jpg").touch()
    sources = [tmp_path / "bad.jpg", shapes.parent / "train" / "0.png"]
    code, out, err = owseg_command(
        "predict", *sources, "-o", tmp_path / "out", "--model", tiny_run.model
    )
    assert code == 1
    assert "bad.jpg is not an image" in err
    assert "Images:   1 (1 skipped)" in out


@pytest.mark.parametrize(
    ("arguments", "expected_code", "cause"),
    [
        ("predict nothing.jpg -o out", 1, "nothing.jpg was not found"),
        ("predict a.jpg -o out --proposals 0", 2, "from 1 to 1500"),
        ("predict a.jpg -o out --min-score 50", 2, "from 0 to 1"),
        ("predict a.jpg -o out --format xyz", 2, "no format 'xyz'"),
        ("evaluate a.json", 2, "either --model or --predictions"),
        ("evaluate a.json --predictions b.json", 1, "a.json cannot be read"),
        ("evaluate a.json --predictions b.json --protocol coco", 2, "oln, udos, ldet"),
        ("evaluate a.json --predictions b.json --proposals many", 2, "whole number or `all`"),
        ("train a.json -o run --set epoks=3", 2, "epoks: no such setting"),
        ("train a.json -o run --set epochs", 2, "KEY=VALUE"),
        (
            "train a.json -o run --recipe nope",
            2,
            "one of the recipes: accurate, affinity, distil, fast, fine-tune",
        ),
        ("train a.json -o run --set parts=slic", 2, "selective-search, mcg, grid"),
        ("train a.json -o run --recipe udos-paper --set finest_stride=8", 2, "needs 4 sizes"),
        ("train a.json -o run --recipe maskrcnn-paper --set class_score=none", 2, "must rank"),
        ("train a.json -o run --recipe maskrcnn-ss-paper --set parts=none", 2, "set parts too"),
        ("convert a.json -o out", 2, "--format at least once"),
        ("check a.zip", 1, "Unpack it"),
        ("check . --exif maybe", 2, "'apply' or 'ignore'"),
        ("view .", 1, "holds no annotations"),
        ("evaluate a.json --predictions b.json --plot a.txt", 2, ".png, .svg"),
        ("parts a.json -o out", 1, "a.json cannot be read"),
        ("parts a.json -o out --source slic", 2, "neither a COCO file nor a source"),
        ("parts a.json -o out --workers 0", 2, "at least 1"),
        ("parts a.json -o out --set part_min_area=0.5", 2, "below part_max_area"),
    ],
)
def test_a_mistake_gets_a_short_message(
    owseg_command, tmp_path, monkeypatch, arguments, expected_code, cause
):
    monkeypatch.chdir(tmp_path)
    code, out, err = owseg_command(*arguments.split())
    assert (code, out) == (expected_code, "")
    assert cause in err
    assert len(err.splitlines()) <= 2
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_a_terminated_command_leaves_no_hidden_copies(shapes, tmp_path):
    script = """
import signal
from owseg.cli.main import main
from owseg.formats.writers import Exporter
Exporter.finish = lambda _: signal.raise_signal(signal.SIGTERM)
main()
"""
    arguments = ["convert", shapes, "-o", tmp_path / "out", "--format", "labelme"]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 143
    assert not (tmp_path / "out").exists()
