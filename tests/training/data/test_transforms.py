import numpy as np
import pytest
import torch
from PIL import Image

from builders import instances, rectangles
from owseg.training.data.transforms import GREY, Cutout, Jitter

BOXES = [(0, 0, 30, 20), (50, 30, 90, 60), (100, 70, 120, 80), (40, 5, 41, 6)]
SIZE = (80, 120)


@pytest.mark.parametrize("seed", range(25))
def test_jitter_keeps_masks_on_their_pixels_and_drops_those_that_vanish(seed):
    dense = rectangles(BOXES, SIZE)
    photo = Image.fromarray(255 * dense[:3].transpose(1, 2, 0).astype(np.uint8))
    jitter = Jitter.drawn(SIZE, 96, (0.1, 2), np.random.default_rng(seed))
    pixels, moved = jitter.pixels(photo), jitter.objects(instances(BOXES, SIZE, scores=range(4)))
    assert 10 <= max(jitter.scaled) <= 192
    assert (moved.boxes[:, 2:] > moved.boxes[:, :2]).all()
    assert np.array_equal(moved.boxes, moved.masks.boxes())
    by_colour = dict(zip(moved.scores.tolist(), moved.masks.dense(), strict=True))
    for colour in range(3):
        mask = by_colour.get(colour, np.zeros((96, 96), bool))
        assert mask[pixels[..., colour] > 200].all()
        assert not mask[pixels[..., colour] < 55].any()
    assert not moved.masks.dense()[:, (pixels == GREY).all(axis=2)].any()


def test_a_crop_by_hand():
    jitter = Jitter(SIZE, (160, 240), (50, 90), 96)
    moved = jitter.objects(instances(BOXES, SIZE, crowd=[False, True, False, False]))
    assert (moved.boxes.tolist(), moved.crowd.tolist()) == ([[10, 10, 90, 70]], [True])
    assert jitter.boxes(np.array([BOXES[1]])).tolist() == [[10, 10, 90, 70]]


def test_cutout_erases_an_eighth_to_a_third_of_each_side_in_pixels_and_features_alike():
    random, sides = np.random.default_rng(0), []
    pixels, maps = np.zeros((240, 480, 3), np.uint8), torch.rand(1, 2, 240, 480)
    for cutout in (Cutout.drawn(random) for _ in range(60)):
        erased = cutout.from_pixels(pixels)[..., 0] == GREY
        sides.append((erased.any(axis=1).mean(), erased.any(axis=0).mean()))
    assert (np.min(sides), np.max(sides)) == pytest.approx((1 / 8, 1 / 3), abs=0.01)
    assert np.array_equal(cutout.from_features({"a": maps})["a"][0, 0] != maps[0, 0], erased)
    assert not pixels.any()
