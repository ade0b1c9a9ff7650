import json
from collections import defaultdict
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import owseg
from builders import save
from films import colour_model, record, shot
from owseg import UsageError
from owseg.api.prediction import segmenting


@pytest.fixture
def model():
    return colour_model()


def frame(t):
    return shot(red=(20 + 4 * t, 20, 30), blue=(120, 70, 24)).pixels


def folder(name, numbers):
    for t in numbers:
        save(Path(name, f"{t}.png"), frame(t))
    return name


def video(name, count):
    return record(name, [frame(t) for t in range(count)])


def tracks(run):
    """Return the left side of each track in each image, by the image's name."""
    content, found = json.loads(run.instances.read_bytes()), defaultdict(dict)
    for each in content["annotations"]:
        found[each["image_id"]][each["track_id"]] = each["bbox"][0]
    return {image["file_name"]: found[image["id"]] for image in content["images"]}


def expected(names, numbers, first_id=1):
    return {
        names.format(t): pytest.approx({first_id: 20 + 4 * t, first_id + 1: 120}, abs=1)
        for t in numbers
    }


def test_each_video_and_folder_is_a_sequence_in_natural_order(model):
    sources = [video("a.mov", 3), folder("b", range(8, 12))]
    found = tracks(owseg.predict(sources, "out", model=model, track=True))
    wanted = expected("a.mov/{:06}.jpg", range(3)) | expected("b/{}.png", range(8, 12), 3)
    assert (found, list(found)) == (wanted, list(wanted))
    assert model.runner.segmented == 2
    assert [each.boxes[0, 0] for each in model.track("a.mov")] == pytest.approx([20, 24, 28], abs=1)


def test_colours_stay_when_the_ranking_changes(model):
    find = model.runner.find

    def swapping(pixels, count):
        model.runner.scores["red"] = 0.8 if model.runner.segmented > 1 else 1
        return find(pixels, count)

    model.runner.find = swapping
    run = owseg.predict(video("a.mov", 2), "out", model=model, track=True, key_every=1)
    assert [list(each) for each in tracks(run).values()] == [[1, 2], [2, 1]]
    with av.open("out/overlay-videos/a.mp4") as container:
        first, second = (np.array(each.to_image(), int) for each in container.decode(video=0))
    assert np.abs(first - second)[74:90, 124:140].mean() < 5


def test_resuming_tracks_an_unfinished_sequence_from_its_start(model):
    sources = [folder("a", range(2)), folder("b", range(2))]
    owseg.predict(sources, "out", model=model, track=True)
    folder("b", [2])
    run = owseg.predict(sources, "out", model=model, resume=True)
    assert tracks(run) == expected("a/{}.png", range(2)) | expected("b/{}.png", range(3), 3)
    owseg.predict(sources, "out", model=model, resume=True)
    assert model.runner.segmented == 3
    with pytest.raises(UsageError, match=r"b/0\.png was tracked before but is not given"):
        owseg.predict(f"{folder('b', [3])}/3.png", "out", model=model, resume=True)


def test_a_second_pass_that_was_stopped_is_not_taken_for_finished(model, monkeypatch):
    owseg.predict(folder("a", range(3)), "out", model=model, track=True)
    save(Path("a/0.png"), shot(blue=(120, 70, 24)).pixels)  # The blue square becomes track 1.
    draw = segmenting.draw_pictures

    def stopping(number, name, *rest):
        if name == "1.jpg":
            raise KeyboardInterrupt
        return draw(number, name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(segmenting, "draw_pictures", stopping)
        with pytest.raises(KeyboardInterrupt):
            owseg.predict("a", "out", model=model, resume=True)
    found = tracks(owseg.predict("a", "out", model=model, resume=True))
    assert [each[1] for each in found.values()] == [120] * 3


def test_a_rank_takes_whole_sequences(model, monkeypatch):
    monkeypatch.setattr(segmenting, "shard", lambda items: items[1::2])
    sources = [folder(name, range(2)) for name in "abc"]
    run = owseg.predict(sources, "out", model=model, track=True)
    assert tracks(run) == expected("b/{}.png", range(2))


def test_an_unreadable_frame_is_skipped_while_threads_draw(model):
    model.runner.threads = 3
    Path(folder("a", range(4)), "1.png").write_text("broken")
    run = owseg.predict("a", "out", model=model, track=True, label="box", formats="cvat")
    assert (tracks(run), len(run.failures)) == (expected("{}.png", [0, 2, 3]), 1)
    assert "track_id" in Path("out/cvat/labels.json").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"track": True, "proposals": 5}, "not `proposals`"),
        ({"track": True, "stages": True}, "no `stages`"),
        ({"key_every": 4}, "`key_every` needs `track=True`"),
    ],
)
def test_options_that_do_not_fit_are_refused(model, options, cause):
    with pytest.raises(UsageError, match=cause):
        owseg.predict(Image.new("RGB", (9, 9)), "out", model=model, **options)
