import pytest

from browsers import chromium, window
from labeller import Labeller


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="module")
def profile(browser):
    """Tests can share a profile, since the page stores all that it keeps by project."""
    with window(browser) as opened:
        yield opened


@pytest.fixture
def context(profile):
    yield profile
    for page in profile.pages:
        page.close()


@pytest.fixture
def user(api, context):
    """Someone on the first photo of the `api` fixture's project."""
    return Labeller(context, api.link)
