from contextlib import closing
from dataclasses import replace
from itertools import pairwise, product
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import owseg
from builders import instances, rectangles
from owseg import UsageError
from owseg.app.assistant import Assistant
from owseg.app.importing import add_photos
from owseg.app.project import Project
from owseg.app.sources import read_sources
from owseg.core.regions import Candidates
from owseg.naming.described import described_proposals
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import stitched, tile_windows, without_clutter
from runners import FakeRunner


def blobs(pixels, count):
    """Find the bright blobs of at least 30 pixels."""
    labels, found = ndimage.label(pixels[..., 0] > 127)
    large = [labels == i + 1 for i in range(found) if (labels == i + 1).sum() >= 30]
    logits = np.where(large, 5, -5).astype(np.float32).reshape(-1, *labels.shape)
    return Candidates.from_grids(logits, 1, np.full(len(large), 0.9, np.float32))


MODEL = owseg.Model("blobs", ImageSettings(image_size=128), FakeRunner(blobs, batch_size=4))


@given(st.integers(1, 400), st.integers(1, 400), st.integers(100, 300))
def test_tiles_cover_the_photo_and_overlap(height, width, side):
    windows = tile_windows((height, width), side)
    assert bool(windows) == (max(height, width) > side)
    assert rectangles(windows, (height, width)).any(axis=0).all() or not windows
    assert all(right <= width and bottom <= height for _, _, right, bottom in windows)
    spans = sorted({(left, right) for left, _, right, _ in windows})
    assert all(a[1] - b[0] >= (a[1] - a[0]) // 4 - 1 for a, b in pairwise(spans))


def test_pieces_join_across_seams_and_a_lone_piece_sinks():
    windows = [(0, 0, 40, 100), (30, 0, 70, 100), (60, 0, 100, 100)]
    found = [
        instances([(10, 10, 40, 20), (20, 50, 40, 60), (5, 80, 15, 90)], scores=[0.9, 0.8, 0.7]),
        instances([(30, 10, 70, 20), (30, 60, 50, 70)], scores=[0.6, 0.5]),
        instances([(60, 10, 90, 20)], scores=[0.9]),
    ]
    joined = stitched(windows, found).ranked()
    boxes = [[10, 10, 90, 20], [5, 80, 15, 90], [20, 50, 40, 60], [30, 60, 50, 70]]
    assert joined.boxes.tolist() == boxes
    assert joined.scores == pytest.approx([0.78, 0.7, 0.24, 0.15], abs=1e-3)


def test_tiles_find_small_objects_once_and_keep_large_ones_whole():
    boxes = [(x, 30, x + 10, 40) for x in range(20, 480, 45)]
    boxes += [(60, 148, 452, 156), (100, 200, 400, 350)]
    photo = rectangles(boxes, (384, 512)).any(axis=0)
    truth = instances(boxes, (384, 512)).masks
    assert len(MODEL.predict(photo)) < 3
    found = MODEL.predict(photo, tile=True).masks
    assert len(found) == len(boxes)
    assert found.iou(truth).max(axis=0).min() > 0.95
    assert MODEL.predict(photo, 2000, tile=True).masks.iou(truth).max(axis=0).min() > 0.95


def test_a_tile_may_be_larger_than_pillows_limit(monkeypatch):
    photo = Image.fromarray(painted([(100, 50, 108, 58)], (200, 300))).convert("RGB")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert MODEL.predict(photo, tile=128).boxes.tolist() == [[100, 50, 108, 58]]


def test_a_small_or_blank_photo_and_wrong_sizes():
    photo = rectangles([(10, 10, 50, 50)], (96, 128))[0]
    assert MODEL.predict(photo, tile=True).masks == MODEL.predict(photo).masks
    assert len(MODEL.predict(np.zeros((400, 300), np.uint8), tile=True)) == 0
    with pytest.raises(UsageError, match="at least 64"):
        MODEL.predict(photo, tile=0)
    with pytest.raises(UsageError, match=r"`tile=64` would cut .* larger size"):
        tile_windows((20_000, 20_000), 64)


def test_with_one_owner_a_tie_is_cut_out_of_its_person():
    def dressed(pixels, count):
        masks = rectangles([(10, 10, 60, 90), (30, 30, 40, 60)], (96, 128))
        logits = np.where(masks, 5, -5).astype(np.float32)
        return Candidates.from_grids(logits, 1, np.array([0.9, 0.8], np.float32))

    model, photo = replace(MODEL, runner=FakeRunner(dressed)), np.zeros((96, 128), np.uint8)
    assert model.predict(photo).masks.areas().tolist() == [4000, 300]
    assert model.predict(photo, one_owner=True).masks.areas().tolist() == [3700, 300]


def dots(size, step=40, side=12, box=None):
    left, top, right, bottom = box or (0, 0, size[1], size[0])
    corners = product(range(left + 9, right - side, step), range(top + 9, bottom - side, step))
    return [(x, y, x + side, y + side) for x, y in corners]


def painted(boxes, size):
    photo = np.zeros(size, bool)
    for left, top, right, bottom in boxes:
        photo[top:bottom, left:right] = True
    return photo


def coarse_model(batch_size=1):
    return owseg.Model("blobs", ImageSettings(image_size=256), FakeRunner(blobs, batch_size))


def test_a_photo_of_small_objects_is_tiled_unless_that_is_refused():
    boxes, model = dots((300, 1100)), coarse_model()
    photo = painted(boxes, (300, 1100))
    assert len(model.predict(photo, tile=False)) == 0
    found = model.predict(photo)
    assert np.abs(np.array(sorted(found.boxes.tolist())) - boxes).max() <= 1
    assert len(model.predict(photo, 300)) >= len(boxes)


def test_a_subject_keeps_its_photo_to_a_probe_and_a_small_photo_gets_none():
    size, model = (800, 1100), coarse_model()
    subject = (0, 700, 900, 800)
    background = dots(size, step=50, box=(0, 0, 1100, 690))
    assert model.encode(painted(background, size)).tiles(None)
    model.runner.batches.clear()
    assert len(model.predict(painted([subject, *background], size))) == 1
    assert len(model.runner.batches) == 3  # The photo, and both halves of a probe.
    model.predict(painted(dots((800, 1024)), (800, 1024)))
    assert len(model.runner.batches) == 4


def test_a_batch_keeps_its_order_around_a_tiled_photo():
    small, boxes = painted([(10, 10, 50, 50)], (96, 128)), dots((200, 1100))
    found = coarse_model(4).predict_batch([small, painted(boxes, (200, 1100)), small])
    assert list(map(len, found)) == [1, len(boxes), 1]


def test_a_crowd_goes_and_an_object_with_a_few_parts_stays():
    size, crowd, dog = (200, 400), (0, 0, 200, 200), (210, 0, 400, 200)
    small = [*dots(size, box=crowd), *dots(size, step=70, box=dog)]
    found = instances([crowd, dog, *small], size, scores=[0.9] * (2 + len(small)))
    kept = without_clutter(found, 2, (0, 0, 200, 150), ImageSettings())
    assert kept.masks == found[1:].masks


def test_among_many_objects_the_whole_view_keeps_only_its_subject():
    size, subject, patch = (200, 400), (250, 0, 400, 100), (250, 150, 280, 180)
    small = dots(size, step=30, box=(0, 0, 240, 200))
    found = instances([patch, subject, *small], size, scores=[0.9] * (2 + len(small)))
    assert without_clutter(found, 2, (0, 0, 200, 150), ImageSettings()).masks == found[1:].masks


@pytest.mark.parametrize(
    ("usual", "specks", "are_kept"), [(0.9, 20, False), (0.9, 1, True), (0.55, 20, True)]
)
def test_specks_sink_only_if_they_are_many_among_clear_objects(usual, specks, are_kept):
    size, blank = (200, 400), (250, 0, 400, 150)
    small = dots(size, step=30, box=(0, 0, 240, 200))
    doubtful = [(10 * i, 195, 10 * i + 4, 199) for i in range(specks)]
    scores = [0.5] + [usual] * len(small) + [0.46] * specks
    found = instances([blank, *small, *doubtful], size, scores=scores)
    kept = without_clutter(found, 0, (0, 0, 200, 150), ImageSettings(min_score=0.45))
    assert kept[kept.scores >= 0.45].masks == found[1 : None if are_kept else -specks].masks


def test_a_mask_is_described_by_a_tile_that_suits_its_size():
    def describe(pixels, masks):
        cover = masks.coverage(pixels.shape[1:3])
        light = (cover * pixels[0, ..., 0]).sum(axis=(1, 2)) / cover.sum(axis=(1, 2))
        return np.column_stack([light, np.full(len(masks), masks.size[1])])

    model, size = coarse_model(), (600, 1100)
    model.runner.describe = describe
    boxes = [(20, 20, 26, 26), (0, 300, 900, 400), (700, 500, 706, 506), (500, 50, 506, 56)]
    boxes.append((800, 50, 1000, 200))
    photo = painted(boxes[:3] + boxes[4:], size)
    described = model.encode(photo).describe(instances(boxes, size), tile=256)
    assert described[:, 0] == pytest.approx([255, 255, 255, 0, 255], abs=5)
    assert described[:, 1].tolist() == [256, 1100, 256, 256, 512]


def describing_model():
    model = coarse_model()
    model.runner.describe = lambda _, masks: np.ones((len(masks), 2), np.float32)
    return model


def test_examples_have_more_than_the_objects_to_choose_from(monkeypatch):
    def bright_and_faint(pixels, count):
        bright, faint = blobs(pixels, count), blobs((pixels == 90) * 255, count)
        return Candidates.joined([bright, replace(faint, scores=faint.scores / 3)])

    monkeypatch.setattr("owseg.naming.described.MOST_PROPOSALS", 1)
    monkeypatch.setattr("owseg.naming.described.USUAL_PROPOSALS", 1)
    size, model = (320, 340), describing_model()
    model.runner.find = bright_and_faint
    boxes = dots(size, step=20, side=8)
    photo = np.uint8(255 * painted(boxes[1:], size) + 90 * painted(boxes[:1], size))
    choices = described_proposals(model.encode(photo), 1, tile=256)
    assert choices.is_object.sum() == len(boxes) - 1
    assert choices.instances.masks.iou(instances(boxes[:1], size).masks).max() == 1


def test_the_app_encodes_a_tile_once_to_find_and_once_to_describe(tmp_path):
    size, model = (200, 1100), describing_model()
    Image.fromarray(painted(dots(size), size)).save(tmp_path / "dots.png")
    model.runner.prompt = Mock(side_effect=UsageError("This model takes no clicks."))
    with closing(Project(tmp_path)) as project:
        with project.transaction():
            add_photos(project, read_sources([tmp_path / "dots.png"], tmp_path, {}))
        assistant = Assistant(project, model)
        try:
            prepared = assistant.wait_for(1)
        finally:
            assistant.stop()
    assert len(prepared.objects) == len(dots(size))
    passes = 3 + 2 * len(prepared.image.tiles(None))  # With the photo and both halves of a probe.
    assert len(model.runner.batches) == passes
    prepared.image.describe(prepared.objects)  # The user accepts them, and they become examples.
    assert len(model.runner.batches) == passes
