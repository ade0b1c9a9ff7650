"""A model that needs no network, so that these tests can afford many calls of `predict`."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest

from owseg import Instances, Masks, Model


class BrightRegions(Model):
    """Finds the bright pixels of a photo's left and right half, and notes what it is asked."""

    batch_size = threads = 1
    runner = None

    def __init__(self, **attributes):
        log = SimpleNamespace(photos=0, batches=[], threads=set(), before=lambda photo: None)
        vars(self).update(name="bright", digest="0123", log=log, **attributes)

    def with_threads(self, threads):
        self.log.threads_each = threads
        return self

    def predict(self, photo, proposals=None, min_score=None, **options):
        self.log.before(photo)
        self.log.photos += 1
        self.log.threads.add(threading.get_ident())
        bright = np.asarray(photo)[..., 0] > 127
        is_left = np.arange(photo.width) < photo.width // 2
        found = np.array([half for half in (bright & is_left, bright & ~is_left) if half.any()])
        found = found.reshape(-1, *bright.shape)[:proposals]
        return Instances.from_masks(Masks.from_dense(found), scores=np.full(len(found), 0.9))

    def predict_batch(self, photos, *limits, **options):
        self.log.batches.append(len(photos))
        return [self.predict(photo, *limits) for photo in photos]


@pytest.fixture
def make_model():
    return BrightRegions


@pytest.fixture
def model():
    return BrightRegions()


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
