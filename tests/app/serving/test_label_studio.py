"""The ML backend, against a stand-in for Label Studio. tests_with_peers/ has the real one."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from builders import rectangles
from owseg.app.serving import label_studio_photos
from owseg.formats.annotations import gather
from owseg.formats.records import Problems
from owseg.formats.tools.label_studio_regions import load_regions

SIZE, SQUARE = (240, 320), [194, 42, 254, 102]


def config(tag="BrushLabels", labels='<Label value="tile"/>'):
    return f'<View><Image name="i" value="$url"/><{tag} name="t" toName="i">{labels}</{tag}></View>'


@contextmanager
def web_server(photo):
    """Serves the photo, and redirects /to/ADDRESS. `seen` has each path with its credentials."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append((self.path, self.headers["Authorization"]))
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(302 if self.path.startswith("/to/") else 200)
            self.send_header("Location", self.path.removeprefix("/to/"))
            self.end_headers()
            self.wfile.write(photo if self.command == "GET" else b'{"access": "short"}')

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def studio(photo):
    with web_server(photo) as server:
        yield server


def ask(client, *addresses, interface=None, drawn=None):
    tasks = [{"id": i, "data": {"url": each}} for i, each in enumerate(addresses or ["/a.png"])]
    params = {"context": drawn and {"result": drawn}}
    body = {"tasks": tasks, "label_config": interface or config(), "params": params}
    return client.post("/predict", json=body)


def read(answer):
    (prediction,) = answer.json()["results"]
    return gather(load_regions(None, "", prediction["result"], SIZE, Problems()), SIZE)


@pytest.mark.parametrize("tag", ["BrushLabels", "PolygonLabels", "RectangleLabels"])
def test_a_task_gets_the_regions_that_its_interface_takes(start, studio, tag):
    objects = read(ask(start(label_studio=studio.address), interface=config(tag)))
    assert (objects.categories.tolist(), objects.boxes[1].tolist()) == (["tile"] * 2, SQUARE)
    if tag != "RectangleLabels":
        assert np.array_equal(objects.masks[1:].dense(), rectangles([SQUARE], SIZE))


@pytest.mark.parametrize(
    ("more", "expected"), [("", []), ('predicted_values="a, Object" alias="t"', ["t"])]
)
def test_no_label_is_guessed_among_several(start, studio, more, expected):
    interface = config(labels=f'<Label value="disc"/><Label value="tile" {more}/>')
    (prediction,) = ask(start(label_studio=studio.address), interface=interface).json()["results"]
    assert prediction["result"][0]["value"]["brushlabels"] == expected


def test_clicks_and_boxes_get_one_mask_from_one_encoding(start, studio, model):
    client = start(label_studio=studio.address)
    interface = config(labels='<Label value="disc"/><Label value="tile"/>')
    click = {"value": {"x": 65, "y": 30, "width": 0.3, "keypointlabels": ["tile"]}}
    box = {"value": {"x": 60, "y": 15, "width": 25, "height": 30, "rectanglelabels": ["tile"]}}
    off = {"value": {"x": 75, "y": 30, "keypointlabels": ["disc"]}, "is_positive": False}
    for drawn, expected in (
        ([click], SQUARE),
        ([box], SQUARE),
        ([click, off], [194, 42, 240, 102]),
    ):
        objects = read(ask(client, interface=interface, drawn=drawn))
        assert (objects.boxes.tolist(), objects.categories.tolist()) == ([expected], ["tile"])
    assert (len(model.encoded), len(studio.seen), len(read(ask(client, drawn=[off])))) == (1, 1, 0)


def test_nothing_is_fetched_from_another_address(start, studio, photo, shapes, monkeypatch):
    with web_server(photo) as other:
        monkeypatch.setenv("http_proxy", other.address)
        monkeypatch.setenv("no_proxy", "")
        client, own, far = start(label_studio=studio.address), studio.address, other.address[5:]
        for address in (f"{own}/a.png", f"/to/{own}/a.png", "/data/é 1.png", "s3://bucket/a.png"):
            assert ask(client, address).is_success
        elsewhere = (f"http:{far}", far, f"{own}@{far[2:]}", f"/to/http:{far}", f"/to/{far}")
        for address in (*elsewhere, (shapes / "000.png").as_uri(), "a.png"):
            assert ask(client, address).status_code == 422
        assert "`label_studio`" in ask(start(), f"http:{far}").json()["error"]
        assert not other.seen


def test_a_fetched_photo_over_the_limit_is_too_large(start, studio, photo, monkeypatch):
    client = start(label_studio=studio.address)
    for limit, status in ((len(photo), 200), (len(photo) - 1, 413)):
        monkeypatch.setattr(label_studio_photos, "MOST_BODY_BYTES", limit)
        assert ask(client).status_code == status


def test_both_kinds_of_token_are_sent_as_label_studio_wants_them(start, studio, monkeypatch):
    for key in ("", "a.b.c"):
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", key)
        client = start(label_studio=studio.address)
        client.post("/setup", json={"schema": config(), "access_token": "legacy"})
        ask(client)
    assert [token for _, token in studio.seen] == ["Token legacy", None, "Bearer short"]


def test_a_bad_task_or_interface_is_reported_and_blocks_no_other(start, studio, caplog):
    client = start(label_studio=studio.address)
    good, bad = ask(client, "/a.png", None).json()["results"]
    assert (len(good["result"]), bad, "Task 1 has no photo" in caplog.text) == (2, [], True)
    for schema in (config("Choices"), "<View"):
        assert client.post("/setup", json={"schema": schema}).status_code == 400
    assert client.post("/predict", content=json.dumps({"tasks": 1})).status_code == 400
