import pytest
from huggingface_hub import constants

from owseg import InputError
from owseg.core.hub import fetch


@pytest.fixture
def offline_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path


def test_with_no_network_and_no_cache_it_says_what_to_download(offline_cache):
    with pytest.raises(InputError, match=r"hf download a/net config\.json.*hf download b/net"):
        fetch(["a/net", "b/net"], ["config.json"])


def test_a_folder_that_lacks_the_files_is_named(tmp_path):
    with pytest.raises(InputError, match=r"neither a folder with config\.json"):
        fetch([str(tmp_path)], ["config.json"])


def test_a_cached_download_works_offline(offline_cache):
    repository, commit = offline_cache / "models--someone--net", "a" * 40
    snapshot = repository / "snapshots" / commit
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    assert fetch(["someone/net"], ["config.json"]) == [snapshot]
