import numpy as np
import pytest

from owseg.training.data.sampler import Epochs, StepSampler
from owseg.training.recipe import LoopSettings
from owseg.training.schedule import Schedule

WIDE, TALL = (64, 96), (96, 64)


def sampler(labelled, unlabelled=(), first_step=0, **settings):
    schedule = Schedule(LoopSettings(max_steps=10, flip=True, **settings), len(labelled))
    return StepSampler(schedule, labelled, unlabelled, first_step=first_step)


@pytest.mark.parametrize("batch_size", [1, 2, 5, 9])
@pytest.mark.parametrize("sizes", [[WIDE] * 7, [WIDE, TALL] * 3 + [(32, 32)]])
def test_each_epoch_has_every_sample_once_in_a_new_order(sizes, batch_size):
    order = Epochs(sizes, batch_size, seed=0)
    epochs = np.reshape([order.batch(step) for step in range(21)], (-1, 7))
    assert (np.sort(epochs, axis=1) == np.arange(7)).all()
    assert epochs[0].tolist() != epochs[1].tolist()


def test_batches_mix_shapes_only_where_a_shape_or_an_epoch_ends():
    sizes = [WIDE, TALL, WIDE] * 67
    batches = list(map(Epochs(sizes, 4, seed=0).batch, range(201)))  # Four epochs.
    assert sum(len({sizes[i] for i in batch}) > 1 for batch in batches) <= 4 + 3
    assert len({frozenset(batch) for batch in batches}) > 195
    assert len({sizes[batch[0]] for batch in batches[:10]}) == 2


def test_processes_share_a_batch_and_its_padded_size_and_an_idle_one_gets_a_filler(monkeypatch):
    steps = sampler([WIDE, TALL], first_step=9)
    (whole,) = steps
    assert [draw.padded for draw in whole] == [(96, 96)] * 2
    monkeypatch.setenv("WORLD_SIZE", "3")
    shards = []
    for rank in "012":
        monkeypatch.setenv("RANK", rank)
        shards += steps
    assert shards[0] + shards[1] == whole
    assert [draw.is_filler for draw in shards[2]] == [True]


@pytest.mark.parametrize(("settings", "size"), [({}, 2), ({"unlabelled_batch": 3}, 3)])
def test_unlabelled_images_join_after_their_share_of_the_steps(settings, size):
    steps = sampler([WIDE] * 4, [TALL] * 5, unlabelled_after=0.4, **settings)
    counts = [sum(not draw.is_labelled for draw in draws) for draws in steps]
    assert counts == [0] * 4 + [size] * 6
    assert {draw.padded for draws in steps for draw in draws} == {None}
