import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import owseg
from builders import coco_rle, save, write_json
from films import colour_model, record, shot
from owseg import InputError, Instances, Masks, UsageError

SHOTS = [shot(red=(20 + 4 * t, 20, 30), blue=(120, 70, 24)) for t in range(4)]


def found(run):
    """Return the name, track and left side of each object, frame after frame."""
    data = json.loads(run.instances.read_bytes())
    names = {each["id"]: each["name"] for each in data["categories"]}
    return [
        (names[each["category_id"]], each["track_id"], round(each["bbox"][0] / 4) * 4)
        for each in data["annotations"]
    ]


def labels(*names):
    mask = coco_rle(SHOTS[0].masks["red"])
    images = [{"id": i, "file_name": n, "height": 128, "width": 192} for i, n in enumerate(names)]
    annotations = [{"image_id": 0, "category_id": 4, "segmentation": mask}]
    data = {"images": images, "annotations": annotations, "categories": [{"id": 4, "name": "cup"}]}
    return write_json(Path("first.json"), data)


@pytest.fixture
def video():
    return record("a.mov", [each.pixels for each in SHOTS])


@pytest.mark.parametrize("names", [["screenshot.png"], ["a.mov/000000.jpg", "b.mov/000000.jpg"]])
def test_a_labelled_first_frame_is_followed_under_its_name(video, names):
    run = owseg.predict(video, "out", model=colour_model(), follow=labels(*names))
    assert found(run) == [("cup", 1, 20 + 4 * t) for t in range(4)]


def test_instances_are_followed_again_on_resuming(video):
    first = Instances.from_masks(Masks.from_dense([SHOTS[0].masks["blue"]]))
    owseg.predict(video, "out", model=colour_model(), follow=first)
    other = record("b.mov", [each.pixels for each in SHOTS[:2]])
    run = owseg.predict([video, other], "out", model=colour_model(), resume=True)
    assert found(run) == [("object", 1, 120)] * 4 + [("object", 2, 120)] * 2


def test_davis_gives_each_object_where_it_first_appears_and_gets_its_ids_back():
    for clip in ("a", "b"):
        for t, each in enumerate(SHOTS):
            save(Path(f"set/JPEGImages/{clip}/{t}.png"), each.pixels)
            # Later maps put the first object in a wrong place, and must not be used for it.
            values = 2 * SHOTS[0].masks["red"] + (t >= 2) * each.masks["blue"]
            save(Path(f"set/Annotations/{clip}/{t}.png"), values.astype(np.uint8))
    owseg.predict("set/JPEGImages", "out", model=colour_model(), follow="set", formats="davis")
    for clip in ("a", "b"):
        maps = [np.array(Image.open(f"out/davis/Annotations/{clip}/{t}.png")) for t in range(4)]
        assert [each[80, 130] for each in maps] == [0, 0, 1, 1]
        assert (maps[3][30, 58], maps[3][30, 24]) == (2, 0)


@pytest.mark.parametrize(("red", "blue", "ids"), [(3, 1, (3, 1)), (255, 128, (2, 1))])
def test_a_picture_of_the_first_frames_masks_is_followed(video, red, blue, ids):
    values = red * SHOTS[0].masks["red"] + blue * SHOTS[0].masks["blue"]
    save(Path("first.png"), values.astype(np.uint8))
    run = owseg.predict(video, "out", model=colour_model(), follow="first.png")
    assert set(found(run)[-2:]) == {("object", ids[0], 32), ("object", ids[1], 120)}


def test_the_labels_of_one_folder_are_not_followed_in_another_with_the_same_names():
    for clip, colour in (("a", "red"), ("b", "blue")):
        for t, each in enumerate(SHOTS[:2]):
            save(Path(f"clips/{clip}/{t}.png"), each.pixels)
        data = json.loads(labels("0.png").read_bytes())
        data["annotations"][0]["segmentation"] = coco_rle(SHOTS[0].masks[colour])
        write_json(Path(f"clips/{clip}/first.json"), data)
    both = ["clips/a/first.json", "clips/b/first.json"]
    run = owseg.predict("clips", "out", model=colour_model(), follow=both)
    assert found(run) == [("cup", 1, 20), ("cup", 1, 24), ("cup", 2, 120), ("cup", 2, 120)]
    with pytest.raises(InputError, match=r"no mask on b/0\.png"):
        owseg.predict("clips", "other", model=colour_model(), follow=both[0])
    with pytest.raises(InputError, match="a frame in several sequences"):
        owseg.predict("clips", "other", model=colour_model(), follow=labels("0.png"))


def test_a_track_that_starts_later_does_not_replace_an_object_without_an_id(video):
    data = json.loads(labels("a.mov/000002.jpg").read_bytes())
    data["annotations"][0] |= {"track_id": 1, "segmentation": coco_rle(SHOTS[2].masks["red"])}
    later = write_json(Path("later.json"), data)
    first = Instances.from_masks(Masks.from_dense([SHOTS[0].masks["blue"]]))
    run = owseg.predict(video, "out", model=colour_model(), follow=[first, later])
    assert found(run)[-2:] == [("cup", 1, 32), ("object", 2, 120)]
    with pytest.raises(InputError, match="has no mask on"):  # Its frame is dropped.
        owseg.predict(video, "other", model=colour_model(), follow=later, every=3)


def test_points_and_boxes_are_followed(video):
    fast = owseg.load("fast", settings={"image_size": 256})
    run = owseg.predict(video, "out", model=fast, follow=["132, 82", (20, 20, 50, 50)], every=3)
    assert found(run) == [
        ("object", 1, 120),
        ("object", 2, 20),
        ("object", 1, 120),
        ("object", 2, 32),
    ]
    with pytest.raises(UsageError, match=r"`follow` has \(900, 9\), which is outside"):
        owseg.predict(video, "other", model=fast, follow=(900, 9))


def test_mistakes_are_named(video):
    save(Path("maps/soft.png"), np.indices((128, 192))[0].astype(np.uint8))
    for follow, error, cause in [
        ("maps/soft.png", InputError, "has 127 values besides 0"),
        ("maps", InputError, "an option of `owseg convert`"),
        ("1,2,3", UsageError, "takes a point X,Y or a box"),
        ("gone.json", InputError, "neither a dataset nor a point"),
        (labels("x.png", "y.png"), InputError, "has no mask on a.mov/000000.jpg"),
    ]:
        with pytest.raises(error, match=cause):
            owseg.predict(video, "out", model=colour_model(), follow=follow)


@pytest.mark.parametrize("option", [{"min_score": 0}, {"key_every": 8}, {"tile": True}])
def test_options_of_key_frames_are_refused(video, option):
    cause = f"`{next(iter(option))}` is for finding objects"
    with pytest.raises(UsageError, match=cause):
        owseg.predict(video, "out", model=colour_model(), follow=(30, 30), **option)
    with pytest.raises(UsageError, match=cause):
        colour_model().track(video, follow=SHOTS[0].masks["red"], **option)
