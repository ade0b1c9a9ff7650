from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from builders import rectangles
from owseg import UsageError
from owseg.inference import torch_runner
from owseg.model import Model
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner

PHOTO = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)


def model_on(encoder):
    """Prompts read nothing of a model's trained network, so it needs none."""
    runner = torch_runner.TorchRunner(
        FrozenEncoder([encoder], 128), torch.nn.Identity(), torch.device("cpu"), "float32"
    )
    return Model("untrained", ImageSettings(image_size=128), runner)


@pytest.fixture(scope="module")
def image(tiny_sam):
    return model_on(tiny_sam).encode(PHOTO)


class FixedAnswers(FakeRunner):
    """Offers the same rectangles, on a 24 x 32 grid, for any prompt, and notes the last prompt."""

    def __init__(self, cells, ious):
        super().__init__(find=None)
        self.logits = np.where(rectangles(cells, (24, 32)), 8, -8).astype(np.float32)
        self.ious = np.float32(ious)

    def prompt(self, encoded, points, labels):
        self.points, self.labels = points, labels
        return self.logits[None], self.ious[None]


def answered_by(runner):
    """The photo is 400 x 640 and the input 96 x 128, so a cell is 16 2/3 pixels by 20."""
    photo = np.zeros((400, 640, 3), np.uint8)
    return Model("fixed", ImageSettings(image_size=136), runner).encode(photo)


def test_a_prompt_goes_into_the_frame_of_the_input_and_its_masks_come_back():
    runner = FixedAnswers([(4, 6, 12, 18)], [0.9])
    found = answered_by(runner).prompt(box=(-50, 100, 320, 900), points=[(160, 200)], labels=[0])
    np.testing.assert_allclose(runner.points, [[(0.25, 0.375), (0, 0.1875), (0.5, 0.75)]])
    assert runner.labels.tolist() == [[0, 2, 3]]
    assert found.boxes.tolist() == [[80, 100, 240, 300]]
    assert found.masks.size == (400, 640)


def test_alternatives_are_ranked_distinct_and_not_empty():
    part, whole, nothing = (6, 9, 9, 12), (4, 6, 12, 18), (0, 0, 0, 0)
    image = answered_by(FixedAnswers([part, whole, nothing, whole], [0.9, 0.7, 1, 0.8]))
    found = image.prompt(points=[(150, 170)])
    assert found.boxes.tolist() == [[80, 100, 240, 300], [120, 150, 180, 200]]
    assert found.scores[0] == pytest.approx(0.9)


def test_a_box_without_a_mask_keeps_its_place_among_many():
    image = answered_by(FixedAnswers([(0, 0, 0, 0)], [0.5]))
    assert len(image.prompt(box=(1, 1, 9, 9))) == 0
    assert image.prompt_boxes([(1, 1, 9, 9)] * 2).masks.areas().tolist() == [0, 0]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_many_boxes_get_the_first_mask_of_each_box_alone(tiny_sam, batch_size):
    model = model_on(tiny_sam)
    model.runner.batch_size = batch_size
    image, boxes = model.encode(PHOTO), [(10, 10, 90, 60), (100, 40, 190, 140), (0, 90, 30, 150)]
    together = image.prompt_boxes(boxes)
    assert len(together) == 3
    for box, found in zip(boxes, together, strict=True):
        alone = image.prompt(box=box)[0]
        assert found.masks.iou(alone.masks) > 0.999
        assert found.scores == pytest.approx(alone.scores, abs=1e-4)
    assert len(image.prompt_boxes([])) == 0


def test_threads_and_copies_share_one_decoder_that_is_loaded_at_the_first_prompt(
    tiny_sam, monkeypatch
):
    loaded, load = [], torch_runner.PromptDecoder
    monkeypatch.setattr(torch_runner, "PromptDecoder", lambda e: loaded.append(e) or load(e))
    model = model_on(tiny_sam)
    images = [model.with_threads(1).encode(PHOTO) for _ in range(4)]
    assert not loaded
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: image.prompt(points=[(50, 60)]), images))
    assert len(loaded) == 1
    assert len(results[0]) > 0
    assert all(each.masks == results[0].masks for each in results)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({}, "needs a `box`, or `points`"),
        ({"box": (0.1, 0.2, 1.02, 0.6)}, "in fractions"),
        ({"box": (0, 0, 1, 1)}, "in fractions"),
        ({"points": [(0.5, 0.5), (1, 0.25)]}, "in fractions"),
        ({"points": []}, "needs a `box`, or `points`"),
        ({"points": [(5, 5)], "labels": [0]}, "one has the label 1"),
        ({"points": (5, 5)}, r"`points` must be a list of \(x, y\), but has the shape \(2,\)"),
        ({"points": [(5, 5), (5,)]}, "`points` must be .* made of numbers"),
        ({"points": [(5, np.nan)]}, "`points` .* no finite number"),
        ({"points": [(100, 180)]}, r"\(100, 180\), which is outside this 200x150 photo"),
        ({"points": [(5, 5)] * 101}, "up to 100 points, not 101"),
        ({"points": [(5, 5)], "labels": [1, 0]}, "`labels` has 2 entries, but `points` has 1"),
        ({"points": [(5, 5)], "labels": [2]}, "`labels` must be 1 for"),
        ({"box": (1, 2, 3)}, r"`box` must be \(left, top, right, bottom\)"),
        ({"box": [(1, 2, 3, 4)]}, r"the shape \(1, 4\)"),
        ({"box": (50, 50, 20, 30)}, r"\(50, 50, 20, 30\), which covers nothing"),
        ({"box": (200, 0, 300, 100)}, "covers nothing of this 200x150 photo"),
    ],
)
def test_a_bad_prompt_is_explained(image, prompt, message):
    with pytest.raises(UsageError, match=message):
        image.prompt(**prompt)


def test_the_bad_one_of_many_boxes_is_named(image):
    with pytest.raises(UsageError, match=r"`boxes` has \(7, 7, 7, 9\)"):
        image.prompt_boxes([(1, 1, 9, 9), (7, 7, 7, 9)])


def test_a_model_without_sam_takes_no_prompt(tiny_dino):
    with pytest.raises(UsageError, match="need SAM 2 among a model's encoders"):
        model_on(tiny_dino).encode(PHOTO).prompt(box=(1, 1, 9, 9))
