"""Ordinary habits that must not spoil labels. The server's state is the oracle."""

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from fake_model import centres, draw_photos
from labeller import NAMELESS, Labeller
from owseg.datasets.loading import read_dataset

RED, BLUE, GREEN = centres(0).values()
SQUARE = [194, 42, 254, 102]
DISC, BOX, DOT = 1, 2, 3


def stored(api, photo=1):
    return api.get(f"/photos/{photo}")["objects"]


def summary(api, photo=1):
    """List each object's state and class, from left to right."""
    objects = sorted(stored(api, photo), key=lambda each: each["box"])
    return [(each["state"], each["class"]) for each in objects]


def pixels(api, object_id):
    (found,) = [each for each in stored(api) if each["id"] == object_id]
    return coco_mask.decode({"size": [240, 320], "counts": found["counts"]}).astype(bool)


def square_id(api):
    return next(each["id"] for each in stored(api) if each["box"] == SQUARE)


def port_of(api):
    return int(api.origin.rpartition(":")[2])


def test_a_click_on_a_suggestion_takes_that_suggestion(user, api):
    before = [each["id"] for each in stored(api)]
    user.push("square")
    user.click(BLUE)
    assert summary(api) == [("suggested", None), ("accepted", BOX)]
    user.press("Escape", "a")
    user.click(RED)
    user.double_click(GREEN)
    assert summary(api) == [("accepted", None), ("accepted", None), ("accepted", BOX)]
    assert [each["id"] for each in stored(api)][:2] == before


def test_a_class_key_names_the_next_clicks_and_not_the_last(user, api):
    user.press("Shift+X", "1")
    user.click(RED)
    user.press("2")
    user.click(BLUE)
    assert summary(api) == [("accepted", DISC), ("accepted", BOX)]
    user.press("h", "f")
    user.is_on("001.png")
    user.expect("#stage.bare").to_have_count(0)
    user.press("Shift+X", "a")
    user.click(centres(1)["red"])
    assert summary(api, 2) == [("accepted", DISC)]


def test_grow_and_trim_leave_distant_hand_work_alone(user, api):
    square = square_id(api)
    user.click(BLUE)
    user.press("e")
    user.drag((198, 50), (198, 95))
    user.press("b")
    user.drag((220, 45), (220, 15))
    by_hand = pixels(api, square)
    user.press("g")
    user.click(GREEN)
    grown = pixels(api, square)
    assert grown[GREEN[::-1]]
    assert np.array_equal(grown[:150], by_hand[:150])
    user.press("t")
    user.click((246.5, 70))
    trimmed = pixels(api, square)
    assert not trimmed[70, 250]
    assert np.array_equal(trimmed[:, :244], grown[:, :244])


def test_finishing_with_unnamed_masks_asks_first(serve, shapes, context):
    with serve(shapes) as api:
        user = Labeller(context, api.link)
        user.click(BLUE)
        user.type_name("square")
        user.press("f")
        assert api.get("/project")["finished"] == 0
        user.is_asked("1 mask without a name")
        user.answer("Keep them")
        user.is_on("001.png")
        assert summary(api, 2) == [("suggested", None), ("suggested", 1)]
        user.expect("#lesson").to_contain_text("teaches")
        user.press("f")
        user.answer("Finish without them")
        assert summary(api, 2) == [("accepted", 1)]


def test_useless_and_damaged_photos_are_set_aside(serve, shapes, context, tmp_path):
    (shapes / "001.png").write_bytes((shapes / "001.png").read_bytes()[:300])
    with serve(shapes, classes="thing") as api:
        user = Labeller(context, api.link)
        user.push("Skip")
        user.expect("#photo-name").to_have_text("001.png")
        user.expect("#waiting").to_contain_text("001.png")
        user.push("Remove")
        for name in ["002.png", "003.png"]:
            user.is_on(name)
            user.press("f")
        user.expect("#finished").to_have_text("2 of 2 finished")
        user.expect("#photo-name").to_have_text("003.png")
        exported = read_dataset(tmp_path / "project").samples
        assert [each.names[0] for each in exported] == ["002.png", "003.png"]
        user.push("Photos", "link")
        user.push("Skipped")
        user.expect("#photo-grid .name").to_have_text(["000.png"])
        user.push("000.png", "link")
        user.push("Bring back")
        user.expect("#finished").to_have_text("2 of 3 finished")


def test_undo_takes_back_a_finish(user, api):
    api.open(2)
    api.edit("name", ids=api.ids(), class_=DISC)
    user.press("Control+a", "1")
    user.press("f")
    user.is_on("001.png")
    user.press("Control+z")
    assert api.get("/project")["finished"] == 0
    assert summary(api, 2) == [("accepted", DISC)] * 2
    user.is_on("000.png")
    user.expect("#toast").to_have_text("Undone: Finish.")


def test_a_key_struck_twice_finishes_one_photo(user, api):
    api.open(2)
    api.edit("name", ids=api.ids(), class_=DISC)
    user.press("Control+a", "1")
    # The presses are 180 ms apart by their time stamps, however slow the machine is.
    keyboard = user.page.context.new_cdp_session(user.page)
    now = user.page.evaluate("Date.now() / 1000")
    for delay in (0, 0.18):
        key = {"type": "keyDown", "key": "f", "code": "KeyF", "timestamp": now + delay}
        keyboard.send("Input.dispatchKeyEvent", key)
        user.expect("#saved").to_have_text("Saved")
    assert api.get("/project")["finished"] == 1


def test_a_double_click_on_a_rows_cross_deletes_one_mask(user, api):
    user.page.locator("#object-list li:first-child button:last-child").hover()
    for count in (1, 2):
        user.page.mouse.down(click_count=count)
        user.page.mouse.up(click_count=count)
        user.expect("#saved").to_have_text("Saved")
    assert len(stored(api)) == 1


def test_escape_cancels(user, api):
    before = stored(api)
    for tool in "ba":
        user.press(tool)
        user.drag((110, 175), (145, 210), "Escape")
    assert stored(api) == before
    user.expect(".overlay path").to_have_count(0)
    user.push("Edit classes")
    user.page.get_by_label("Name of disc").fill("oops")
    user.press("Escape")
    user.expect("dialog[open]").to_have_count(0)
    user.settle()
    assert "disc" in api.classes()


def test_the_eraser_works_on_the_mask_under_it(user, api):
    square = square_id(api)
    user.click(RED)
    user.press("e")
    user.drag((210, 60), (240, 60))
    assert not pixels(api, square)[60, 220]
    assert summary(api) == [("suggested", None), ("accepted", None)]


def test_undo_in_objects_leaves_a_later_name(user, api):
    user.click(BLUE)
    user.press("1")
    user.push("Objects", "link")
    user.page.locator("#cutout-grid .card").click()
    user.press("2")
    user.push("Label", "link")
    user.click(BLUE)
    user.press("3")
    user.push("Objects", "link")
    user.expect("#cutout-classes").to_contain_text("dot1")
    user.push("Undo")
    assert summary(api)[1] == ("accepted", DOT)
    user.expect("#toast").to_contain_text("later work")


def test_another_projects_link_in_the_same_tab_starts_afresh(serve, shapes, context, tmp_path):
    draw_photos(tmp_path / "others", 1)
    with serve(shapes, classes="cat") as first:
        for name in "abcdef":  # This project has seen more changes than the next.
            first.call("POST", "/classes", {"name": name})
        user = Labeller(context, first.link)
        user.hold("/edits")
        user.page.keyboard.press("Shift+X")
        user.is_held()
    user.page.on("dialog", lambda leaving: leaving.accept())
    user.release()
    options = {"classes": "person,dog", "port": port_of(first)}
    with serve(tmp_path / "others", tmp_path / "second", **options) as api:
        user.page.evaluate("(link) => { location.href = link; }", api.link)
        user.expect("#class-list .cut").to_have_text(["person", "dog"])
        user.sees([], [NAMELESS] * 2)
        assert api.get("/photos/1")["revision"] == 0


def test_changes_made_while_the_server_is_away_arrive_in_order(serve, shapes, context):
    with serve(shapes, classes="first") as api:
        user = Labeller(context, api.link)
        user.push("Edit classes")
    for name in ("second", "third"):
        user.page.locator("#class-editor [maxlength]").fill(name)
        user.page.keyboard.press("Tab")
    user.expect("#saved").to_have_text("Not saved")
    # The first request is slow, so that one which is sent beside it overtakes it.
    user.hold("/classes/")
    with serve() as api:
        Labeller(context, api.link).page.close()
        user.expect("#connection").to_be_hidden()
        user.release()
        user.expect("#saved").to_have_text("Saved")
        assert list(api.classes()) == ["third"]


def test_an_export_waits_for_the_edit_that_is_being_saved(user, api):
    user.press("Control+a", "1", "f")
    user.is_on("001.png")
    user.press(",")
    user.is_on("000.png")
    user.click(RED)
    user.hold("/edits")
    user.page.keyboard.press("x")
    user.is_held()
    for name in ("Export", "Write the files"):
        user.page.get_by_role("button", name=name).first.click()
    api.call("POST", "/export", {"format": "coco"})  # An export that the page has sent comes first.
    user.release()
    user.expect("#exported").to_contain_text("Wrote 1 object in")


def test_a_name_is_one_class_however_it_is_typed(user, api):
    user.click(RED)
    user.type_name("Disc")
    user.click(BLUE)
    user.type_name("cl\N{LATIN SMALL LETTER E WITH ACUTE}")
    user.press("2")
    user.type_name("cle\N{COMBINING ACUTE ACCENT}")
    assert (len(api.classes()), summary(api)) == (4, [("accepted", DISC), ("accepted", 4)])


def test_merging_masks_of_two_classes_asks_which(user, api):
    for point, key in [(RED, "1"), (BLUE, "2")]:
        user.click(point)
        user.press(key)
    user.press("Control+a", "m")
    assert len(stored(api)) == 2
    user.answer("square")
    assert summary(api) == [("accepted", BOX)]


def test_naming_several_masks_ends_their_selection(user, api):
    user.click(RED)
    user.press("v", "1")
    user.click(BLUE)
    user.press("2")
    assert summary(api) == [("accepted", DISC), ("accepted", BOX)]


def test_undo_straight_after_a_finish_is_not_lost(user, api):
    user.press("Control+a", "1")
    user.hold("/edits")
    user.page.keyboard.press("f")
    user.is_held()
    user.page.keyboard.press("Control+z")
    user.release()
    user.settle()
    assert api.get("/project")["finished"] == 0
    user.is_on("000.png")


def test_a_double_click_that_closes_a_dialog_paints_nothing(user, api):
    before = stored(api)
    user.press("b")
    user.push("Edit classes")
    box = user.page.get_by_role("button", name="Close").bounding_box()
    # The clicks are 100 ms apart by their time stamps, however slow the machine is.
    mouse = user.page.context.new_cdp_session(user.page)
    now = user.page.evaluate("Date.now() / 1000")
    for count in (1, 2):
        click = {"x": box["x"] + 9, "y": box["y"] + 9, "button": "left", "clickCount": count}
        for kind in ("mousePressed", "mouseReleased"):
            event = {"type": kind, "timestamp": now + count / 10}
            mouse.send("Input.dispatchMouseEvent", click | event)
        user.expect("dialog[open]").to_have_count(0)
    user.expect("#stage").to_be_focused()
    user.settle()
    assert stored(api) == before


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 9))]
)
def test_random_use_gives_no_object_two_masks_unasked_and_is_undone_whole(user, api, seed):
    random = np.random.default_rng(seed)
    keys = [*"aaabbbdegtsv1231jkyxmocr", "Shift+J", "Shift+Y", "Escape", "Control+a", "Control+z"]

    def place():
        centre = [RED, BLUE, GREEN][random.integers(3)]
        return np.add(centre, random.normal(0, random.choice([8, 35]), 2)).clip(1, [319, 239])

    def state():
        return stored(api), api.classes()

    user.page.locator("#brush-size").evaluate("(size) => { size.value = 60; }")
    start, edits = state(), 0
    for _ in range(70 if seed else 35):
        action = random.choice(["key", "key", "click", "click", "double", "drag", "drag"])
        if action == "key":
            user.press(*random.choice(keys, 2))
        elif action == "drag":
            user.drag(place(), place())
        else:
            (user.click if action == "click" else user.double_click)(place())
        if user.page.locator("#question-dialog").is_visible():
            user.answer(
                "Keep the new one"
                if user.page.get_by_text("Keep the new one").count()
                else "Go back"
            )
        masks = [
            {"size": [240, 320], "counts": each["counts"]}
            for each in stored(api)
            if each["state"] == "accepted"
        ]
        assert not masks or np.triu(coco_mask.iou(masks, masks, [0] * len(masks)), 1).max() < 0.5
    user.press("Escape", "Escape")
    while user.page.locator("#label [data-command=undo]").is_enabled():
        user.press("Control+z")
        edits += 1
    assert edits >= 5
    assert state() == start
