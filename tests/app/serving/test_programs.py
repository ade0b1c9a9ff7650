"""`serve` as other programs use it."""

import asyncio
import io
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import owseg
from builders import rectangles
from owseg.app.serving import routes, workers
from owseg.core.regions import Candidates
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner

(SQUARE,) = rectangles([(194, 42, 254, 102)], (240, 320))


def saved(image, kind, **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def test_the_answer_is_that_of_instances_json(start, model, shapes, photo, tmp_path):
    answer = start().post("/v1/predict", content=photo).json()
    run = owseg.predict(shapes / "000.png", tmp_path / "out", model=model)
    written = json.loads(run.instances.read_text())
    assert answer == {key: written[key] for key in ("annotations", "categories")}
    assert np.array_equal(coco_mask.decode(answer["annotations"][1]["segmentation"]), SQUARE)
    assert routes.CocoObjects.model_validate(answer).model_dump() == answer


def test_options_come_in_the_query(start, model, photo):
    query = "min_score=0.3&tile_size=256&one_owner=1&label=tile&format=coco-polygons&min_area=3000"
    answer = start().post(f"/v1/predict?{query}", content=iter([photo[:9], photo[9:]])).json()
    assert model.asked == [{"min_score": 0.3, "tile": 256, "one_owner": True}]
    assert answer["categories"] == [{"id": 1, "name": "tile"}]
    for given in ("1", "false", "512"):
        start().post(f"/v1/predict?tile={given}", content=photo)
    assert [repr(each["tile"]) for each in model.asked[1:]] == ["True", "False", "512"]
    ((ring,),) = [each["segmentation"] for each in answer["annotations"]]
    assert sorted(ring) == [42, 42, 102, 102, 194, 194, 254, 254]


def test_a_photo_is_encoded_once_for_its_clicks_and_boxes(start, model, photo, monkeypatch):
    client = start()
    kept, again = (client.post("/v1/photos", content=photo).json() for _ in range(2))
    assert (kept, kept["height"], kept["width"]) == (again, 240, 320)
    path = f"/v1/photos/{kept['id']}/prompt"
    for prompt in ({"points": [[220, 70]], "labels": [1]}, {"box": [190, 40, 260, 110]}):
        assert client.post(path, json=prompt).json()["annotations"][0]["bbox"] == [194, 42, 60, 60]
    assert len(model.encoded) == 1
    as_curl_sends_it = client.post(path, data={'{"points": [[220, 70]]}': ""})
    assert "Content-Type: application/json" in as_curl_sends_it.json()["error"]
    monkeypatch.setattr(workers, "PHOTOS_KEPT", 1)
    client.post("/v1/photos", content=saved(Image.new("RGB", (9, 9)), "PNG"))
    assert client.post(path, json=prompt).status_code == 404


def test_mistakes_and_excess_are_refused_before_the_model_runs(start, model, photo):
    client, small = start(), Image.new("RGB", (9, 9))
    for query, content, status, words in (
        ("min_score=2", photo, 400, "from 0 to 1"),
        ("min_score=nan", photo, 400, "from 0 to 1"),
        ("min-score=0.5", photo, 400, "min-score"),
        ("", b"", 400, "as the body"),
        ("", b"text", 422, "not an image"),
        ("", photo[:-99], 422, "truncated"),
        ("", saved(small, "EPS"), 422, "EPS"),
        ("", saved(Image.new("1", (9000, 8000)), "TIFF", compression="group4"), 413, "megapixels"),
        ("", iter([bytes(2**20)] * 51), 413, "50 MB"),
        ("", bytes(51 * 2**20), 413, "50 MB"),
    ):
        answer = client.post(f"/v1/predict?{query}", content=content)
        assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text
    assert "as the body" in client.post("/v1/predict", files={"a": photo}).json()["error"]
    assert not model.encoded


def test_photos_that_wait_for_a_gpu_share_a_batch(monkeypatch):
    boxes, waiting, submit = [[i, 2, 20, 20] for i in range(4)], [], workers.Feeder.submit

    def noted(feeder, job):
        waiting.append(feeder._queue)
        return submit(feeder, job)

    def find(pixels, count):
        # The first batch keeps the device busy until all other photos wait for it.
        while sum(batch[0] for batch in runner.batches) + waiting[0].qsize() < len(boxes):
            time.sleep(0.001)
        logits = np.where(pixels[None, ..., 0] > 127, 5, -5).astype(np.float32)
        return Candidates.from_grids(logits, 1, np.ones(1, np.float32))

    async def ask_all():
        photos = rectangles(boxes, (32, 64))
        return await asyncio.gather(*(pool.run(partial(pool.model.predict, x)) for x in photos))

    monkeypatch.setattr(workers.Feeder, "submit", noted)
    runner = FakeRunner(find, batch_size=4)
    model = owseg.Model("fake", ImageSettings(image_size=64), runner)
    with closing(workers.Workers(model)) as pool, ThreadPoolExecutor(1) as loop:
        found = loop.submit(asyncio.run, ask_all()).result()
        assert [each.boxes.tolist() for each in found] == [[box] for box in boxes]
        assert len(runner.batches) <= 2
        before = len(runner.batches)
        pool.keep("key", saved(Image.new("RGB", (64, 32)), "PNG"))
        assert len(runner.batches) == before + 1  # A kept photo is encoded once, for all clicks.


def test_a_full_queue_refuses_at_once_and_holds_up_no_click(start, model, photo, monkeypatch):
    client, may_go, predict = start(), threading.Event(), model.predict
    model.__dict__["predict"] = lambda image: may_go.wait() and predict(image)
    monkeypatch.setattr(workers, "MOST_REQUESTS", 2)
    with ThreadPoolExecutor(3) as pool:
        sent = [pool.submit(client.post, "/v1/predict", content=photo)]
        try:
            assert client.post("/v1/photos", content=photo).status_code == 200
            sent += [pool.submit(client.post, "/v1/predict", content=photo) for _ in range(2)]
            while not any(each.done() for each in sent):
                time.sleep(0.01)
            assert client.get("/health").json() == {"status": "UP"}
        finally:
            may_go.set()
    assert sorted(each.result().status_code for each in sent) == [200, 200, 503]


def test_a_client_that_stalls_loses_its_place(start, monkeypatch):
    monkeypatch.setattr(routes, "SECONDS_TO_SEND", 0.01)
    with socket.create_connection(("127.0.0.1", start().base_url.port)) as connection:
        connection.send(
            b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_without_a_token_only_programs_of_this_machine_are_answered(start, photo):
    with pytest.raises(owseg.UsageError, match="needs a token"):
        start(host="0.0.0.0")
    client = start()
    for headers in ({"Host": "other.test"}, {"Origin": "http://other.test"}):
        assert client.post("/v1/predict", content=photo, headers=headers).status_code == 403


def test_a_token_is_needed_for_every_post(start, photo):
    client = start(token="secret")
    for path in ("/v1/predict", "/v1/photos", "/v1/photos/a/prompt", "/predict", "/setup"):
        for given in ("", "Bearer wrong", "Basic !"):
            assert client.post(path, headers={"Authorization": given}).status_code == 401
    headers = {"Authorization": "Bearer secret", "Host": "other.test"}
    assert client.post("/v1/predict", content=photo, headers=headers).is_success
    assert client.post("/v1/predict", content=photo, auth=("anyone", "secret")).is_success
    assert client.get("/health").is_success


def test_the_page_shows_every_request_and_option_without_another_host(start):
    client = start()
    page, paths = client.get("/docs").text, client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/health", "/v1/predict", "/v1/photos", "/v1/photos/{id}/prompt"}
    assert all(each in page for each in [*paths, *routes.Predicting.model_fields])
    assert "//" not in page
