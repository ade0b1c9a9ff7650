import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from builders import instances
from owseg import Instances, Masks, UsageError
from owseg.core.overlay import draw_overlay


def test_only_a_masks_pixels_are_tinted_also_on_a_shrunken_photo():
    objects = instances([(200, 20, 1000, 60)], (100, 3200))
    tinted = np.asarray(draw_overlay(Image.new("RGB", (3200, 100)), objects)).any(axis=2)
    assert np.array_equal(tinted, instances([(100, 10, 500, 30)], (50, 1600)).masks.dense()[0])


@pytest.mark.parametrize(("side", "line_width"), [(100, 1), (1500, 3)])
def test_the_outline_is_what_erosion_takes_away(side, line_width):
    mask = ndimage.zoom(np.random.default_rng(0).normal(size=(5, 30)), (20, side / 30)) > 0
    objects = Instances.from_masks(Masks.from_dense(mask[None]))
    is_opaque = np.asarray(draw_overlay(Image.new("RGB", (side, 100)), objects)).max(axis=2) == 255
    assert np.array_equal(is_opaque, mask & ~ndimage.binary_erosion(mask, iterations=line_width))


def test_a_small_mask_shows_on_top_of_a_large_one():
    objects = instances([(40, 40, 60, 60), (0, 0, 100, 100)])
    pixels = np.asarray(draw_overlay(Image.new("RGB", (100, 100)), objects))
    assert (pixels[50, 50] != pixels[20, 20]).any()


def test_objects_draw_themselves_at_full_size_in_the_colours_of_their_tracks():
    photo = np.zeros((100, 2000, 3), np.uint8)
    objects = instances([(0, 0, 40, 40), (1900, 50, 2000, 100)], (100, 2000), track_ids=[4, 9])
    drawn = np.asarray(objects.draw(photo))
    assert np.array_equal(drawn.any(axis=2), objects.masks.dense().any(axis=0))
    assert np.array_equal(objects[::-1].draw(photo), drawn)
    assert not photo.any()
    with pytest.raises(UsageError, match="`photo` is 50x100, but the masks are of a 2000x100"):
        objects.draw(photo[:, :50])
