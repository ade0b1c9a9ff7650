import io
import socket
import threading

import numpy as np
import pytest
from PIL import Image

import owseg
from fake_model import COLOURS, FakeModel, centres, draw_photos
from owseg.app.web import listen


def picture(api, path):
    response = api.http.get(f"/api{path}")
    assert response.status_code == 200, response.text
    return Image.open(io.BytesIO(response.content))


def test_requests_need_the_token_and_our_own_host_and_origin(api):
    def status(method="GET", path="/api/photos/1/open", **headers):
        return api.http.request(method, path, headers=headers).status_code

    assert status("POST", Origin=api.origin) == 200
    assert status("POST", Host="localhost:9", Origin="http://localhost:9") == 200
    for origin in ("http://example.test", "null", "http://127.0.0.1:1"):
        assert status("POST", Origin=origin) == 403
    for host in ("example.test", "127.0.0.1.example.test", "localhost@example.test"):
        assert status("POST", Host=host) == status(path="/", Host=host) == 403
    for path in ("/api/project", "/api/photos/1/image", "/api/photos/1/image?token=%C3%A9"):
        assert status(path=path, Authorization="") == 401
    assert status("POST", Authorization="Bearer wrong") == 401
    assert status(path=f"/api/photos/1/image?token={api.token}", Authorization="") == 200
    assert status("POST", f"/api/photos/1/open?token={api.token}", Authorization="") == 401
    policy = api.http.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy


def test_the_address_that_starts_the_browser_works_once(api):
    assert api.token not in api.once
    assert api.http.get(f"{api.once}x").status_code == 401
    assert api.origin + api.http.get(api.once).headers["location"] == api.link
    assert api.http.get(api.once).status_code == 401


def test_nothing_but_the_page_and_the_photos_is_served(api):
    for path in ("/static/%2e%2e/server.py", "/viewer/page.py", "/docs", "/api/photos/5/image"):
        assert api.http.get(path).status_code == 404
    assert api.http.post("/api/classes", content=b" " * (2**21 + 1)).status_code == 413


def test_the_socket_is_on_the_loopback_address_and_a_taken_port_is_named():
    with listen(None, 0) as first:
        address, port = first.getsockname()
        assert (first.family, address) == (socket.AF_INET, "127.0.0.1")
        with listen(None, port) as second:
            assert second.getsockname()[1] != port
        with pytest.raises(owseg.UsageError, match=f"Port {port} cannot be used"):
            listen(port, 0)


def test_photos_are_served_upright_and_without_metadata(serve, tmp_path):
    (drawn,) = draw_photos(tmp_path / "drawn", 1, (900, 2400))
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "SECRET"
    sideways = Image.open(drawn).transpose(Image.Transpose.ROTATE_90)
    sideways.save(tmp_path / "a.jpg", exif=exif, comment=b"SECRET", xmp=b"SECRET")
    with serve(tmp_path / "a.jpg") as api:
        assert (api.open(1)["height"], api.photo["width"]) == (900, 2400)
        for size, expected in (
            ("thumb", (320, 120)),
            ("screen", (2048, 768)),
            ("full", (2400, 900)),
        ):
            assert b"SECRET" not in api.http.get(f"/api/photos/1/image?size={size}").content
            shown = picture(api, f"/photos/1/image?size={size}")
            assert (shown.size, dict(shown.getexif())) == (expected, {})
            pixel = shown.getpixel(centres(0, expected[::-1])["red"])
            assert np.allclose(pixel, COLOURS["red"], atol=16)
        api.edit("delete", ids=api.ids())
        square = api.edit("add", point=centres(0, (900, 2400))["blue"])["selected"]
        whole = picture(api, f"/objects/{square}/cutout").tobytes()
        api.edit("cycle", id=square)
        assert picture(api, f"/objects/{square}/cutout?alternative=0").tobytes() == whole
        api.get(f"/objects/{square}/cutout?alternative=9", 404)
        api.edit("brush", ids=[square], points=[[1680, 370]], radius=10)
        cutout = picture(api, f"/objects/{square}/cutout")
        assert max(cutout.size) == 160
        assert np.allclose(cutout.getpixel((80, 50)), COLOURS["blue"], atol=16)
        assert np.allclose(cutout.getpixel((40, 110)), (188, 188, 245), atol=16)


def test_classes_are_added_renamed_and_merged(api):
    disc, square, _ = api.classes().values()
    created = api.call("POST", "/classes", {"name": "  <b>é  cat "})["chosen"]
    assert api.classes()["<b>é cat"] == created
    assert api.call("POST", "/classes", {"name": "DISC"})["chosen"] == disc
    for body in ({"name": " "}, {"name": "a" * 101}, {"color": "red"}):
        api.call("POST", "/classes", body, 400)
        api.call("PATCH", f"/classes/{created}", body, 400)
    changed = api.call("PATCH", f"/classes/{disc}", {"name": "ball", "color": "#102030"})
    assert changed["classes"][0] == {"id": disc, "name": "ball", "color": "#102030", "count": 0}
    api.edit("name", ids=api.ids(), class_=disc)
    api.edit("delete", ids=api.ids())
    revision = api.get("/ping")["revision"]
    api.call("PATCH", f"/classes/{disc}", {"name": "square"})
    assert api.get("/ping")["revision"] > revision
    api.open(1)
    assert "ball" not in api.classes()
    api.travel("undo")
    assert api.classes()["ball"] == disc
    assert [each["class"] for each in api.travel("undo")["objects"]] == [disc, disc]
    api.call("PATCH", f"/classes/{disc}", {"name": "Square"})
    assert [each["class"] for each in api.open(1)["objects"]] == [square, square]
    assert api.call("DELETE", f"/classes/{square}")["unnamed"] == 2


def test_the_gallery_and_the_grid_are_paged_and_strays_are_renamed_in_bulk(api):
    disc, square, _ = api.classes().values()
    for photo in (1, 3):
        api.open(photo)
        api.edit("name", ids=api.ids(), class_=disc)
    api.edit("finish")
    page = api.get("/photos?offset=1&limit=2")
    assert (page["total"], [each["status"] for each in page["photos"]]) == (4, ["new", "finished"])
    assert api.get(f"/photos?status=todo&class={disc}")["photos"] == [
        {"id": 1, "name": "000.png", "status": "started", "objects": 2, "lost": False}
    ]
    grid = api.get(f"/objects?class={disc}&offset=1&limit=2")
    assert (grid["total"], [each["photo"] for each in grid["objects"]]) == (4, [1, 3])
    ids = [each["id"] for each in grid["objects"]]
    api.call("POST", "/objects/rename", {"ids": [*ids, 99], "class": square}, 409)
    api.call("POST", "/objects/rename", {"ids": ids, "class": 99}, 409)
    assert api.get(f"/objects?class={square}")["total"] == 0
    action = api.call("POST", "/objects/rename", {"ids": ids, "class": square})["action"]
    assert [each["count"] for each in api.get("/project")["classes"]] == [2, 2, 0]
    assert api.get("/photos/3")["state"] == "finished"
    api.call("POST", f"/actions/{action['id']}/undo")
    assert api.get(f"/objects?class={disc}")["total"] == 4


def test_a_click_is_answered_while_the_next_photo_is_being_prepared(serve, shapes):
    is_busy, may_go_on = threading.Event(), threading.Event()

    class Slow(FakeModel):
        def encode(self, image):
            if self.encoded:
                is_busy.set()
                may_go_on.wait(120)
            return super().encode(image)

    with serve(shapes, model=(model := Slow())) as api:
        try:
            api.open(1)
            assert is_busy.wait(120)
            assert api.edit("add", point=centres(0)["green"])["selected"]
            assert len(model.encoded) == 1
        finally:
            may_go_on.set()


def test_a_failure_of_the_model_is_shown_and_the_next_photo_works(serve, shapes):
    class Failing(FakeModel):
        def encode(self, image):
            if image.getpixel((35, 72)) == COLOURS["red"]:
                raise MemoryError
            return super().encode(image)

    with serve(shapes, model=Failing()) as api:
        assert "MemoryError" in api.open(1)["problem"]
        assert "MemoryError" in api.edit("add", 422, point=[1, 1])["error"]
        assert api.open(2)["objects"]
