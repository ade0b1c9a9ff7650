from contextlib import contextmanager

import pytest

from client import Client
from fake_model import FakeModel, draw_photos
from owseg.app.label import serving


@pytest.fixture
def shapes(tmp_path):
    """A folder of four photos for the fake model."""
    draw_photos(tmp_path / "photos", 4)
    return tmp_path / "photos"


@pytest.fixture
def serve(tmp_path):
    """Return a context manager that serves tmp_path/project, and yields a client of it."""

    @contextmanager
    def session(sources=(), output=tmp_path / "project", model=None, **options):
        with serving(sources, output, model=model or FakeModel(), **options) as links:
            client = Client(links.page)
            client.once = links.once
            with client.http:
                yield client

    return session


@pytest.fixture
def api(serve, shapes):
    """A client of a new project with the classes disc, square and dot, on its first photo."""
    with serve(shapes, classes="disc,square,dot") as client:
        client.open(1)
        yield client
