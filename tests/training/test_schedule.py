import pytest

from owseg.training.recipe import LoopSettings
from owseg.training.schedule import Schedule


def test_steps_come_from_epochs_within_both_limits():
    def steps(samples, **settings):
        return Schedule(LoopSettings(epochs=10, batch_size=4, **settings), samples).steps

    assert steps(1001) == 2503
    assert steps(8, min_steps=300) == 300
    assert steps(8, min_steps=300, max_steps=5) == 5


def test_the_rate_rises_holds_and_falls():
    schedule = Schedule(LoopSettings(max_steps=100), samples=7)
    assert [schedule.rate(step) for step in (0, 3, 30, 65, 99)] == pytest.approx(
        [0.25, 1, 1, 0.5, 1 / 70]
    )
