"""The labelling page in Chromium, with the fake model. The server's state is the oracle."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

import fake_model
from browsers import on_screen, window
from fake_model import centres, draw_photos
from labeller import NAMELESS, Fingers, Labeller, assert_is_labelled, label_first_photo
from owseg.app import history
from owseg.app.class_words import ClassWords
from owseg.core.errors import InputError
from owseg.core.masks import Masks
from owseg.naming import siglip

RED, BLUE, GREEN = centres(0).values()
HOSTILE = '<img src=x onerror="window.ran=1"></option>'


def stored(api, photo=1):
    return api.get(f"/photos/{photo}")["objects"]


@contextmanager
def running(*arguments):
    """Run `owseg label` in a process of its own, yield its link, and then kill it."""
    command = [sys.executable, Path(fake_model.__file__).with_name("fake_server.py"), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_from_an_empty_project_to_yolo_with_a_killed_server(context, tmp_path):
    draw_photos(tmp_path / "photos", 3)
    arguments = (tmp_path / "photos", "-o", tmp_path / "project")
    with running(*arguments) as link:
        user = Labeller(context, link)
        assert "token" not in user.page.url
        for point, name in [(RED, "disc"), (BLUE, "square")]:
            user.click(point)
            user.page.get_by_label("Class name", exact=True).fill(name)
            user.press("Enter")
        user.push("Add")
        user.hold("/edits")
        user.page.mouse.click(*on_screen(user.stage, *GREEN))
        user.is_held()
        user.expect("#saved").to_have_text("Saving…")
    user.release()
    user.expect("#saved").to_have_text("Not saved")
    user.expect("#connection").to_contain_text("not answering")
    user.sees(["disc", "square"])

    with running(*arguments) as link:
        user.expect("#connection").to_contain_text("new link")
        Labeller(context, link).page.close()
        user.sees(["disc", "square", NAMELESS])
        user.expect("#connection").to_be_hidden()
        user.page.get_by_label("Class name", exact=True).fill("dot")
        user.press("Enter")
        user.expect("#waiting").to_be_hidden()
        user.page.reload()
        user.sees(["disc", "square", "dot"])
        user.push("Finish this photo")
        for name in ["001.png", "002.png"]:
            user.is_on(name)
            user.push("Accept 3 and finish")
        user.expect("#finished").to_have_text("3 of 3 finished")
        user.push("Export")
        user.page.get_by_label("Format").select_option("yolo")
        user.push("Write the files")
        with user.page.expect_download() as download:
            user.push("Download yolo-1", "link")
        shutil.unpack_archive(download.value.path(), folder := tmp_path / "downloaded", "zip")

    (description,) = folder.rglob("data.yaml")
    names = yaml.safe_load(description.read_text())["names"]
    for index in range(3):
        (labels,) = folder.rglob(f"labels/**/{index:03}.txt")
        rows = [np.array(line.split(), float) for line in labels.read_text().splitlines()]
        found = {names[int(row[0])]: row[1:].reshape(-1, 2).mean(0) * (320, 240) for row in rows}
        assert len(rows) == 3
        for name, centre in zip(["disc", "square", "dot"], centres(index).values(), strict=True):
            assert found[name] == pytest.approx(centre, abs=2)


def test_reviewing_with_the_mouse(user, api):
    user.click(RED, button="right")
    user.sees([], [NAMELESS])
    user.double_click(BLUE)
    assert [(each["state"], each["area"]) for each in stored(api)] == [("accepted", 3600)]
    user.push("Undo")
    user.push("Undo")
    user.push("Reject all")
    assert stored(api) == []
    user.push("Undo")
    user.push("Accept all")
    user.push("Select all")
    user.push("square")
    user.sees(["square", "square"])
    areas = [each["area"] for each in stored(api)]
    user.push("Merge")
    assert [each["area"] for each in stored(api)] == [sum(areas)]
    user.push("Undo")
    user.push("Redo")
    user.sees(["square"])


def test_drawing_with_the_mouse(user, api):
    """The blue square covers x from 194 to 254, and y from 42 to 102."""
    user.push("Reject all")
    user.push("square")
    user.drag((185, 35), (260, 110))
    user.sees(["square"])
    assert stored(api)[0]["box"] == [194, 42, 254, 102]
    user.push("Mask 2 of 3")
    assert stored(api)[0]["box"] == [194, 42, 254, 72]
    user.push("Grow")
    user.click((220, 90))
    user.push("Trim")
    user.click((234.5, 60))
    assert stored(api)[0]["box"] == [194, 42, 234, 102]
    user.push("Brush")
    user.drag((280, 20), (300, 20))
    assert 300 < stored(api)[0]["box"][2] < 310
    user.push("Erase")
    user.press("]")
    user.drag((280, 20), (300, 20))
    assert stored(api)[0]["box"][2] == 234
    user.push("Suggest again")
    user.sees(["square"], [NAMELESS])
    user.push("Finish without the suggestions")
    user.expect("#stage").to_have_attribute("data-tool", "select")


@pytest.mark.parametrize(
    "width", [360, *(pytest.param(each, marks=pytest.mark.slow) for each in (390, 768, None))]
)
def test_a_whole_photo_by_mouse_or_touch(browser, api, width):
    screen = {"viewport": {"width": width, "height": 800}, "has_touch": True} if width else {}
    with window(browser, **screen) as context:
        user = (Fingers if width else Labeller)(context, api.link)
        label_first_photo(user)
        assert_is_labelled(api)
        for screen in ["Label", "Photos", "Objects"]:
            user.push(screen, "link")
            expect(user.page.locator("main:visible")).to_have_id(screen.lower())
            assert user.page.evaluate("document.documentElement.scrollWidth - innerWidth") == 0


def test_a_whole_photo_by_keys_alone(user, api):
    def steer(point):
        """Press arrows until the pointer's ring is on a point."""
        user.press("Shift+ArrowUp")
        ring, target = user.page.locator("#pointer").bounding_box(), on_screen(user.stage, *point)
        across, down = (round((target[i] - ring[axis] - 11) / 10) for i, axis in enumerate("xy"))
        user.press(*["ArrowRight" if across > 0 else "ArrowLeft"] * abs(across))
        user.press(*["ArrowDown" if down > 0 else "ArrowUp"] * abs(down))

    user.page.set_viewport_size({"width": 800, "height": 540})
    user.press("j", "x", "y")
    user.sees([NAMELESS])
    user.press("Control+z", "Control+z", "Escape", "2")
    steer(BLUE)
    user.press("Space", "d")
    steer((224, 30))
    user.page.keyboard.down("Space")
    steer((224, 115))
    user.page.keyboard.up("Space")
    user.sees(["square", "square"], [NAMELESS])
    user.press("Shift+K", "m", "Escape", "a")
    steer(GREEN)
    user.press("Space", "3", "j", "n", *"disc", "Enter", "?")
    user.expect("#keys-dialog").to_contain_text("Move the pointer")
    user.press("x", "Escape", "f")
    user.is_on("001.png")
    assert_is_labelled(api)
    user.press(",")
    user.expect("#photo-place").to_have_text("1 of 4 · ✓ Finished")


def test_undo_repeats_while_held_and_in_a_russian_layout(user, api):
    before = stored(api)
    user.press("j", "1", "2", "3")
    keyboard = user.page.context.new_cdp_session(user.page)
    for is_held in (False, True, True):
        key = {"key": "я", "code": "KeyZ", "modifiers": 2, "autoRepeat": is_held}
        keyboard.send("Input.dispatchKeyEvent", {"type": "keyDown", **key})
        user.settle()
    assert stored(api) == before


def test_a_failed_write_and_a_changed_photo_are_shown(user, api, shapes, monkeypatch):
    def full_disk(*_):
        raise InputError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(history, "record", full_disk)
        user.press("j", "1")
    user.expect("#saved").to_have_text("Not saved")
    user.press("1")
    user.expect("#saved").to_have_text("Saved")
    (shapes / "000.png").write_bytes((shapes / "003.png").read_bytes())
    user.push("Photos", "link")
    user.push("Missing or changed", "link")
    user.expect("#waiting").to_contain_text("has changed")
    user.push("keep its labels")
    user.is_on("000.png")
    user.sees(["disc"], [NAMELESS])


def test_class_names_suggest_names_when_the_box_is_ticked(user, monkeypatch):
    def offline():
        raise InputError("SigLIP cannot be downloaded.")

    monkeypatch.setattr(siglip, "checkpoint", offline)
    user.push("Suggest names", "checkbox")
    user.expect("#toast").to_contain_text("cannot be downloaded")
    user.expect("#words:enabled").not_to_be_checked()
    monkeypatch.setattr(siglip, "checkpoint", lambda: None)
    monkeypatch.setattr(ClassWords, "classes", lambda _, image, objects: [3] * len(objects))
    user.push("Suggest names", "checkbox")
    user.sees([], ["dot", "dot"])
    user.expect("#words:enabled").to_be_checked()
    user.press("f")
    user.is_on("001.png")
    user.expect("#words").to_be_hidden()


def test_two_tabs(user, api, context):
    other = Labeller(context, api.link)
    user.press("j", "1")
    other.sees(["disc"], [NAMELESS])

    # With its polling stalled, the other tab edits a photo that has changed since it saw it.
    other.hold("/ping")
    other.is_held()
    user.press("j", "2")
    other.press("Shift+X")
    other.expect("#toast").to_contain_text("tab")
    other.sees(["disc", "square"])
    assert len(stored(api)) == 2


def test_classes_gallery_and_cutouts(user, api):
    for name in ["001.png", "002.png"]:
        user.press("Control+a", "1", "f")
        user.is_on(name)
    user.push("Edit classes")
    user.page.get_by_label("Colour of disc").fill("#112233")
    user.page.get_by_label("Name of disc").fill(" ")
    user.press("Tab")
    user.expect("#classes-dialog .problem").to_contain_text("needs a name")
    user.expect("#class-editor form:first-child [maxlength]").to_have_value("disc")
    user.page.get_by_label("Name of disc").select_text()
    user.press(*"Dot", "Enter")
    user.answer("Merge the classes")
    user.sees([], ["dot", "dot"])
    user.push("Delete dot")
    user.is_asked("4 objects will have no name")
    user.answer("Go back")
    user.press("Escape", "Control+z")
    user.push("Edit classes")
    api.call("PATCH", "/classes/1", {"name": "round"})
    expect(user.page.get_by_label("Name of round")).to_have_value("round")
    user.push("Delete dot")
    user.press("Escape")
    classes = api.get("/project")["classes"]
    assert [each["name"] for each in classes] == ["round", "square"]
    assert classes[0]["color"] == "#112233"

    user.push("Photos", "link")
    user.expect("#photo-classes li").to_have_text(["round4", "square0"])
    user.push("To do")
    user.expect("#photo-grid .caption > :first-child").to_have_text(["002.png", "003.png"])
    user.push("003.png", "link")
    user.is_on("003.png")
    user.page.go_back()
    user.expect("#statuses [aria-pressed=true]").to_have_text("To do")
    user.push("Objects", "link")
    user.expect("#cutout-grid .card").to_have_count(4)
    squares = [
        each["id"] for photo in (1, 2) for each in stored(api, photo) if each["area"] == 3600
    ]
    for square in squares:
        user.page.locator(f'#cutout-grid [data-key="{square}"]').click()
    user.type_name("tile")
    user.expect("#cutout-classes li").to_have_text(["round2", "square0", "tile2"])
    tiles = api.get(f"/objects?class={api.classes()['tile']}")["objects"]
    assert [each["id"] for each in tiles] == squares
    user.push("Select all")
    user.push("Delete")
    assert [each["id"] for photo in (1, 2) for each in stored(api, photo)] == squares
    user.press("Control+z", "Control+z")
    user.expect("#cutout-classes li").to_have_text(["round4", "square0"])
    user.expect("#cutout-grid .card").to_have_count(4)
    user.page.locator(f'#cutout-grid [data-key="{squares[1]}"]').dblclick()
    user.expect("#photo-name").to_have_text("001.png")
    user.expect("#object-list [aria-pressed=true]").to_have_attribute("data-key", str(squares[1]))


def test_back_keeps_the_page_and_the_place_in_the_gallery(context, serve, tmp_path):
    draw_photos(tmp_path / "photos", 100, (24, 32))
    with serve(tmp_path / "photos") as api:
        user = Labeller(context, api.link)
        user.push("Photos", "link")
        user.push("Next")
        card = user.page.get_by_role("link", name="090.png")
        card.scroll_into_view_if_needed()
        place = card.bounding_box()
        card.click()
        user.is_on("090.png")
        user.page.go_back()
        expect(card).to_be_in_viewport()
        assert card.bounding_box() == place


def test_names_that_hold_html_stay_text(context, serve, tmp_path):
    (photo,) = draw_photos(tmp_path / "photos", 1)
    file_name = "<img src=x onerror=window.ran=1>.png"
    photo.rename(photo.with_name(file_name))
    with serve(photo.parent) as api:
        user = Labeller(context, api.link)
        user.expect("#photo-name").to_have_text(file_name)
        user.press("Control+a", "n")
        user.page.keyboard.insert_text(HOSTILE)
        user.press("Enter")
        user.sees([HOSTILE, HOSTILE])
        user.expect(".tags span").to_have_text([HOSTILE, HOSTILE])
        user.push("Edit classes")
        user.page.locator("#class-editor button").click()
        user.is_asked(HOSTILE)
        user.answer("Go back")
        user.press("Escape")
        for screen, grid in [("Photos", "photo"), ("Objects", "cutout")]:
            user.push(screen, "link")
            user.expect(f"#{grid}-classes").to_contain_text(HOSTILE)
            user.expect(f"#{grid}-grid").to_contain_text(file_name)
        user.expect("img[src=x]").to_have_count(0)


def test_zoom_and_pan_on_a_large_photo(context, serve, tmp_path):
    size = (1600, 2400)
    draw_photos(tmp_path / "photos", 1, size)
    with serve(tmp_path / "photos") as api:
        user = Labeller(context, api.link)
        user.expect("#stage image").to_have_count(1)
        dot = centres(0, size)["green"]
        before = on_screen(user.stage, *dot)
        user.page.mouse.move(*before)
        for _ in range(3):
            user.page.mouse.wheel(0, -200)
        user.expect("#zoom").to_have_text("158%")
        user.expect("#stage image[href*='size=full']").to_have_count(1)
        assert on_screen(user.stage, *dot) == pytest.approx(before, abs=4)
        user.drag(dot, (dot[0] + 100, dot[1] - 100))
        moved = np.subtract(on_screen(user.stage, *dot), before)
        assert moved == pytest.approx([158, -158], abs=5)
        user.press("b")
        user.page.keyboard.down("Space")
        user.drag(dot, (dot[0] - 50, dot[1]))
        user.page.keyboard.up("Space")
        # Within 200 ms of the mouse's wheel, the page would take this for the same gesture.
        user.page.wait_for_timeout(300)
        # Playwright does not wait for a wheel's event to reach the page.
        user.page.evaluate("addEventListener('wheel', () => (window.wheeled = true), true)")
        user.page.mouse.wheel(79, -158)  # Two fingers on a touchpad.
        user.page.evaluate(
            "async () => { do await new Promise(requestAnimationFrame); while (!window.wheeled) }"
        )
        assert on_screen(user.stage, *dot) == pytest.approx(before, abs=6)
        assert api.get("/photos/1")["undo"] is None
        user.press("a")
        user.click(dot)
        assert stored(api)[-1]["points"][0] == pytest.approx([*dot, 1], abs=1)


def test_outlines_enclose_exactly_the_masks_pixels(user):
    """The browser fills each outline, and that must give back the mask that Python encoded."""
    random = np.random.default_rng(0)
    dense = np.array([random.random((36, 44)) < share for share in (0, 0.01, 0.5, 0.97, 1)])
    enlarged = dense[:, :9, :11].repeat(4, axis=1).repeat(4, axis=2)
    script = """async ([masks, step]) => {
      const { outlineOf } = await import("/static/outline.js");
      return masks.map((counts) => {
        const pen = new OffscreenCanvas(44, 36).getContext("2d");
        pen.fill(new Path2D(outlineOf(counts, 36, step)), "evenodd");
        return pen.getImageData(0, 0, 44, 36).data.filter((_, i) => i % 4 === 3).join(" ");
      });
    }"""
    for masks, step in [(dense, 1), (enlarged, 4)]:
        counts = [each.decode() for each in Masks.from_dense(masks).counts]
        filled = [each.split() for each in user.page.evaluate(script, [counts, step])]
        assert np.array_equal(np.array(filled, int).reshape(masks.shape), 255 * masks)
