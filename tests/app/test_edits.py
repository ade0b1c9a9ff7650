import numpy as np
import pytest
from pycocotools import mask as coco_mask
from scipy import ndimage

from client import Client
from fake_model import FakeImage, centres, draw_photos
from owseg.app.strokes import dilated, split_mask, stroke_mask
from owseg.core.instances import Instances
from owseg.core.masks import Masks

RED, BLUE, GREEN = centres(0).values()
SQUARE = [194, 42, 254, 102]


def at(api, point):
    """Return the object of the open photo that covers a point."""
    (found,) = [each for each in api.photo["objects"] if pixels(api, each)[point[1], point[0]]]
    return found


def pixels(api, drawn):
    size = [api.photo["height"], api.photo["width"]]
    return coco_mask.decode({"size": size, "counts": drawn["counts"]}).astype(bool)


def test_a_new_photo_has_suggestions_that_are_reviewed_one_by_one(api):
    disc, square = at(api, RED), at(api, BLUE)
    assert api.ids("suggested") == api.ids()
    assert (square["box"], square["area"], square["class"]) == (SQUARE, 3600, None)
    api.edit("name", ids=[square["id"]], class_=api.classes()["square"])
    assert api.ids("accepted") == [square["id"]]
    api.edit("delete", ids=[disc["id"]])
    assert [each["id"] for each in api.open(1)["objects"]] == [square["id"]]
    counts = {each["name"]: each["count"] for each in api.get("/project")["classes"]}
    assert counts == {"disc": 0, "square": 1, "dot": 0}


def test_a_click_adds_an_object_with_alternatives_and_more_clicks_refine_it(api):
    api.edit("delete", ids=api.ids())
    added = api.edit("add", point=BLUE)["selected"]
    assert (at(api, BLUE)["box"], len(at(api, BLUE)["alternatives"])) == (SQUARE, 2)
    assert api.edit("cycle", id=added)["objects"][0]["box"] == [194, 42, 254, 72]
    assert api.edit("cycle", id=added, step=-1)["objects"][0]["alternative"] == 0
    (refined,) = api.edit("refine", ids=[added], point=[244, 50], label=0)["objects"]
    assert (refined["id"], refined["box"]) == (added, [194, 42, 244, 102])
    assert refined["points"] == [[244, 50, 0]]


def test_a_box_may_be_dragged_from_any_corner_and_beyond_the_photo(api):
    api.edit("delete", ids=api.ids())
    assert api.edit("add", box=[999, 110, 180, -50])["objects"][0]["box"] == SQUARE


def test_a_click_on_a_brushed_mask_keeps_the_brush_work(api):
    square = at(api, BLUE)["id"]
    api.edit("brush", ids=[square], points=[[200, 50]], radius=4, erase=True)
    before = pixels(api, at(api, BLUE))
    api.edit("refine", ids=[square], point=[244, 50], label=0)
    before[:, 244:] = False
    assert not before[50, 200]
    assert np.array_equal(pixels(api, at(api, BLUE)), before)


def test_the_brush_paints_erases_and_starts_objects(api):
    square = at(api, BLUE)["id"]
    api.edit("brush", ids=[square], points=[[250, 70], [300, 70]], radius=5)
    assert at(api, (299, 70))["box"] == [194, 42, 305, 102]
    api.edit("brush", ids=[square], points=[BLUE], radius=100, erase=True)
    assert square not in api.ids()
    new = api.edit("brush", points=[[10, 200]], radius=3, class_=api.classes()["dot"])["selected"]
    assert (at(api, (10, 200))["id"], at(api, (10, 200))["class"]) == (new, api.classes()["dot"])


@pytest.mark.parametrize("seed", range(5))
def test_a_stroke_is_the_pixels_near_its_line(seed):
    random = np.random.default_rng(seed)
    points, radius = random.uniform(-10, 50, (4, 2)), random.uniform(1, 9)
    line = np.concatenate([np.linspace(*points[i : i + 2], 600) for i in range(3)])
    centre = np.stack(np.meshgrid(np.arange(40), np.arange(30)), axis=2) + 0.5
    distance = np.linalg.norm(centre[:, :, None] - line, axis=3).min(axis=2)
    drawn = stroke_mask(points.tolist(), radius, (30, 40)).dense()[0]
    assert drawn[distance < radius - 0.01].all()
    assert not drawn[distance > radius + 0.01].any()


def test_merging_joins_masks_and_keeps_the_first_name(api):
    disc, square = at(api, RED), at(api, BLUE)
    api.edit("name", ids=[square["id"]], class_=api.classes()["square"])
    (merged,) = api.edit("merge", ids=[disc["id"], square["id"]])["objects"]
    assert (merged["id"], merged["class"]) == (disc["id"], api.classes()["square"])
    assert np.array_equal(pixels(api, merged), pixels(api, disc) | pixels(api, square))


def drawn(*rows):
    return Masks.from_dense([[[each == "#" for each in row] for row in rows]])


@pytest.mark.parametrize("seed", range(6))
def test_a_straight_cut_parts_a_mask_by_side_and_loses_no_pixel(seed):
    random, (ys, xs) = np.random.default_rng(seed), np.indices((60, 80)) + 0.5
    ring = (np.hypot(xs - 40, ys - 30) < 25) & (np.hypot(xs - 40, ys - 30) > 4 * (seed % 3))
    centre, angle = random.uniform((35, 25), (45, 35)), random.uniform(0, 7)
    along = np.array([np.cos(angle), np.sin(angle)])
    line = [centre - 90 * along, centre + 90 * along]
    larger, smaller = split_mask(Masks.from_dense([ring]), line).dense()
    assert np.array_equal(larger ^ smaller, ring)
    assert larger.sum() >= smaller.sum()
    side = (xs - centre[0]) * along[1] - (ys - centre[1]) * along[0]
    side *= np.sign(side[larger].mean())
    assert side[larger].min() > -1
    assert side[smaller].max() < 1


@pytest.mark.parametrize("reach", [0, 1, 2, 5, 12, 50])
def test_dilation_agrees_with_scipy(reach):
    mask = np.random.default_rng(reach).random((30, 44)) < 0.004
    mask[0, 1] = True
    assert np.array_equal(dilated(mask, reach), ndimage.maximum_filter(mask, 2 * reach + 1))


def test_a_cut_parts_only_what_it_crosses():
    u = drawn(*["###....###"] * 8, *["##########"] * 3)
    _, arm = split_mask(u, [(-1, 4), (5, 4)]).boxes().tolist()
    assert arm == [0, 0, 3, 4]
    two = drawn(*["###......####"] * 4)
    assert split_mask(two, [(6, -1), (6, 5)]).areas().tolist() == [16, 12]
    with_speck = drawn(*["########...#"] + ["########...."] * 7)
    assert split_mask(with_speck, [(5, -1), (5, 4)]) is None
    loop = [(1.5, 1.5), (8.5, 1.5), (8.5, 8.5), (1.5, 8.5), (1.5, 1.5)]
    assert split_mask(drawn(*["#" * 14] * 14), loop).boxes()[1].max() < 10


def test_one_mask_is_taken_out_of_another(api):
    square = at(api, BLUE)["id"]
    bar = api.edit("brush", points=[[180, 70], [270, 70]], radius=5)["selected"]
    before = {each["id"]: pixels(api, each) for each in api.photo["objects"]}
    api.edit("subtract", ids=[square, bar])
    after = {each["id"]: pixels(api, each) for each in api.photo["objects"]}
    assert np.array_equal(after[square], before[square] & ~before[bar])
    assert np.array_equal(after[bar], before[bar])


def test_grow_and_trim_spare_hand_work_unless_it_is_clicked(api):
    """The model always answers with the whole square, or with all that lies left of a click."""
    square = at(api, BLUE)["id"]
    whole = pixels(api, at(api, BLUE))
    for y in (55, 90):
        api.edit("brush", ids=[square], points=[[210, y]], radius=6, erase=True)
    api.edit("refine", ids=[square], point=[210, 55], label=1)
    assert np.array_equal(
        whole & ~pixels(api, at(api, BLUE)), stroke_mask([(210, 90)], 6, whole.shape).dense()[0]
    )
    api.edit("brush", ids=[square], points=[[250, 90], [280, 90]], radius=3)
    api.edit("refine", ids=[square], point=[244, 50], label=0)
    trimmed = pixels(api, at(api, BLUE))
    assert trimmed[90, 275]
    assert not trimmed[:, 244:254].any()


def test_a_box_replaces_a_suggestion_or_a_click_that_went_wrong(api):
    api.edit("delete", ids=[at(api, RED)["id"]])
    boxed = api.edit("add", box=[185, 35, 260, 110])
    assert [(each["state"], each["box"]) for each in boxed["objects"]] == [("accepted", SQUARE)]
    clicked = api.edit("add", point=GREEN)["selected"]
    api.edit("cycle", id=clicked)
    box = [GREEN[0] - 15, GREEN[1] - 15, GREEN[0] + 15, GREEN[1] + 15]
    assert "replaced" in api.edit("add", box=box, ids=[clicked])["note"]
    assert [each["box"] for each in api.photo["objects"]] == [SQUARE, [118, 182, 138, 202]]


def test_a_script_that_knows_no_questions_may_draw_one_mask_on_another(api):
    del api.http.headers["X-Owseg-Answers"]
    for _ in range(2):
        api.edit("brush", points=[(3, 3)], radius=2)
    assert len(api.ids("accepted")) == 2


@pytest.mark.parametrize(("answer", "count"), [("drop-stacked", 1), ("keep-stacked", 2)])
def test_a_second_mask_on_an_object_needs_an_answer(api, answer, count):
    api.edit("delete", ids=[at(api, RED)["id"]])
    api.edit("accept", ids=api.ids())
    stroke = {"points": [BLUE], "radius": 29}
    unsure = Client(api.link, answers="")
    unsure.open(1)
    assert answer in unsure.edit("brush", 409, **stroke)["question"]["answers"]
    sure = Client(api.link, answers=f"{answer},keep-unnamed")
    sure.open(1)
    assert len(sure.edit("brush", **stroke)["objects"]) == count


def test_a_click_on_a_small_object_in_a_named_mask_asks_what_is_meant(api):
    api.edit("delete", ids=api.ids())
    api.edit("brush", points=[GREEN], radius=40, class_=1)
    asked = api.edit("add", 409, point=GREEN, class_=3)
    assert list(asked["question"]["answers"]) == ["inside", "rename"]
    api.http.headers["X-Owseg-Answers"] = "inside"
    assert [each["class"] for each in api.edit("add", point=GREEN, class_=3)["objects"]] == [1, 3]
    # The dot's own mask is what the model sees there, so renaming that needs no question.
    api.http.headers["X-Owseg-Answers"] = ""
    assert [each["class"] for each in api.edit("add", point=GREEN, class_=2)["objects"]] == [1, 2]


def test_an_edit_that_changes_nothing_is_no_action(api):
    square = at(api, BLUE)["id"]
    api.edit("name", ids=[square], class_=1)
    before = api.get("/photos/1")
    for op, fields in [
        ("name", {"ids": [square], "class": 1}),
        ("name", {"ids": [square], "name": "DISC"}),
        ("accept", {"ids": [square]}),
        ("add", {"point": BLUE}),
        ("add", {"box": SQUARE}),
        ("brush", {"ids": [square], "points": [BLUE], "radius": 3}),
        ("refine", {"ids": [square], "point": BLUE, "label": 1}),
        ("suggest", {}),
        ("set", {"state": "todo"}),
    ]:
        assert api.edit(op, **fields)["action"] is None, op
    assert api.get("/photos/1") == before


def test_undo_and_redo_agree_with_a_list_of_states(api):
    random, state = np.random.default_rng(0), lambda: (api.photo["objects"], api.photo["state"])
    states, position = [state()], 0
    for _ in range(80):
        op = random.choice(["undo", "undo", "redo", "brush", "delete", "finish"])
        if op in ("undo", "redo"):
            api.travel(op)
            position = int(np.clip(position + (1 if op == "redo" else -1), 0, len(states) - 1))
        else:
            target = int(random.choice(api.ids())) if api.ids() else None
            if op == "finish" and api.photo["state"] == "finished":
                api.edit("set", state="todo")
            elif op == "finish":
                api.edit("finish")
            elif op == "delete" and target:
                api.edit(op, ids=[target])
            else:
                points = [random.uniform(0, 200, 2).tolist()]
                api.edit("brush", ids=[target] if target else [], points=points, radius=5)
            position += 1
            states[position:] = [state()]
        assert state() == states[position]
        assert bool(api.photo["undo"]) == (position > 0)
        assert bool(api.photo["redo"]) == (position < len(states) - 1)


def test_an_edit_on_a_stale_tab_changes_nothing_and_brings_the_new_state(api):
    other = Client(api.link)
    other.open(1)
    api.edit("add", point=GREEN)
    refusal = other.edit("finish", status=409)
    assert refusal["photo"]["objects"] == api.photo["objects"]
    assert api.get("/photos/1")["objects"] == api.photo["objects"]
    other.photo = refusal["photo"]
    assert other.edit("finish")["state"] == "finished"


def test_an_edit_that_is_sent_twice_is_made_once(api):
    revision = api.photo["revision"]
    first = api.edit("add", point=GREEN, key="a")
    assert api.edit("add", point=GREEN, key="a", revision=revision) == first


@pytest.mark.parametrize(
    ("op", "fields", "status", "words"),
    [
        ("add", {"point": [5, 5]}, 400, "finds nothing"),
        ("add", {}, 400, "a point or a box"),
        ("add", {"box": [-9, -9, -1, -1]}, 400, "covers nothing"),
        ("add", {"point": ["NaN", 1]}, 400, "point"),
        ("add", {"point": GREEN, "class": 99}, 409, "class has been deleted"),
        ("brush", {"points": [], "radius": 1}, 400, "points"),
        ("accept", {"ids": [99]}, 409, "have changed"),
        ("accept", {"ids": [10**30]}, 400, "ids"),
        ("refine", {"point": [5, 5], "label": 0}, 400, "no mask there"),
        ("refine", {"point": [5, 5], "label": 1}, 400, "one mask first"),
        ("brush", {"points": [[5, 5]], "radius": 2, "erase": True}, 400, "no mask there"),
        ("split", {"points": [[180, 70], BLUE]}, 400, "right across"),
        ("split", {"points": [BLUE]}, 400, "right across"),
        ("subtract", {"ids": [1, 2]}, 400, "shares no pixel"),
        ("name", {"ids": [1], "name": " "}, 400, "needs a name"),
        ("paint", {}, 400, "paint"),
    ],
)
def test_a_wrong_edit_is_refused_in_words_and_leaves_no_trace(api, op, fields, status, words):
    before = api.get("/photos/1")
    assert words in api.edit(op, status, **fields)["error"]
    assert api.get("/photos/1") == before


def test_a_finished_photo_teaches_which_objects_are_wanted_and_their_names(api):
    classes = api.classes()
    assert len(api.open(2)["objects"]) == 2
    for photo in (1, 3):
        api.open(photo)
        api.edit("delete", ids=api.ids())
        api.edit("add", point=centres(photo - 1)["red"], class_=classes["disc"])
        api.edit("add", point=centres(photo - 1)["green"], class_=classes["dot"])
        api.edit("finish")
    api.open(2)
    assert len(api.ids("suggested")) == 2
    assert at(api, centres(1)["red"])["class"] == classes["disc"]
    assert at(api, centres(1)["green"])["class"] == classes["dot"]
    api.edit("delete", ids=api.ids())
    assert api.edit("add", point=centres(1)["green"])["objects"][0]["class"] == classes["dot"]


def test_an_edited_photo_keeps_its_suggestions_when_more_is_learned(api):
    api.open(2)
    before = api.edit("delete", ids=api.ids()[:1])["objects"]
    api.open(1)
    api.edit("add", point=GREEN, class_=api.classes()["dot"])
    api.edit("finish")
    api.open(3)
    assert api.open(2)["objects"] == before


def test_a_click_on_a_photo_that_is_not_prepared_waits_and_is_not_suggested_again(serve, tmp_path):
    draw_photos(tmp_path / "many", 9)
    with serve(tmp_path / "many", classes="thing") as api:
        api.photo = api.get("/photos/9")
        assert not api.photo["ready"]
        api.edit("add", point=centres(8)["red"])
        states = [(each["state"], each["class"]) for each in api.open(9)["objects"]]
        assert states == [("accepted", 1), ("suggested", 1)]


def test_fresh_suggestions_use_what_was_learned_and_spare_the_accepted(api):
    api.open(2)
    api.edit("add", point=centres(1)["blue"], class_=2)
    api.open(1)
    api.edit("add", point=BLUE, class_=2)
    api.edit("add", point=GREEN, class_=3)
    api.edit("finish")
    before = api.open(2)["objects"]
    fresh = api.edit("suggest")["objects"]
    assert [(each["state"], each["class"]) for each in fresh] == [("accepted", 2), ("suggested", 3)]
    assert api.travel("undo")["objects"] == before


def test_a_click_prefers_a_mask_of_the_usual_size(api, monkeypatch):
    """The model here would rather take the whole photo, unless it is given a box."""
    plain = FakeImage.prompt

    def greedy(image, *, box=None, **clicks):
        everything = Masks.from_dense(np.ones((1, *image.size), bool))
        return (
            plain(image, **clicks)
            if box is not None
            else Instances.from_masks(everything, scores=[0.9])
        )

    monkeypatch.setattr(FakeImage, "prompt", greedy)
    api.edit("delete", ids=api.ids())
    for x in (20, 50, 80):
        api.edit("brush", points=[[x, 220]], radius=10)
    api.edit("add", point=GREEN)
    assert at(api, GREEN)["box"] == [118, 182, 138, 202]
