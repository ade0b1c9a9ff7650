"""Several photos at once give the files of one at a time."""

import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import owseg
from owseg.api.prediction import segmenting
from owseg.core.parallel import in_threads
from owseg.core.regions import Candidates
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner


@pytest.fixture(autouse=True)
def photos(in_a_new_folder):
    """Photo i is 10 + i pixels wide, and photo 5 is broken."""
    Path("photos").mkdir()
    for i in range(12):
        Image.fromarray(np.full((8, 10 + i, 3), 255, np.uint8)).save(f"photos/{i:02}.png")
    Path("photos/05.png").write_text("no picture")


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def test_photos_run_side_by_side_and_are_written_in_order(make_model):
    second_has_begun, two = threading.Event(), make_model(threads=2)

    def hold_back_the_first(photo):
        if photo.width == 10:
            assert second_has_begun.wait(60)
        elif photo.width == 12:
            second_has_begun.set()

    two.log.before = hold_back_the_first
    owseg.predict("photos", "two", model=two, formats="yolo")
    owseg.predict("photos", "one", model=make_model(), formats="yolo")
    assert (len(two.log.threads), two.log.threads_each) == (2, 1)
    assert contents("two") == contents("one")


@pytest.mark.parametrize("cores", [2, 4], ids=["threads", "processes"])
def test_one_thread_feeds_a_gpu_and_the_files_are_those_of_a_cpu(monkeypatch, cores):
    monkeypatch.setattr(segmenting, "cpu_count", lambda: cores)
    monkeypatch.setattr(segmenting, "FEWEST_FOR_PROCESSES", 12)
    feeders = set()

    def find(pixels, count):
        feeders.add(threading.current_thread().name)
        return Candidates.from_grids(pixels[None, :, :8, 0] - 127.5, 1, np.ones(1))

    def model(batch_size):
        return owseg.Model("fake", ImageSettings(image_size=32), FakeRunner(find, batch_size))

    run = owseg.predict("photos", "gpu", model=model(4))
    assert (feeders, len(run.failures)) == ({"owseg-feeder"}, 1)
    owseg.predict("photos", "one", model=model(1))
    assert contents("gpu") == contents("one")


def test_an_interrupt_does_not_wait_for_other_photos(make_model):
    released, two = threading.Event(), make_model(threads=2)

    def stop_or_hang(photo):
        if photo.width == 12:
            raise KeyboardInterrupt
        if photo.width > 12:
            released.wait(60)

    two.log.before = stop_or_hang
    with pytest.raises(KeyboardInterrupt):
        owseg.predict("photos", "out", model=two)
    assert (two.log.photos, owseg.check("out").images) == (2, 2)
    released.set()
    owseg.predict("photos", "out", model=make_model(), resume=True)
    owseg.predict("photos", "one", model=make_model())
    for name in ("instances.json", "index.html"):
        assert Path("out", name).read_bytes() == Path("one", name).read_bytes()


def test_stages_without_torch_are_refused_before_a_model_is_loaded(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(owseg.UsageError, match="Showing `stages` needs the train extra"):
        owseg.predict("photos", "out", model="no-such-model", stages=True)
    assert not Path("out").exists()


def test_stages_encode_each_photo_once(tiny_model, monkeypatch):
    encoder, calls = tiny_model.runner.encoder, []
    hook = encoder.register_forward_hook(lambda *_: calls.append(1))
    try:
        owseg.predict("photos/00.png", "out", model=tiny_model, stages=True)
    finally:
        hook.remove()
    assert (len(calls), Path("out/stages/00.jpg").is_file()) == (1, True)


def test_only_a_few_items_are_taken_ahead():
    items = iter(range(100))
    results = in_threads(lambda item: -item, items, workers=3)
    assert [next(results), next(results)] == [0, -1]
    assert next(items) == 7
