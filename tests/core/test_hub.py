import hashlib
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from huggingface_hub import constants, errors

import owseg
from owseg import InputError
from owseg.core.storage.hub import PINS, Pin, fetch, revision_of
from owseg.inference.model_folder import RECORD, SHIPPED, read_record

FILES = ["config.json", "model.safetensors"]
OLD, NEW = "c" * 40, "a" * 40
OLD_HASH = hashlib.sha256(b"old").hexdigest()


@pytest.fixture(autouse=True)
def _offline_with_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))


def cache(revision, weights, is_main=False, files=FILES):
    """Store a/net as the Hub's client does. A download by commit writes no branch."""
    repository = Path(constants.HF_HUB_CACHE, "models--a--net")
    snapshot = repository / "snapshots" / revision
    snapshot.mkdir(parents=True, exist_ok=True)
    for file in files:
        (snapshot / file).write_text(weights)
    if is_main:
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(revision)
    return snapshot


@pytest.fixture
def requests(monkeypatch):
    """Stand in for a Hub on which a/net has got new weights, and list the revisions asked for."""
    asked = []

    def download(name, file, revision):
        asked.append(revision)
        weights = "old" if revision == OLD else "new"
        return cache(revision or NEW, weights, is_main=not revision, files=[file]) / file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return asked


def test_the_encoders_of_the_shipped_models_are_pinned():
    for record in (read_record(path.parent) for path in SHIPPED.glob(f"*/{RECORD}")):
        fetched = {k: v for k, v in record.encoders.items() if k not in record.own_encoders}
        assert {name: PINS[name].sha256 for name in fetched} == fetched


def test_the_encoder_that_fast_brings_is_the_one_that_its_record_names():
    ((name, sha256),) = read_record(SHIPPED / "fast").encoders.items()
    weights = SHIPPED / "fast/encoders" / name / "model.safetensors"
    assert hashlib.sha256(weights.read_bytes()).hexdigest() == sha256


@pytest.mark.parametrize("recorded", [None, {"a/net": Pin(sha256=OLD_HASH)}])
def test_a_pinned_commit_is_downloaded_once_whatever_is_latest(requests, monkeypatch, recorded):
    monkeypatch.setitem(PINS, "a/net", Pin(OLD, OLD_HASH))
    cache(NEW, "new", is_main=True)
    for _ in range(2):
        (folder,) = fetch(["a/net"], FILES, recorded)
        assert (folder / "model.safetensors").read_text() == "old"
    assert requests == [OLD, OLD]


def test_a_large_download_states_its_size_for_a_model_that_recorded_it(
    requests, monkeypatch, caplog
):
    monkeypatch.setitem(PINS, "a/net", Pin(OLD, OLD_HASH, megabytes=346))
    with caplog.at_level("INFO", "owseg"):
        fetch(["a/net"], FILES, {"a/net": Pin(OLD, OLD_HASH)})
    assert "Downloading a/net (346 MB)" in caplog.text


def test_the_commit_that_a_model_recorded_comes_before_ours(requests, monkeypatch):
    monkeypatch.setitem(PINS, "a/net", Pin(OLD, OLD_HASH))
    (folder,) = fetch(["a/net"], FILES, {"a/net": Pin(NEW, "0" * 64)})
    assert revision_of("a/net", folder) == NEW


def test_without_a_pin_all_files_come_from_the_latest_commit(requests):
    (folder,) = fetch(["a/net"], FILES)
    assert (requests, revision_of("a/net", folder)) == ([None, NEW], NEW)


@pytest.mark.parametrize(
    "pin", [Pin(), Pin(OLD, OLD_HASH), Pin(NEW, OLD_HASH), Pin(None, OLD_HASH)]
)
@pytest.mark.parametrize("is_main", [False, True])
def test_a_cache_that_was_filled_by_commit_or_by_branch_works_offline(pin, is_main):
    snapshot = cache(OLD, "old", is_main)
    cache("0" * 40, "half a download", files=FILES[:1])
    assert fetch(["a/net"], FILES, {"a/net": pin}) == [snapshot]


def test_of_several_cached_commits_the_hash_chooses_and_else_the_branch():
    new, old = cache(NEW, "new"), cache(OLD, "old", is_main=True)
    assert fetch(["a/net"], FILES) == [old]
    cache(NEW, "new", is_main=True)
    assert fetch(["a/net"], FILES) == [new]
    assert fetch(["a/net"], FILES, {"a/net": Pin(sha256=OLD_HASH)}) == [old]


def test_with_no_network_and_no_cache_it_says_what_to_download():
    first, second = (f"hf download {name} config.json model.safetensors" for name in ("a/x", "b/x"))
    with pytest.raises(InputError, match=f"{first} --revision {OLD}; {second}$"):
        fetch(["a/x", "b/x"], FILES, {"a/x": Pin(OLD)})


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        (errors.GatedRepoError, "is gated.*hf auth login"),
        (errors.RepositoryNotFoundError, "nor a repository on the Hub"),
        (errors.RevisionNotFoundError, f"has no revision {OLD}"),
        (errors.RemoteEntryNotFoundError, "has no a/net that holds both config.json and"),
    ],
)
def test_a_refusal_of_the_hub_is_not_blamed_on_the_network(monkeypatch, refusal, cause):
    error = refusal("no", response=Mock(headers={}))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=error))
    with pytest.raises(InputError, match=cause):
        fetch(["a/net"], FILES, {"a/net": Pin(OLD)})


@pytest.mark.parametrize(
    ("status", "cause"), [(404, "has no a/net"), (503, "downloading it failed")]
)
def test_a_mirror_that_lacks_a_file_is_told_from_one_that_is_down(monkeypatch, status, cause):
    error = errors.LocalEntryNotFoundError("no")
    error.__cause__ = errors.HfHubHTTPError("no", response=Mock(headers={}, status_code=status))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=error))
    with pytest.raises(InputError, match=cause):
        fetch(["a/net"], FILES)


def test_a_local_folder_needs_all_the_files_and_has_no_revision(tmp_path):
    (tmp_path / FILES[0]).touch()
    with pytest.raises(InputError, match=r"neither a folder with config\.json"):
        fetch([str(tmp_path)], FILES)
    (tmp_path / FILES[1]).touch()
    assert revision_of(str(tmp_path), *fetch([str(tmp_path)], FILES)) is None


def test_a_trained_model_records_its_encoders_commit_and_asks_for_it(
    shapes, tiny_dino, tmp_path, monkeypatch
):
    asked = []

    def download(name, file, revision):
        asked.append(revision)
        snapshot = cache(OLD, "", files=[])
        return shutil.copy(Path(tiny_dino, file), snapshot)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    settings = {"encoders": ["a/net"], "mask_head": "roi", "image_size": 64, "parts": "none"}
    options = {"steps": 1, "device": "cpu"}
    model = owseg.train(shapes, tmp_path / "a", settings=settings | {"width": 4}, **options).model
    assert read_record(model).revisions == {"a/net": OLD}
    for use in (
        lambda: owseg.load(model, device="cpu"),
        lambda: owseg.train(shapes, tmp_path / "a", resume=True, **options),
        lambda: owseg.train(shapes, tmp_path / "b", init=model, **options),
    ):
        shutil.rmtree(tmp_path / "models--a--net")
        cache(NEW, "new", is_main=True)
        asked.clear()
        use()
        assert asked == [OLD, OLD]
