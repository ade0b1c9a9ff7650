import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from owseg.inference.feeding import Feeder
from runners import FakeRunner


def greys(runner, encoded, offset):
    return [int(pixels.max()) + offset for pixels in encoded]


def failing(runner, encoded):
    raise MemoryError("The GPU is full.")


def test_waiting_jobs_of_one_size_and_question_share_batches():
    runner, released = FakeRunner(None, batch_size=3), threading.Event()
    feeder, widths = Feeder(runner), [8, 16, 8, 8, 8, 16, 8]
    with feeder.running(for_processes=False) as fed, ThreadPoolExecutor(9) as pool:
        pool.submit(fed.in_batch, lambda *_: [released.wait(60)], np.zeros((1, 1, 1, 3)))
        while not runner.batches:
            time.sleep(0.001)
        results = []
        for i, width in enumerate(widths):
            pixels, offset = np.full((1, 4, width, 3), i), 100 if i == 6 else 0
            results.append(pool.submit(fed.in_batch, greys, pixels, offset))
            while feeder._queue.qsize() <= i:
                time.sleep(0.001)
        released.set()
        assert [each.result() for each in results] == [[0], [1], [2], [3], [4], [5], [106]]
    assert runner.batches[1:] == [(3, 4, 8), (2, 4, 16), (1, 4, 8), (1, 4, 8)]
    with pytest.raises(CancelledError):
        fed.in_batch(greys, pixels, 0)


@pytest.mark.parametrize("for_processes", [False, True])
def test_an_error_reaches_the_worker_and_the_feeder_goes_on(for_processes):
    pixels = np.ones((2, 4, 4, 3))
    with Feeder(FakeRunner(None, batch_size=3)).running(for_processes) as fed:
        with pytest.raises(MemoryError, match="is full"):
            fed.in_batch(failing, pixels)
        assert fed.in_batch(greys, pixels, 1) == [2, 2]


def test_a_fed_model_answers_as_its_original_does(tiny_model, shapes):
    photo = shapes.parent / "train/0.png"
    with Feeder(tiny_model.runner).running(for_processes=True) as fed:
        ours, theirs = replace(tiny_model, runner=fed).encode(photo), tiny_model.encode(photo)
        objects = theirs.objects()
        assert ours.objects().masks == objects.masks
        assert ours.prompt(points=[(30, 40)]).masks == theirs.prompt(points=[(30, 40)]).masks
        assert np.array_equal(ours.describe(objects), theirs.describe(objects))
        assert ours.stages().keys() == theirs.stages().keys()
