"""The installations under test, which `make test-light` makes from the wheel.

The tests run in the development environment and start their programs, so nothing is added to them.
"""

import os
import subprocess
from pathlib import Path

import pytest

from builders import write_shapes

ROOT = Path(__file__).parents[1]


class Installation:
    """Runs the programs of the environment, away from the source tree."""

    def __init__(self, venv, folder):
        assert venv.is_dir(), "Run these tests with `make test-light`."
        self.python = venv / "bin/python"
        (self.site_packages,) = venv.glob("lib/*/site-packages")
        self._folder = folder
        self._environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

    def start(self, program, *arguments, environment=(), **options):
        return subprocess.Popen(
            [self.python.with_name(program), *map(str, arguments)],
            cwd=self._folder,
            env=self._environment | dict(environment),
            text=True,
            stdout=subprocess.PIPE,
            **options,
        )

    def run(self, program, *arguments, code=0, environment=()):
        """Return what the program printed to standard output and error, if it exits with `code`."""
        process = self.start(program, *arguments, environment=environment, stderr=subprocess.PIPE)
        out, err = process.communicate(timeout=900)
        assert process.returncode == code, err
        return out, err


@pytest.fixture(scope="session")
def light(tmp_path_factory):
    """The plain installation."""
    return Installation(ROOT / ".venv-light", tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def newest(tmp_path_factory):
    """An installation with the video extra, on the newest Python."""
    return Installation(ROOT / ".venv-newest", tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A COCO file of two photos, each of a square and a disc."""
    return write_shapes(tmp_path_factory.mktemp("shapes"), count=2)
