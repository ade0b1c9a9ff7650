import tarfile
from pathlib import Path

import pytest

INPUTS = ("data", "encoders")


@pytest.fixture(scope="module")
def unpacked(request, tmp_path_factory):
    """The archive of the test module's VERSION, beside version 1's photos and tiny encoders."""
    folder, version = tmp_path_factory.mktemp("stored"), request.module.VERSION
    for each in {1, version}:
        with tarfile.open(Path(__file__).with_name(f"version-{each}.tar.xz")) as archive:
            members = [m for m in archive if each == version or m.name.startswith(INPUTS)]
            archive.extractall(folder, members, filter="data")
    return folder


@pytest.fixture(autouse=True)
def _in_the_archive(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)
