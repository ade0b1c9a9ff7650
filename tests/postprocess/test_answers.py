import numpy as np
import pytest

from owseg.core.regions import Candidates
from owseg.model import Model
from owseg.postprocess.answers import Objects, Proposals
from owseg.postprocess.regrowing import RankedBoxes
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


def test_only_spare_boxes_that_are_large_and_doubtful_get_no_mask():
    sides = np.array([90.0, 90, 90, 5, 90, 90, 5, 90, 90, 5])
    scores = np.array([0.9, 0.6, 0.4, 0.4, 0.3, 0.3, 0.2, 0.2, 0.1, 0.1]) ** 3
    boxes = RankedBoxes(np.outer(sides, [0, 0, 1, 1]), scores, (100, 100), rounds=0)

    def kept(count, **settings):
        answer = Proposals(count, 0, ImageSettings(candidates=5, min_score=0.5, **settings))
        return answer.worth_decoding(boxes).boxes[:, 2].tolist()

    assert kept(2) == kept(8, largest_doubtful=0.2) == sides.tolist()
    assert kept(2, largest_doubtful=0.2) == [90, 90, 5, 5, 5]
    assert kept(5, largest_doubtful=0.2) == [90, 90, 90, 5, 90, 5, 5]


@pytest.mark.parametrize(("best_mask_iou", "kept"), [(1, 3), (0.8, 2), (0.01, 1)])
def test_a_box_gets_a_mask_only_if_a_good_one_would_pass(best_mask_iou, kept):
    # The threshold asks for a product of 0.125. The best box is always kept.
    boxes = RankedBoxes(np.zeros((4, 4)), np.array([0.9, 0.16, 0.15, 0.12]), (9, 9), rounds=0)
    answer = Objects(0.5, ImageSettings(best_mask_iou=best_mask_iou))
    assert len(answer.worth_decoding(boxes).boxes) == kept
