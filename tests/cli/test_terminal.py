import json
from inspect import signature

import pytest
from typer.main import get_group

import owseg
from owseg.cli.main import app, flags, main
from owseg.cli.options import COMMAND_ONLY
from owseg.cli.terminal import with_flags
from owseg.core.errors import InputError
from owseg.core.progress import log
from owseg.datasets.loading import Reading


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("`min_score` is too high", "--min-score is too high"),
        ('Pass `exif="ignore"` or `resume=True`.', "Pass --exif ignore or --resume."),
        ("`photos=False`, `formats`, `settings`, `output`", "--no-photos, --format, --set, -o"),
        ("`tile=True` or `tile=512`", "--tile or --tile-size 512"),
        ("The model is `default`.", "The model is `default`."),
    ],
)
def test_arguments_become_flags(python, command):
    assert with_flags(python, flags()) == command


def test_control_characters_are_shown_as_text(tmp_path, capsys, caplog):
    name = "\x1b]0;title\x07\x9b2J\r\u202e[red]é"
    shown = r"\x1b]0;title\x07\x9b2J\r\u202e[red]é"
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 9}],
        "categories": [{"id": 1, "name": name}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [[1, 1, 8, 1, 8, 8]]}],
    }
    (tmp_path / "a.json").write_text(json.dumps(content))
    for arguments in (["check", str(tmp_path / "a.json")], ["check", name]):
        with pytest.raises(SystemExit):
            main(arguments)
    out, err = capsys.readouterr()
    log.warning("%s", name)
    for text in (out, err, caplog.text, str(InputError(name))):
        assert shown in text
        assert "\x1b" not in text


def test_every_option_is_an_argument_of_its_python_verb():
    """Commands forward their options by name, which no type checker follows."""
    for name, command in get_group(app).commands.items():
        accepted = signature(getattr(owseg, name)).parameters
        known = {*accepted, *COMMAND_ONLY, "changes"}
        known |= Reading.__annotations__.keys() if "reading" in accepted else set()
        assert {option.name for option in command.params} <= known, name
