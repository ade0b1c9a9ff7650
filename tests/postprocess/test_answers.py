import numpy as np
import pytest

from owseg.core.regions import Candidates
from owseg.model import Model
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner


def tray(pixels, count):
    """Find the best `count` of 1,024 squares, of which ten times the image's grey are objects."""
    corners = np.stack(np.divmod(np.arange(1024), 32), axis=1) * 4
    scores = np.where(np.arange(1024) < 10 * int(pixels[0, 0, 0]), 0.9, 0.1).astype(np.float32)
    regions = np.hstack([corners, corners + 3]).astype(np.float32)
    return Candidates([np.full((2, 2), 5, np.float32)] * 1024, regions, scores).best(count)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_default_answer_follows_the_scene(batch_size):
    counts = []
    runner = FakeRunner(lambda pixels, n: counts.append(n) or tray(pixels, n), batch_size)
    model = Model("tray", ImageSettings(image_size=128), runner)
    photos = [np.full((128, 128, 3), grey, np.uint8) for grey in (3, 50)]
    assert len(model.predict(photos[0])) == 30
    assert counts == [120]
    assert [len(found) for found in model.predict_batch(photos)] == [30, 500]
