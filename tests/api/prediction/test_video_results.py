"""The results of a video are a dataset like any other, whose frames stay together."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import owseg
from builders import coco_rle, save, write_json
from films import colour_model, record, shot
from owseg.api.prediction import segmenting
from owseg.datasets.loading import read_dataset


def video(name, count=3, scene=0):
    return record(name, [shot(scene=scene, red=(20 + 4 * t, 20, 30)).pixels for t in range(count)])


def track(*sources, output="out", **options):
    return owseg.predict(sources, output, model=colour_model(), track=True, **options)


def content(path="out/instances.json"):
    return json.loads(Path(path).read_bytes())


def ids_by_video(data):
    videos = {image["id"]: image["video_id"] for image in data["images"]}
    return {(videos[each["image_id"]], each["track_id"]) for each in data["annotations"]}


def test_frames_state_their_video_number_and_time_and_ids_stay_apart():
    for t in (9, 10):
        save(Path(f"c/{t}.png"), shot(red=(20, 20, 30)).pixels)
    track(video("a.mov", 5), video("b.mov"), "c", every=2)
    data = content()
    assert [each["name"] for each in data["videos"]] == ["a.mov", "b.mov", "c"]
    assert [(each["video_id"], each["frame_id"], each.get("time")) for each in data["images"]] == [
        (1, 0, 0), (1, 2, 0.2), (1, 4, 0.4), (2, 0, 0), (2, 2, 0.2), (3, 0, None), (3, 1, None),
    ]  # fmt: skip
    assert ids_by_video(data) == {(1, 1), (2, 2), (3, 3)}
    owseg.convert("out", "again", formats=["coco", "coco-polygons"])
    assert [each.frame for each in read_dataset("again/instances.json", True).samples] == [
        each.frame for each in read_dataset("out", True).samples
    ]


def test_ranks_give_different_ids(monkeypatch):
    monkeypatch.setattr(segmenting, "world_size", lambda: 3)
    monkeypatch.setattr(segmenting, "process_rank", lambda: 1)
    track(video("a.mov"), video("b.mov"))
    assert ids_by_video(content()) == {(1, 2), (2, 5)}


def test_the_results_need_no_video_to_be_opened():
    run = track(video("a.mov"))
    Path("a.mov").unlink()
    data = content()
    # FiftyOne and other readers of COCO join one folder to each file name.
    second = Image.open(Path("out", data["info"]["image_folder"], data["images"][1]["file_name"]))
    assert np.abs(np.subtract(second, shot(red=(24, 20, 30)).pixels, dtype=int)).mean() < 2
    assert owseg.convert("out", "yolo", formats="yolo").images == 3
    assert owseg.view("out", "page", predictions="out").images == 3
    assert owseg.check("out").problems == []
    assert owseg.evaluate(run.instances, predictions="out")


def test_resuming_writes_frames_that_are_missing():
    track(video("a.mov"))
    before = content()
    shutil.rmtree("out/video-frames")
    track("a.mov", resume=True)
    assert (content(), owseg.check("out").problems) == (before, [])


def test_joined_runs_keep_videos_of_one_name_apart():
    for scene, name in enumerate(["monday", "tuesday"]):
        track(video("a.mov", scene=scene), output=name)
    owseg.convert(["monday", "tuesday"], "both", formats="coco")
    assert ids_by_video(content("both/instances.json")) == {(1, 1), (2, 2)}


@pytest.mark.parametrize("photos", [True, False])
@pytest.mark.parametrize(
    ("others", "ids"),
    [
        ([((0, 1), "blue")], [1, 1, 2, 2]),
        ([((1, 2), "red")], [1] * 4),
        ([((2, 3), "red")], [1] * 4),
        ([((0, 1), "blue"), ((1, 2), "blue")], [1, 1, 2, 2, 2, 2]),
        ([((0, 1), "blue"), ((1, 2), "red")], [1, 1, 2, 2, 1, 1]),
        ([((0, 1), "blue"), ((2, 3), "blue")], [1, 1, 2, 2, 3, 3]),
    ],
)
def test_joined_labels_of_one_clip_share_an_id_only_for_one_object(others, ids, photos):
    each = shot(red=(20, 20, 30), blue=(120, 70, 24))
    for t in range(4):
        save(Path(f"clip/{t}.png"), each.pixels)

    def labels(name, frames, colour):
        images = [
            {"id": t, "file_name": f"clip/{t}.png", "height": 128, "width": 192} for t in frames
        ]
        mask = coco_rle(each.masks[colour])
        annotations = [{"image_id": t, "segmentation": mask, "track_id": 1} for t in frames]
        return write_json(Path(name), {"images": images, "annotations": annotations})

    files = [labels(f"{i}.json", *own) for i, own in enumerate([((0, 1), "red"), *others])]
    owseg.convert(files, "out", formats="coco", photos=photos)
    assert [each["track_id"] for each in content()["annotations"]] == ids


def test_a_file_without_video_ids_has_a_video_in_each_folder():
    names = ["a/1.png", "a/2.png", "b/1.png", "b/2.png"]
    mask = coco_rle(np.ones((4, 4), bool))
    data = {
        "images": [{"id": i, "file_name": n, "height": 4, "width": 4} for i, n in enumerate(names)],
        "annotations": [{"image_id": i, "segmentation": mask, "track_id": 1} for i in range(4)],
    }
    owseg.convert(write_json(Path("a.json"), data), "out", formats="coco", photos=False)
    assert ids_by_video(content()) == {(1, 1), (2, 2)}


@pytest.mark.parametrize("is_tracked", [True, False])
@pytest.mark.parametrize("count", [1, 4])
def test_yolo_keeps_each_video_in_one_split(is_tracked, count, caplog):
    videos = [video(f"{i}.mov", 6, scene=i) for i in range(count)]
    owseg.predict(videos, "out", model=colour_model(), track=is_tracked, formats="yolo")
    assert ("6 track ids are left out of yolo" in caplog.text) == (is_tracked and count == 1)
    assert ("A video stays in one split" in caplog.text) == (count == 1)
    owseg.convert("out/yolo", "again", formats="yolo")
    for folder in ("out", "again"):
        train, val = (
            {Path(line).parent.name for line in Path(folder, "yolo", name).read_text().split()}
            for name in ("train.txt", "val.txt")
        )
        assert (train & val, train | val, bool(val)) == (set(), set(videos), count > 1)


def test_joined_recordings_keep_their_order():
    halves = [
        [np.full((32, 32, 3), 40 + 40 * (3 * i + t), np.uint8) for t in range(3)] for i in (0, 1)
    ]
    parts = [record(f"{i}.ts", half, "h264") for i, half in enumerate(halves)]
    Path("a.mts").write_bytes(b"".join(Path(part).read_bytes() for part in parts))
    owseg.predict("a.mts", "out", model=colour_model())
    assert [each["time"] for each in content()["images"]] == pytest.approx(np.arange(6) / 10)
    with av.open("out/overlay-videos/a.mp4") as container:
        greys = [np.mean(each.to_image()) for each in container.decode(video=0)]
    assert greys == pytest.approx(range(40, 280, 40), abs=4)


def test_an_animated_gif_is_tracked():
    first, *rest = (Image.fromarray(shot(red=(20 + 4 * t, 20, 30)).pixels) for t in range(3))
    first.save("a.gif", save_all=True, append_images=rest, duration=100)
    assert track("a.gif").images == 3


@pytest.mark.parametrize("spell", [float, str])
def test_a_frames_place_is_read_however_its_numbers_are_spelled(tmp_path, spell):
    image = {"id": 1, "file_name": "a.jpg", "width": 4, "height": 4, "time": spell(0.5)}
    image |= {"video_id": spell(2), "frame_id": spell(12)}
    data = {"videos": [{"id": spell(2), "name": "clip"}], "images": [image], "annotations": []}
    (tmp_path / "a.json").write_text(json.dumps(data))
    frame = read_dataset(tmp_path / "a.json", False).samples[0].frame
    assert (frame.video, frame.number, frame.seconds) == ("clip", 12, 0.5)
