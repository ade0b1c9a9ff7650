"""The real cvat-cli loads the function and runs it. CVAT's server needs Docker, so it is a mock."""

import io
import json
import os
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from cvat_sdk.masks import decode_mask
from huggingface_hub.constants import HF_HOME
from PIL import Image

import owseg
from fake_model import draw_photos
from owseg import Masks
from owseg.formats.annotations import from_polygons

DATE = "2025-01-01T00:00:00Z"
SIZE = (320, 240)
ANSWERS = {
    "server/about": dict.fromkeys(("name", "description", "logo_url", "subtitle"), "")
    | {"version": "2.80.0"},
    "tasks/1": {
        "id": 1,
        "size": 1,
        "organization": None,
        "data_chunk_size": 1,
        "data_original_chunk_type": "imageset",
        "updated_date": DATE,
        "jobs": {"url": "", "completed": 0, "validation": 0},
        "labels": {"url": ""},
    },
    "labels": {
        "count": 1,
        "next": None,
        "results": [{"id": 7, "name": "shape", "type": "any", "attributes": [], "sublabels": []}],
    },
    "tasks/1/data/meta": {
        "chunks_updated_date": DATE,
        "deleted_frames": [],
        "frames": [{"name": "a.jpg", "related_files": 0}],
    },
}


@pytest.fixture
def cvat(tmp_path):
    """A task with one photo, which is stored sideways. `shapes` is what was uploaded to it."""
    (exif := Image.Exif())[0x0112] = 6
    Image.open(*draw_photos(tmp_path, 1)).save(tmp_path / "a.jpg", exif=exif)
    with zipfile.ZipFile(chunk := io.BytesIO(), "w") as archive:
        archive.write(tmp_path / "a.jpg", "000000.jpg")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0].removeprefix("/api/").strip("/")
            is_chunk = path == "tasks/1/data"
            self.send(chunk.getvalue() if is_chunk else json.dumps(ANSWERS[path]).encode())

        def do_PATCH(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.shapes = json.loads(body)["shapes"]
            self.send(b"{}")

        def send(self, content):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("kind", ["mask", "polygon"])
def test_a_task_gets_the_masks_of_predict(cvat, tmp_path, kind):
    command = [sys.executable, "-m", "cvat_cli", "--server-host", "http://127.0.0.1"]
    command += ["--server-port", str(cvat.server_port), "task", "auto-annotate", "1"]
    command += ["--function-module", "owseg.cvat", "-p", "model=str:fast", "-p", "label=str:shape"]
    command += ["--conf-threshold", "0.3", *(["--conv-mask-to-poly"] if kind == "polygon" else [])]
    variables = {"CVAT_ACCESS_TOKEN": "any", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    subprocess.run(command, check=True, env=os.environ | {"HF_HOME": HF_HOME} | variables)
    expected = owseg.load("fast").predict(tmp_path / "a.jpg", min_score=0.3).masks
    assert len(cvat.shapes) == len(expected) >= 2
    assert {(each["type"], each["label_id"]) for each in cvat.shapes} == {(kind, 7)}
    points = [each["points"] for each in cvat.shapes]
    if kind == "mask":
        masks = [decode_mask(each, image_height=SIZE[0], image_width=SIZE[1]) for each in points]
        assert np.array_equal(masks, expected.dense())
    else:
        masks = Masks(tuple(from_polygons([each], SIZE) for each in points), SIZE)
        assert masks.iou(expected).diagonal().min() > 0.9
