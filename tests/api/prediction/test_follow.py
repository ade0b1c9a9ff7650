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
    for follow, error, cause in [
        ("1,2,3", UsageError, "takes a point X,Y or a box"),
        ("gone.json", InputError, "neither a dataset nor a point"),
        (labels("x.png", "y.png"), InputError, "has no mask on a.mov/000000.jpg"),
    ]:
        with pytest.raises(error, match=cause):
            owseg.predict(video, "out", model=colour_model(), follow=follow)
