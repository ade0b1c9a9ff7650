import gc
import itertools
import threading
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from PIL import Image

from builders import coco_rle, save, write_json
from films import SIZE, colour_model, follow, shot
from owseg import InputError, Masks, UsageError
from owseg.tracking.flow import Thumbnail, thread_limit
from owseg.tracking.track import Track

RED, BLUE = (70, 40, 30), (130, 70, 24)


@pytest.fixture
def model():
    return colour_model()


def run(model, shots, **options):
    """Return the results, and the numbers of the frames that the network saw."""
    results, keys = [], []
    for i, objects in enumerate(model.track((each.pixels for each in shots), **options)):
        results.append(objects)
        if model.runner.segmented > len(keys):
            keys.append(i)
    return results, keys


def test_masks_follow_a_panning_camera_between_key_frames(model):
    shots = [shot((2 * t, t), red=RED, blue=BLUE) for t in range(18)]
    results, keys = run(model, shots)
    assert keys == [0, 8, 16]
    for colour, track_id in [("red", 1), ("blue", 2)]:
        ids, ious = follow(results, shots, colour)
        assert set(ids) == {track_id}
        assert ious.min() > 0.9
    assert all(len(each) == 2 and each.categories is None for each in results)


@pytest.mark.parametrize("order", [("red", "green"), ("green", "red")])
def test_crossing_objects_neither_smear_nor_swap(model, order):
    def squares(t):
        places = {"red": (20 + 5 * t, 40, 36), "green": (140 - 5 * t, 55, 36)}
        return {name: places[name] for name in order}

    shots = [shot(**squares(t)) for t in range(22)]
    results, _ = run(model, shots, key_every=6)
    for colour in order:
        ids, ious = follow(results, shots, colour)
        assert len(set(ids)) == 1
        assert ious.min() > 0.8


def test_an_object_comes_out_of_hiding_with_its_id_before_the_next_key_frame(model):
    shots = [shot(red=(80, 50, 20), green=(6 + 7 * t, 36, 48)) for t in range(16)]
    assert not shots[8].masks["red"].any()
    results, keys = run(model, shots)
    assert keys == [0, 8]
    ids, ious = follow(results, shots, "red")
    assert ids[0] == ids[14] == ids[15]
    assert ious[14:].min() > 0.9
    assert ids[0] not in results[8].track_ids


@pytest.mark.parametrize("key_every", [1, 2, 3, 8])
def test_an_id_outlasts_a_cover_that_is_no_object(model, key_every):
    shots = [shot(red=(80, 50, 20), grey=(6 + 7 * t, 36, 48)) for t in range(20)]
    results, _ = run(model, shots, key_every=key_every)
    ids, ious = follow(results, shots, "red")
    assert (ids[0], ids[-1]) == (1, 1)
    assert ious[-1] > 0.9


def test_two_objects_stay_apart_where_a_key_frame_merges_them(model):
    shots = [shot(red=(20 + 5 * t, 40, 36), green=(100 - 5 * t, 60, 36)) for t in range(8)]
    tracker = model.tracker(key_every=6)
    results = [tracker.update(each.pixels) for each in shots[:6]]
    find = model.runner.find
    model.runner.find = lambda *given: find(*given).with_unions([[0, 1]])[[2]]
    results += [tracker.update(each.pixels) for each in shots[6:]]
    assert model.runner.segmented == 2
    assert [sorted(each.track_ids) for each in results] == [[1, 2]] * 8
    assert min(follow(results, shots, colour)[1].min() for colour in ("red", "green")) > 0.8


def test_a_mask_grows_with_an_object_that_comes_into_view(model):
    shots = [shot((20 - 4 * t, 0), red=(0, 40, 40)) for t in range(5)]
    assert follow(run(model, shots)[0], shots, "red")[1].min() > 0.9


def test_an_object_that_moved_unseen_is_known_by_its_descriptor(model):
    places = [{"red": RED}] * 2 + [{}] * 2 + [{"red": (105, 40, 30), "green": RED}]
    shots = [shot(**each) for each in places]
    results, _ = run(model, shots, key_every=2)
    assert follow(results, shots, "red")[0][-1] == 1
    assert follow(results, shots, "green")[0][-1] == 2


def test_an_object_enters_above_one_score_and_leaves_below_a_lower_one(model):
    tracker, pixels, seen = model.tracker(key_every=1), shot(red=RED).pixels, []
    for score in (0.45, 0.55, 0.45, 0.35, 0.25, 0.45, 0.55):
        model.runner.scores["red"] = score
        objects = tracker.update(pixels)
        assert objects.scores.tolist() == pytest.approx([score] * len(objects))
        seen.append(objects.track_ids.tolist())
    assert seen == [[], [1], [1], [1], [], [], [1]]


def test_an_object_that_left_by_its_score_stays_away_between_key_frames(model):
    tracker, pixels = model.tracker(0.8, key_every=3), shot(red=RED).pixels
    counts = [len(tracker.update(pixels))]
    model.runner.scores["red"] = 0.4
    assert counts + [len(tracker.update(pixels)) for _ in range(5)] == [1, 1, 1, 0, 0, 0]


def test_a_cut_is_a_key_frame_and_no_id_is_used_again(model):
    shots = [shot(red=RED)] * 2 + [shot(scene=1, green=RED)] * 2
    results, keys = run(model, shots)
    assert keys == [0, 2]
    assert [each.track_ids.tolist() for each in results] == [[1], [1], [2], [2]]


def test_an_id_does_not_cross_a_cut_to_an_object_that_looks_the_same(model):
    shots = [shot(red=RED)] * 2 + [shot(scene=1, red=RED)] * 2 + [shot(red=RED)]
    assert [each.track_ids.tolist() for each in run(model, shots)[0]] == [[1], [1], [2], [2], [1]]


def test_ids_outlast_a_black_frame_and_a_change_of_size(model):
    pixels = shot(red=RED).pixels
    large = pixels.repeat(2, axis=0).repeat(2, axis=1)
    results = list(model.track([pixels, 0 * pixels, pixels, large, large]))
    assert [each.track_ids.tolist() for each in results] == [[1], [], [1], [1], [1]]
    assert results[-1].boxes.tolist() == [[140, 80, 200, 140]]
    assert model.runner.segmented == 4


def test_noise_and_a_change_of_exposure_bring_no_key_frame(model):
    random = np.random.default_rng(0)
    shots = [shot((t, 0), red=RED, green=(20 + 4 * t, 90, 24)) for t in range(8)]
    for t, each in enumerate(shots):
        exposed = each.pixels * 0.93**t + random.normal(0, 4, each.pixels.shape)
        each.pixels = exposed.clip(0, 255).astype(np.uint8)
    results, keys = run(model, shots)
    assert keys == [0]
    assert follow(results, shots, "green")[1].min() > 0.8


def test_masks_still_follow_after_many_fades_that_end_in_a_cut(model):
    tracker, pixels = model.tracker(key_every=100), shot(red=RED).pixels
    for gain in np.tile(0.75 ** np.arange(9), 45):
        tracker.update((pixels * gain).astype(np.uint8))
    shots = [shot(red=(20 + 4 * t, 40, 30)) for t in range(7)]
    results = [tracker.update(each.pixels) for each in shots[:1]]
    keys = model.runner.segmented
    results += [tracker.update(each.pixels) for each in shots[1:]]
    assert model.runner.segmented == keys
    assert follow(results, shots, "red")[1].min() > 0.9


def test_two_cameras_leave_opencvs_threads_as_they_were(request):
    request.addfinalizer(partial(cv2.setNumThreads, cv2.getNumThreads()))
    cv2.setNumThreads(3)
    entered, first_has_left = threading.Event(), threading.Event()

    def second_camera():
        with thread_limit(1):
            entered.set()
            first_has_left.wait()

    second = threading.Thread(target=second_camera)
    with thread_limit(1):
        second.start()
        entered.wait(0.5)
    first_has_left.set()
    second.join()
    assert cv2.getNumThreads() == 3


def test_a_key_frame_comes_early_when_an_object_is_lost_or_much_is_new(model):
    assert run(model, [shot(red=RED)] * 5 + [shot()] * 2)[1] == [0, 5]
    assert run(colour_model(), [shot((9 * t, 0), blue=BLUE) for t in range(8)])[1] == [0, 6]


def test_a_large_frame_gets_masks_at_its_own_size(model):
    shots = [shot(red=(40 + 4 * t, 40, 30)) for t in range(3)]
    frames = [Image.fromarray(each.pixels).resize((1920, 1280), 0) for each in shots]
    *_, last = model.track(frames)
    assert last.masks.size == (1280, 1920)
    assert last.boxes[0] == pytest.approx([480, 400, 780, 700], abs=8)


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 3), (40, 40)])
def test_blank_frames_of_any_size_have_no_objects(model, size):
    results = list(model.track(np.full((3, *size, 3), 99, np.uint8)))
    assert [(len(each), each.masks.size, each.track_ids.dtype.kind) for each in results] == [
        (0, size, "i")
    ] * 3
    assert model.runner.segmented == 1


def test_frames_are_read_one_at_a_time_and_may_share_a_buffer(model):
    buffer, read = np.zeros((*SIZE, 3), np.uint8), []

    def camera():
        for t in itertools.count():
            buffer[:] = shot(red=(20 + 4 * t, 40, 30)).pixels
            read.append(t)
            yield buffer

    results = model.track(camera())
    assert not read
    for t in range(4):
        assert next(results).boxes[0, 0] == pytest.approx(20 + 4 * t, abs=1)
        assert len(read) == t + 1


def test_lost_objects_and_old_frames_are_forgotten(model):
    def alive():
        gc.collect()
        return [sum(type(each) is kind for each in gc.get_objects()) for kind in (Track, Thumbnail)]

    before, tracker, empty = alive(), model.tracker(), shot().pixels
    for pixels in [shot(red=RED).pixels] + [empty] * 45:
        tracker.update(pixels)
    assert np.subtract(alive(), before).tolist() == [0, 1]
    assert tracker.update(shot(scene=1, red=RED).pixels).track_ids.tolist() == [2]


def test_a_name_changes_only_when_another_keeps_winning(model):
    given = iter(["nut", "bolt", "nut", "bolt", "bolt", "bolt"])
    examples = SimpleNamespace(
        selects=False, name_masks=lambda _, rows, tile: np.full(len(rows), next(given))
    )
    results = replace(model, examples=examples).track([shot(red=RED).pixels] * 6, key_every=1)
    assert [each.categories.item() for each in results] == ["nut"] * 4 + ["bolt"] * 2


def test_examples_choose_and_name_what_is_tracked(model, tmp_path):
    example = shot(red=RED, blue=BLUE)
    save(tmp_path / "a.png", example.pixels)
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "segmentation": coco_rle(example.masks["blue"])}
        ],
        "categories": [{"id": 1, "name": "berry"}],
    }
    mine = model.with_examples(write_json(tmp_path / "a.json", content))
    shots = [shot((2 * t, 0), red=RED, blue=BLUE) for t in range(5)]
    results = list(mine.track([each.pixels for each in shots], key_every=3))
    assert [each.categories.tolist() for each in results] == [["berry"]] * 5
    assert follow(results, shots, "blue")[0] == [1] * 5


def test_key_frames_may_be_tiled(model):
    shots = [shot((t, 0), red=(80, 40, 40)) for t in range(2)]
    results = list(model.track([each.pixels for each in shots], tile=128))
    assert model.runner.segmented == 5
    assert results[1].masks.iou(Masks.from_dense([shots[1].masks["red"]])).item() > 0.85


@pytest.mark.parametrize(
    ("frames", "options", "error", "cause"),
    [
        (np.zeros((9, 9, 3), np.uint8), {}, UsageError, "`frames` must be an iterable"),
        ("missing.mp4", {}, InputError, "missing.mp4 is no video"),
        ([], {"key_every": 0}, UsageError, "`key_every` must be"),
        ([], {"min_score": 2}, UsageError, "`min_score` must be"),
    ],
)
def test_mistakes_are_refused_before_any_frame_is_asked_for(model, frames, options, error, cause):
    with pytest.raises(error, match=cause):
        model.track(frames, **options)
