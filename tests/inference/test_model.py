"""Encoding once, batches, descriptors and threads."""

import os
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import owseg
from builders import instances, rectangles
from owseg import Masks, UsageError
from owseg.core.regions import Candidates
from owseg.inference import torch_runner
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner


@pytest.fixture(scope="module")
def photos(shapes):
    photos = [Image.open(shapes.parent / f"train/{i}.png") for i in range(4)]
    return [photos[0], photos[1].resize((90, 150)), photos[2].resize((200, 150)), photos[3]]


def assert_alike(found, expected):
    assert len(found) == len(expected) > 0
    assert np.diag(found.masks.iou(expected.masks)).min() > 0.99
    assert found.scores == pytest.approx(expected.scores, abs=1e-3)


def test_one_encoding_serves_every_answer(tiny_model, photos):
    passes = []
    with tiny_model.runner.encoder.register_forward_hook(lambda *_: passes.append(1)):
        image = tiny_model.encode(photos[0])
        objects, proposals, stages = image.objects(), image.proposals(7), image.stages()
        image.describe(objects)
    assert len(passes) == 1
    assert (len(objects), len(proposals)) == (2, 7)
    assert objects.masks == image.objects().masks == tiny_model.predict(photos[0]).masks
    assert proposals.masks == tiny_model.predict(photos[0], 7).masks
    assert stages["Refined"].masks.iou(objects.masks).max(axis=0).tolist() == [1, 1]


@pytest.mark.parametrize("options", [{"one_owner": True}, {"proposals": 3}])
@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_batch_of_any_sizes_gives_each_photo_its_answer(tiny_model, photos, options, batch_size):
    model = replace(tiny_model, runner=copy(tiny_model.runner))
    model.runner.batch_size = batch_size
    for found, photo in zip(model.predict_batch(iter(photos), **options), photos, strict=True):
        assert_alike(found, tiny_model.predict(photo, **options))
    assert model.predict_batch([]) == []


def test_only_inputs_of_equal_size_share_a_batch():
    def find(pixels, count):
        logits = np.where(pixels[None, ..., 0] > 127, 5, -5).astype(np.float32)
        return Candidates.from_grids(logits, 1, np.ones(1, np.float32))

    model = owseg.Model("fake", ImageSettings(image_size=64), FakeRunner(find, batch_size=2))
    sizes, boxes = [(32, 64), (64, 32), (32, 64)] * 3, [[i, 2, 20, 20] for i in range(9)]
    found = model.predict_batch(rectangles([b], s)[0] for b, s in zip(boxes, sizes, strict=True))
    assert [each.boxes.tolist() for each in found] == [[box] for box in boxes]
    assert [each.masks.size for each in found] == sizes
    wide, tall = (32, 64), (64, 32)
    expected = [(2, *wide), (2, *wide), (1, *wide), (2, *tall), (1, *tall), (1, *wide)]
    assert model.runner.batches == expected


def test_an_iterator_may_overwrite_a_photo_once_the_next_is_asked_for(tiny_model, photos):
    model = replace(tiny_model, runner=copy(tiny_model.runner))
    model.runner.batch_size, expected = 2, tiny_model.predict(photos[0], 3)

    def frames():
        frame = photos[0].copy()
        for _ in range(6):
            frame.paste(photos[0])
            yield frame
            frame.paste(0, (0, 0, *frame.size))

    for found in model.predict_batch(frames(), 3):
        assert_alike(found, expected)


def test_one_photo_is_not_taken_for_a_batch(tiny_model, photos, shapes):
    for photo in (photos[0], np.asarray(photos[0]), "a.jpg", shapes):
        with pytest.raises(UsageError, match="`photos` must be a list"):
            tiny_model.predict_batch(photo)


def test_a_descriptor_is_the_mean_feature_under_its_mask(tiny_model, photos):
    # The photo is four times the input, so the second mask is a speck within one cell of any map.
    image = tiny_model.encode(photos[0].resize((512, 384)))
    boxes = [(0, 0, 256, 384), (511, 0, 512, 1), (0, 0, 0, 0)]
    half, speck, empty = image.describe(instances(boxes, image.size))
    features = image._views[0].encoded.features
    maps = [features[name][0].numpy() for name in ("dino.patches", "sam.stage8", "sam.stage16")]

    def joined(means):
        return np.concatenate([mean / np.linalg.norm(mean) for mean in means]) / np.sqrt(3)

    assert half == pytest.approx(
        joined(each[..., : each.shape[2] // 2].mean(axis=(1, 2)) for each in maps), abs=1e-5
    )
    assert speck == pytest.approx(joined(each[:, 0, -1] for each in maps), abs=1e-5)
    assert not empty.any()
    assert image.describe(Masks((), image.size)).shape == (0, len(half))
    with pytest.raises(UsageError, match="masks of a 100x100 image, but this photo is 512x384"):
        image.describe(instances(boxes))


def test_a_crowded_photo_gets_one_pyramid_and_each_mask_once(tiny_model, photos, monkeypatch):
    monkeypatch.setattr("owseg.postprocess.answers.OBJECT_CANDIDATES", 1)
    network, calls = tiny_model.runner.network, []
    monkeypatch.setattr(network, "config", network.config.model_copy(update={"regrow_rounds": 0}))
    with (
        network.part_head.register_forward_hook(lambda *_: calls.append("dense head")),
        network.mask_head.pretrained.register_forward_hook(lambda *_: calls.append("decoder")),
    ):
        assert len(tiny_model.predict(photos[0])) == 2
    assert calls == ["dense head", "decoder"]


def test_several_threads_can_share_a_model(tiny_model, photos):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(tiny_model.with_threads(1).predict, photos * 2))
    assert [each.masks for each in found] == [tiny_model.predict(p).masks for p in photos] * 2


@pytest.mark.parametrize(("threads", "cores", "used"), [(2, 8, 2), (None, 8, 3), (None, 2, 2)])
def test_a_thread_limit_holds_in_a_call_and_the_process_is_left_alone(
    tiny_run, photos, monkeypatch, threads, cores, used
):
    # Only the setting is followed here: real threads would fight over a test machine's cores.
    settings, seen, environment = [3], [], dict(os.environ)
    monkeypatch.setattr(torch, "set_num_threads", settings.append)
    monkeypatch.setattr(torch, "get_num_threads", lambda: settings[-1])
    monkeypatch.setattr(torch_runner, "cpu_count", lambda: cores)
    model = owseg.load(tiny_run.model, device="cpu", threads=threads)
    for module in (model.runner.encoder, model.runner.network.pyramid):
        module.register_forward_hook(lambda *_: seen.append(settings[-1]))
    model.predict(photos[0])
    assert (seen, model.threads, settings[-1]) == ([used, used], used, 3)
    assert dict(os.environ) == environment


def test_a_wrong_thread_limit(tiny_run):
    with pytest.raises(UsageError, match="`threads` must be"):
        owseg.load(tiny_run.model, threads=0)
