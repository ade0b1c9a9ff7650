import numpy as np

from builders import rectangles
from owseg.methods.mask_rcnn.ldet import erase_background


def test_erasing_keeps_the_labelled_object_and_hides_the_other():
    pixels = np.zeros((128, 128, 3), np.uint8)
    pixels[..., 2] = 200
    pixels[8:72, 8:72], pixels[96:120, 96:120] = (250, 0, 0), (0, 250, 0)
    foreground = rectangles([(8, 8, 72, 72)], (128, 128))[0].astype(np.float32)

    class FixedCorner:
        def uniform(self, low, high):
            assert high.tolist() == [112, 112]
            return np.array([100.0, 20])

    erased = erase_background(pixels, foreground, FixedCorner())
    assert (erased[24:56, 24:56] == (250, 0, 0)).all()
    assert (erased[84:] == (0, 0, 200)).all()
