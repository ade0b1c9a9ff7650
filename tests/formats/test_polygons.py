import numpy as np
from hypothesis import given
from pycocotools import mask as coco_mask
from scipy import ndimage

from builders import mask_stacks
from owseg.core.layout import FreeNames
from owseg.formats.polygons import bridged, pieces, trace


def drawn(rings, size):
    records = coco_mask.frPyObjects([ring.ravel().astype(float).tolist() for ring in rings], *size)
    return coco_mask.decode(coco_mask.merge(records)).astype(bool)


def signed_area(ring):
    x, y = ring.T
    return (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2


def test_a_frame_has_an_outline_and_a_hole():
    frame = np.ones((3, 4), bool)
    frame[1, 1:3] = False
    outer, hole = (ring.tolist() for ring in trace(frame))
    assert (outer, hole) == ([[0, 0], [4, 0], [4, 3], [0, 3]], [[1, 2], [3, 2], [3, 1], [1, 1]])


@given(mask_stacks)
def test_polygons_give_back_every_pixel(dense):
    for mask in dense[dense.any(axis=(1, 2))]:
        whole, separate = bridged(trace(mask)), pieces(0, 0, mask)
        assert np.array_equal(drawn([whole], mask.shape), mask)
        assert np.array_equal(drawn(separate, mask.shape), mask)
        assert len(separate) == ndimage.label(mask, np.ones((3, 3)))[1]


def test_holes_wind_the_other_way():
    ring = np.hypot(*(np.indices((30, 30)) - 15))
    mask = (ring > 5) & (ring < 12)
    assert signed_area(bridged(trace(mask))) == mask.sum()


def test_names_stay_inside_their_folder_and_apart():
    names = FreeNames()
    given_names = ["../../a.jpg", "/a.png", "C:/x/A.jpg", "x/a.jpg", ".."]
    taken = [str(names.take(name)) for name in given_names]
    assert taken == ["a.jpg", "a-2.png", "x/A.jpg", "x/a-2.jpg", "image"]
