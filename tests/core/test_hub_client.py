"""The Hub's real client, against a server on this machine."""

import errno
import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save

from owseg import InputError
from owseg.core.storage.hub import PINS, Pin, fetch
from owseg.nn.encoders.pretrained import FILES, Pretrained

OLD, NEW = "c" * 40, "a" * 40
UPLOADS = {
    commit: {"config.json": b'{"width": 4}', "model.safetensors": save({"w": np.full(99, value)})}
    for commit, value in [(OLD, 1.0), (NEW, 2.0)]
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        *_, revision, name = self.path.split("/")
        commit = self.server.latest if revision == "main" else revision
        content = UPLOADS[commit][name]
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        self.server.requests += 1


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.latest, server.requests = OLD, 0
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def cached(monkeypatch):
    """The folder of a pinned encoder that has been downloaded."""
    sha256 = hashlib.sha256(UPLOADS[OLD]["model.safetensors"]).hexdigest()
    monkeypatch.setitem(PINS, "a/net", Pin(OLD, sha256))
    return fetch(["a/net"], FILES)[0]


def content_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + b"!", lambda data: data[:-5]])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_named_and_downloaded_again(cached, hub, name, damage, caplog):
    (cached / name).write_bytes(damage((cached / name).read_bytes()))
    Pretrained.named("a/net")
    assert content_of(cached) == UPLOADS[OLD]
    assert f"{cached / name} is damaged" in caplog.text
    hub.requests = 0
    Pretrained.named("a/net")
    assert hub.requests == 0


def test_a_cache_without_links_is_mended_too(cached):
    weights = cached / "model.safetensors"
    weights.unlink()
    shutil.rmtree(cached.parents[1] / "blobs")
    weights.write_bytes(UPLOADS[NEW]["model.safetensors"])
    (cached / "config.json").unlink()
    (cached / "config.json").write_bytes(UPLOADS[OLD]["config.json"])
    assert content_of(*fetch(["a/net"], FILES)) == UPLOADS[OLD]


def test_offline_a_damaged_file_comes_with_the_command_that_mends_it(cached, monkeypatch):
    (cached / "model.safetensors").write_bytes(UPLOADS[NEW]["model.safetensors"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    command = f"hf download a/net model.safetensors --revision {OLD} --force-download"
    with pytest.raises(InputError, match=f"model.safetensors is damaged.*\n.*{command}$"):
        fetch(["a/net"], FILES)


def test_a_name_may_ask_for_a_commit_or_for_the_latest_upload(hub):
    fetch(["a/net"], FILES)
    hub.latest, hub.requests = NEW, 0
    assert [each.name for each in fetch(["a/net", f"a/net@{OLD}"], FILES)] == [OLD, OLD]
    assert hub.requests == 0
    assert content_of(*fetch(["a/net@main"], FILES)) == UPLOADS[NEW]
    assert fetch(["a/net"], FILES)[0].name == NEW


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_network(number, monkeypatch):
    monkeypatch.setattr("os.makedirs", Mock(side_effect=OSError(number, "The cause")))
    with pytest.raises(InputError, match=r"be stored in .*cache \(The cause\).\nSet HF_HOME"):
        fetch(["a/net"], FILES)
