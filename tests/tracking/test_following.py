"""Masks that change shape, and following only the objects that a user chose."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage import data

import owseg
from films import SIZE, colour_model, follow, shot
from owseg import Instances, Masks, UsageError

RED, BLUE = (70, 40, 30), (130, 70, 24)


@pytest.fixture
def model():
    return colour_model()


def waving(t):
    """A red square with an arm that grows by 5 pixels a frame."""
    each, arm = shot(red=RED), np.s_[48:60, 100 : 100 + 5 * t]
    each.pixels[arm], each.masks["red"][arm] = (200, 0, 0), True
    each.pixels[40 : 40 + 3 * t, 70:84], each.masks["red"][40 : 40 + 3 * t, 70:84] = 90, False
    return each


def chosen(model, shots, colour):
    return list(model.track([each.pixels for each in shots], follow=shots[0].masks[colour]))


def test_a_mask_changes_shape_between_key_frames(model):
    shots = [waving(t) for t in range(8)]
    ids, ious = follow(list(model.track([each.pixels for each in shots])), shots, "red")
    assert (set(ids), model.runner.segmented) == ({1}, 1)
    assert (
        Masks.from_dense([shots[0].masks["red"]]).iou(Masks.from_dense([shots[7].masks["red"]]))
        < 0.5
    )
    assert ious[4:].min() > 0.8


def test_only_the_chosen_object_is_followed_though_the_model_knows_no_such_thing(model):
    shots = [shot((t, 0), red=RED, grey=(20 + 4 * t, 84, 28)) for t in range(12)]
    results = chosen(model, shots, "grey")
    assert [each.track_ids.tolist() for each in results] == [[1]] * 12
    assert follow(results, shots, "grey")[1].min() > 0.85
    assert model.runner.segmented == 0


def test_an_object_has_no_mask_while_it_is_hidden_and_then_gets_its_id_back(model):
    shots = [shot(red=(10 + 3 * t, 50, 20), grey=(50, 20, 80)) for t in range(44)]
    results = chosen(model, shots, "red")
    hidden = [t for t, each in enumerate(shots) if not each.masks["red"].any()]
    assert len(hidden) > 16
    assert not any(len(results[t]) for t in hidden)
    ids, ious = follow(results, shots, "red")
    assert ids[-4:] == [1] * 4
    assert ious[-4:].min() > 0.75


@pytest.mark.parametrize("gap", [2, 4, 30])
def test_an_object_that_is_gone_does_not_jump_to_its_twin(model, gap):
    twin = shot(red=(100 + gap, 40, 30))
    both = shot(red=RED).pixels
    both[twin.masks["red"]] = twin.pixels[twin.masks["red"]]
    results = list(model.track([both] * 3 + [twin.pixels] * 50, follow=shot(red=RED).masks["red"]))
    assert [len(each) for each in results] == [1] * 3 + [0] * 50


def test_a_chosen_object_is_found_again_after_any_number_of_cuts(model):
    shots = [shot(red=RED, blue=BLUE)] * 2
    shots += [shot(scene=scene, green=RED) for scene in (1, 2, 3)]
    shots += [shot(scene=4, green=RED, red=(140 - 4 * t, 80, 40)) for t in range(4)]
    first = Instances.from_masks(Masks.from_dense([shots[0].masks["red"]]), categories=["cup"])
    results = list(model.track([each.pixels for each in shots], follow=first))
    assert [each.track_ids.tolist() for each in results] == [[1]] * 2 + [[]] * 3 + [[1]] * 4
    assert follow(results, shots, "red")[1][5:].min() > 0.8
    assert results[-1].categories.tolist() == ["cup"]


def test_a_chosen_object_that_left_the_frame_is_found_where_it_comes_back(model):
    shots = [shot(red=(120 + 8 * t, 20, 24)) for t in range(28)] + [shot(red=(10, 90, 24))] * 2
    results = chosen(model, shots, "red")
    assert [each.track_ids.tolist() for each in results[10:]] == [[]] * 18 + [[1]] * 2
    assert follow(results, shots, "red")[1][-2:].min() > 0.8


def test_an_object_is_not_known_by_its_looks_once_a_twin_has_come(model):
    alone, twin = shot(red=RED), shot(red=(150, 90, 30))
    both = np.where(twin.masks["red"][..., None], twin.pixels, alone.pixels)
    tracker = model.tracker(follow=alone.masks["red"])
    frames = [alone.pixels] + [both] * 8 + [shot(scene=1, red=RED).pixels]
    assert [len(tracker.update(each)) for each in frames] == [1] * 9 + [0]
    tracker.follow(alone.masks["red"], track_ids=1)
    assert tracker.update(shot(scene=2, red=RED).pixels).track_ids.tolist() == [1]


def test_a_correction_that_comes_with_a_frame_replaces_the_old_mask(model):
    each, tracker = shot(red=RED, blue=BLUE), model.tracker(follow=shot(red=RED).masks["red"])
    tracker.update(each.pixels)
    better = Instances.from_masks(Masks.from_dense([each.masks["blue"]]), track_ids=[1])
    assert tracker.update(each.pixels, better).masks.counts == better.masks.counts


def test_a_running_tracker_takes_a_further_object_and_a_correction(model):
    shots = [shot((2 * t, 0), red=RED, blue=BLUE, green=(20, 20, 24)) for t in range(6)]
    first = Instances.from_masks(Masks.from_dense([shots[0].masks["red"]]), categories=["cup"])
    tracker = model.tracker(follow=first)
    tracker.update(shots[0].pixels), tracker.update(shots[1].pixels)
    assert tracker.follow(shots[1].masks["blue"]).track_ids.tolist() == [2]
    results = [tracker.update(each.pixels) for each in shots[2:4]]
    tracker.follow(shots[3].masks["green"], track_ids=1)
    results += [tracker.update(each.pixels) for each in shots[4:]]
    assert follow(results, shots[2:], "blue")[0] == [2] * 4
    assert follow(results, shots[2:], "red")[0] == [1, 1, 0, 0]
    assert follow(results, shots[2:], "green")[0] == [0, 0, 1, 1]
    assert dict(zip(results[-1].track_ids, results[-1].categories, strict=True)) == {
        1: "cup",
        2: "object",
    }


def test_a_given_object_stays_among_those_that_the_model_finds(model):
    shots = [shot((t, 0), red=RED, grey=(20, 84, 28)) for t in range(6)]
    tracker = model.tracker(key_every=2)
    tracker.update(shots[0].pixels)
    tracker.follow(shots[0].masks["grey"])
    results = [tracker.update(each.pixels) for each in shots[1:]]
    assert [sorted(each.track_ids) for each in results] == [[1, 2]] * 5


def test_a_model_with_another_encoder_borrows_the_quick_one_between_key_frames(model):
    quick = colour_model()
    list(replace(model, load_fast=lambda: quick).track([shot(red=RED).pixels] * 10))
    assert (len(model.runner.batches), len(quick.runner.batches), quick.runner.segmented) == (
        2,
        10,
        0,
    )


def test_the_shipped_encoder_follows_a_box_through_a_change_of_shape():
    fast, shots = owseg.load("fast", settings={"image_size": 256}), [waving(t) for t in range(8)]
    first = fast.encode(shots[0].pixels).prompt(box=(70, 40, 100, 70))[:1]
    results = list(fast.track([each.pixels for each in shots], follow=first))
    assert follow(results, shots, "red")[1][-1] > 0.7


@pytest.mark.parametrize(
    ("objects", "ids", "cause"),
    [
        ([(90, 110)], None, "For a click or a box"),
        ([np.ones(SIZE), np.ones((9, 9))], None, "one Instances, or masks"),
        (np.eye(*SIZE) * 8 - 4, None, "several values"),
        (np.eye(*SIZE, dtype=int) + 2 * np.eye(*SIZE, 9, dtype=int), None, "several values"),
        (np.zeros(SIZE), None, "Mask 0 of `follow` is empty"),
        (np.ones((9, 9)), None, "are 9x9, but the frame is 192x128"),
        (np.ones((2, *SIZE)), [3, 3], "2 distinct whole numbers"),
        (np.ones(SIZE), [1.5], "1 distinct whole numbers"),
    ],
)
def test_what_cannot_be_followed_is_refused(model, objects, ids, cause):
    tracker = model.tracker()
    tracker.update(shot().pixels)
    with pytest.raises(UsageError, match=cause):
        tracker.follow(objects, ids)


def test_after_a_cut_a_coin_that_was_taken_away_is_not_found_among_the_others():
    coins = np.dstack([data.coins()] * 3)
    fast = owseg.load("fast")
    found = fast.predict(coins)
    coin = found[np.abs(found.boxes - (22, 34, 67, 75)).sum(axis=1).argmin()]
    hole = cv2.dilate(coin.masks.dense()[0].astype(np.uint8), np.ones((11, 11), np.uint8))
    left = cv2.inpaint(coins, hole, 3, cv2.INPAINT_TELEA)
    tracker = fast.tracker(follow=coin)
    frames = [coins, data.astronaut()[:303, :384], left[:, ::-1].copy()]
    assert [len(tracker.update(each)) for each in frames] == [1, 0, 0]
