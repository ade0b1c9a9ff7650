from dataclasses import replace

import numpy as np
import pytest

from builders import instances, rectangles
from owseg.training.data.splits import snapped_to_boxes
from owseg.training.recipe import LoopSettings
from owseg.training.schedule import Schedule


def test_steps_come_from_epochs_within_both_limits():
    def steps(samples, **settings):
        return Schedule(LoopSettings(epochs=10, batch_size=4, **settings), samples).steps

    assert steps(1001) == 2503
    assert steps(8, min_steps=300) == 300
    assert steps(8, min_steps=300, max_steps=5) == 5


def test_each_epoch_has_every_sample_once_in_a_new_order():
    schedule = Schedule(LoopSettings(batch_size=2), samples=7)
    draws = [index for step in range(7) for index in schedule.batch(step)]
    assert sorted(draws[:7]) == sorted(draws[7:]) == list(range(7))
    assert draws[:7] != draws[7:]


def test_the_rate_rises_holds_and_falls():
    schedule = Schedule(LoopSettings(max_steps=100), samples=7)
    assert [schedule.rate(step) for step in (0, 3, 30, 65, 99)] == pytest.approx(
        [0.25, 1, 1, 0.5, 1 / 70]
    )


def test_masks_snap_to_boxes_only_when_slightly_shifted():
    boxes = np.array([(10, 10, 20, 20), (30, 40, 50, 45), (90, 0, 100, 9)])
    objects = instances(boxes)
    snapped = snapped_to_boxes(replace(objects, boxes=boxes + np.array([0.9, -1.2, 1.1, -0.9])))
    expected = rectangles([(11, 9, 21, 19), (31, 39, 51, 44), (91, 0, 100, 8)])
    assert np.array_equal(snapped.masks.dense(), expected)
    for shift in (0.3, 5):
        assert snapped_to_boxes(replace(objects, boxes=boxes + shift)).masks == objects.masks
