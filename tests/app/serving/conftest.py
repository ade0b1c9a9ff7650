from contextlib import ExitStack

import httpx
import pytest

from fake_model import FakeModel
from owseg.app.serving.serve import serving


class PredictingModel(FakeModel):
    """`asked` lists the options of each prediction."""

    batch_size, classes = 1, property(lambda _: {})

    def __init__(self):
        super().__init__()
        self.__dict__["asked"] = []

    def predict(self, image, *_, **options):
        self.asked.append(options)
        return self.encode(image).objects()


@pytest.fixture
def model():
    return PredictingModel()


@pytest.fixture
def start(model, monkeypatch):
    """Return a function that starts `serve`, and returns a client of it."""
    for name in ("OWSEG_TOKEN", "LABEL_STUDIO_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:

        def client(port=0, **options):
            address = stack.enter_context(serving(lambda: model, port=port, **options))
            model.encoded.clear()
            http = httpx.Client(base_url=address, timeout=120, trust_env=False, verify=False)
            return stack.enter_context(http)

        yield client


@pytest.fixture
def photo(shapes):
    """A red disc, a blue square whose box is (194, 42, 254, 102), and a green dot."""
    return (shapes / "000.png").read_bytes()
