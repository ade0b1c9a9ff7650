import numpy as np
from PIL import Image

from builders import instances
from owseg.viewer.overlay import draw_overlay


def test_only_a_masks_pixels_are_tinted_also_on_a_shrunken_photo():
    objects = instances([(200, 20, 1000, 60)], (100, 3200))
    tinted = np.asarray(draw_overlay(Image.new("RGB", (3200, 100)), objects)).any(axis=2)
    assert np.array_equal(tinted, instances([(100, 10, 500, 30)], (50, 1600)).masks.dense()[0])


def test_a_small_mask_shows_on_top_of_a_large_one():
    objects = instances([(40, 40, 60, 60), (0, 0, 100, 100)])
    pixels = np.asarray(draw_overlay(Image.new("RGB", (100, 100)), objects))
    assert (pixels[50, 50] != pixels[20, 20]).any()
