import pytest

from browsers import chromium, window
from labeller import Labeller


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def context(browser):
    with window(browser) as opened:
        yield opened


@pytest.fixture
def user(api, context):
    """Someone on the first photo of the `api` fixture's project."""
    return Labeller(context, api.link)
