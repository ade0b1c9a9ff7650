"""What the one loop promises, for each entry of METHODS, with all of its state switched on."""

import itertools
import json
import random
import shutil
import signal
from collections import defaultdict

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file

import owseg
from builders import coco_rle, write_json
from owseg import OwsegError
from owseg.methods.registry import METHODS
from owseg.training.gradients import Backpropagation
from processes import Call, launch, lines_in

STEPS = 10
STATEFUL = {"ema": 0.9, "flip": True, "parts": "grid", "batch_size": 2, "checkpoint_every": 3}


@pytest.fixture(scope="module")
def others(shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unlabelled")
    for path in (shapes.parent / "train").iterdir():
        ImageOps.flip(Image.open(path)).save(folder / path.name)
    return folder


@pytest.fixture(scope="module", params=[*METHODS, "rivals"])
def options(request, tiny_settings, tiny_rcnn_settings, tiny_tois_settings, others):
    """The arguments of `train` for a tiny run of a method."""
    teaching = {"teacher_after": 0, "teacher_decay": 0.5, "pseudo_score": 0, "unlabelled_after": 0}
    augmented = {"query_start": "dense", "crop": 64, "scale_range": [0.8, 1.5], "cutout": "image"}
    common = ("encoders", "image_size", "width")
    rivals = {"class_score": "centerness", "box_iou": True, "mask_iou": True, "parts": "ggn"}
    rivals |= {"cutout": "background", "intact_masks": True, "detections": 30, "ema": "rate"}
    rivals |= {"regions": True, "affinity_width": 8, "method": "udos"}
    rivals |= {"grouping": False, "refinement": False}
    recipe, settings, more = {
        "owsegnet": ("owsegnet", tiny_settings, {}),
        "udos": ("udos-paper", tiny_rcnn_settings, {}),
        "tois": ("tois-paper", tiny_tois_settings | teaching | augmented, {"unlabelled": others}),
        "maskrcnn": ("maskrcnn-paper", tiny_rcnn_settings, {}),
        "mask2former": ("mask2former-paper", tiny_tois_settings, {}),
        "affinity": ("affinity", {key: tiny_rcnn_settings[key] for key in common}, {}),
        "ssn": ("ssn", {"image_size": 64, "superpixel": 16, "ssn_width": 4}, {}),
        # OLN's scores, LDET's erasing, and GGN's two stages and regions, in one run.
        "rivals": ("ggn-paper", tiny_rcnn_settings, {}),
    }[request.param]
    settings = settings | STATEFUL | (rivals if request.param == "rivals" else {})
    return {"recipe": recipe, "settings": settings, "device": "cpu", **more}


@pytest.fixture(scope="module")
def whole(shapes, options, once):
    run = once(options["recipe"], lambda path: owseg.train(shapes, path, steps=STEPS, **options))
    return run.model.parent


def quick_only_for(method):
    """List the values of `options`, and leave all but one to the slow tests."""
    names = [*METHODS, "rivals"]
    return [pytest.param(name, marks=() if name == method else pytest.mark.slow) for name in names]


def with_settings(options, **changes):
    return options | {"settings": options["settings"] | changes}


def state(run):
    return load_file(run / "last/training.safetensors")


def first_metrics(run):
    return json.loads((run / "metrics.jsonl").read_text().splitlines()[0])


def assert_same_bits(run, whole):
    for name in ("model/model.safetensors", "last/training.safetensors", "metrics.jsonl"):
        assert (run / name).read_bytes() == (whole / name).read_bytes(), name


def test_a_run_killed_at_a_random_moment_resumes_to_the_same_bits(shapes, options, whole, tmp_path):
    dice = random.Random(options["recipe"])
    step, delay = dice.randint(3, 6), dice.uniform(0, 0.05)
    call = Call("train", shapes, tmp_path, steps=STEPS, **options)
    call.signal_when(lambda: lines_in(tmp_path / "metrics.jsonl") >= step, signal.SIGKILL, delay)
    call.process.join()
    assert state(tmp_path)["step"] < STEPS
    owseg.train(shapes, tmp_path, resume=True, device="cpu")
    assert_same_bits(tmp_path, whole)


@pytest.mark.parametrize("options", ["owsegnet"], indirect=True)
@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_ctrl_c_and_sigterm_lose_no_step(shapes, options, whole, tmp_path, number, raised):
    call = Call(
        "train", shapes, tmp_path, steps=STEPS, **with_settings(options, checkpoint_every=99)
    )
    call.signal_when(lambda: lines_in(tmp_path / "metrics.jsonl") >= 2, number)
    assert isinstance(call.result(), raised)
    assert 2 <= state(tmp_path)["step"] == lines_in(tmp_path / "metrics.jsonl") < STEPS
    owseg.train(shapes, tmp_path, resume=True, device="cpu")
    assert_same_bits(tmp_path, whole)


@pytest.fixture(scope="module")
def uneven(shapes, tmp_path_factory):
    """Two photos of different shapes with objects, and two without any."""
    data = shutil.copytree(shapes.parent, tmp_path_factory.mktemp("uneven") / "data") / "train.json"
    content = json.loads(data.read_bytes())
    photo = Image.open(data.parent / "train/1.png").transpose(Image.Transpose.TRANSPOSE)
    photo.save(data.parent / "train/1.png")
    content["images"][1] |= {"height": photo.height, "width": photo.width}
    square = content["annotations"][2] | {"segmentation": coco_rle(np.array(photo)[..., 0] > 200)}
    return write_json(data, content | {"annotations": [*content["annotations"][:2], square]})


def plain_sgd(options, batch_size):
    changes = {"optimizer": "sgd", "weight_decay": 0, "largest_gradient": 0, "parts": "none"}
    return with_settings(options, batch_size=batch_size, **changes) | {"steps": 2}


def assert_same_gradients(run, other):
    # SGD's momentum is a sum of the steps' gradients.
    one, two = (
        torch.cat([v.flatten() for k, v in state(each).items() if k.startswith("momentum")])
        for each in (run, other)
    )
    assert (one - two).norm() < 1e-4 * one.norm()
    logs = [(each / "metrics.jsonl").read_text().splitlines() for each in (run, other)]
    assert json.loads(logs[0][1]) == pytest.approx(json.loads(logs[1][1]), abs=1e-3)


def assert_two_processes_match_one(uneven, options, tmp_path, batch_size, images_per_pass=None):
    options = plain_sgd(options, batch_size)
    in_passes = with_settings(options, images_per_pass=images_per_pass)
    calls = launch("train", uneven, tmp_path / "two", **in_passes)
    owseg.train(uneven, tmp_path / "one", **options)
    assert [call.result().steps for call in calls] == [2, 2]
    assert_same_gradients(tmp_path / "one", tmp_path / "two")


def test_two_processes_give_the_gradient_of_one(uneven, options, tmp_path):
    """The second process has a padded half."""
    assert_two_processes_match_one(uneven, options, tmp_path, batch_size=4)


@pytest.mark.parametrize("options", quick_only_for("tois"), indirect=True)
@pytest.mark.parametrize(("batch_size", "images_per_pass"), [(1, None), (3, 1)])
def test_unequal_shares_give_that_gradient_too(
    uneven, options, tmp_path, batch_size, images_per_pass
):
    """The second process has no image, or one pass fewer than the first."""
    assert_two_processes_match_one(uneven, options, tmp_path, batch_size, images_per_pass)


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ("owsegnet", {"unlabelled_weight": 1}),
        ("owsegnet", {"parts_per_image": 2}),
        ("owsegnet", {"cutout": "features"}),
        ("udos", {"refinement_weight": 1}),
        ("tois", {"pseudo_iou": 1}),
        ("tois", {"decoder_layers": 1}),
        ("tois", {"unlabelled_batch": 1}),
    ],
    indirect=["options"],
)
def test_a_setting_reaches_the_loss(shapes, options, whole, tmp_path, change):
    owseg.train(shapes, tmp_path, steps=1, **with_settings(options, **change))
    assert first_metrics(tmp_path)["loss"] != first_metrics(whole)["loss"]


@pytest.mark.parametrize("options", ["owsegnet"], indirect=True)
def test_a_job_that_loses_a_process_says_so_and_resumes(shapes, options, tmp_path):
    first, other = launch("train", shapes, tmp_path / "cut", steps=STEPS, **options)
    other.signal_when(lambda: lines_in(tmp_path / "cut/metrics.jsonl") >= 4, signal.SIGKILL)
    assert "Another process has stopped" in str(first.result())
    for name, arguments in (("cut", {"resume": True}), ("whole", {"steps": STEPS, **options})):
        assert all(
            call.result().steps for call in launch("train", shapes, tmp_path / name, **arguments)
        )
    assert_same_bits(tmp_path / "cut", tmp_path / "whole")


@pytest.mark.parametrize("options", ["owsegnet"], indirect=True)
def test_a_step_that_one_process_spoils_is_skipped_by_both(shapes, options, tmp_path):
    options = plain_sgd(options, batch_size=2) | {"steps": 4}
    options = with_settings(options, flip=False, cache_dir=str(tmp_path / "cache"))
    owseg.train(shapes, tmp_path / "filling", **options)
    one_image = next((tmp_path / "cache").glob("*/*"))
    save_file({name: maps * torch.nan for name, maps in load_file(one_image).items()}, one_image)
    calls = launch("train", shapes, tmp_path / "two", **options)
    owseg.train(shapes, tmp_path / "one", **options)
    assert [call.result().steps for call in calls] == [4, 4]
    assert [lines_in(tmp_path / name / "metrics.jsonl") for name in ("one", "two")] == [2, 2]
    assert_same_gradients(tmp_path / "one", tmp_path / "two")


def spoil(monkeypatch, is_spoiled):
    """Give some steps of each stage of a run features that are not numbers."""
    backward, steps = Backpropagation.__call__, defaultdict(itertools.count)

    def spoiled(self, shards, seed):
        if is_spoiled(next(steps[self])):
            for maps in shards[0].passes[0].features.values():
                maps[-1] = torch.nan
        return backward(self, shards, seed)

    monkeypatch.setattr(Backpropagation, "__call__", spoiled)


def test_a_loss_that_is_not_finite_skips_its_step(shapes, options, tmp_path, monkeypatch):
    spoil(monkeypatch, lambda i: i == 0)
    owseg.train(shapes, tmp_path, steps=3, **options)
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [2, 3]
    assert all(each.isfinite().all() for each in state(tmp_path).values())


@pytest.mark.parametrize("options", ["owsegnet"], indirect=True)
def test_repeated_ones_stop_the_run_with_its_checkpoint_whole(
    shapes, options, tmp_path, monkeypatch
):
    spoil(monkeypatch, lambda i: i >= 3)
    with pytest.raises(OwsegError, match="diverged"):
        owseg.train(shapes, tmp_path, steps=20, **options)
    assert state(tmp_path)["step"] == 3
    monkeypatch.undo()
    assert owseg.train(shapes, tmp_path, resume=True, device="cpu").steps == 20
    assert all(each.isfinite().all() for each in state(tmp_path).values())


def test_bfloat16_gives_about_the_losses_of_float32(shapes, options, whole, tmp_path):
    owseg.train(shapes, tmp_path, steps=1, **with_settings(options, precision="bfloat16"))
    half, full = map(first_metrics, (tmp_path, whole))
    assert half != full
    assert half["loss"] == pytest.approx(full["loss"], rel=0.1)


@pytest.mark.parametrize(("is_fast", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_auto_precision_follows_the_hardware(
    shapes, tiny_settings, tmp_path, monkeypatch, is_fast, expected
):
    monkeypatch.setattr("owseg.nn.precision.has_fast_bfloat16", lambda device: is_fast)
    for precision in ("auto", expected):
        settings = tiny_settings | {"precision": precision}
        owseg.train(shapes, tmp_path / precision, steps=1, settings=settings, device="cpu")
    assert first_metrics(tmp_path / "auto") == first_metrics(tmp_path / expected)


def test_the_model_is_the_average_and_not_the_last_weights(shapes, options, whole):
    stored, model = state(whole), load_file(whole / "model/model.safetensors")
    assert all(torch.equal(stored[f"average/{name}"], value) for name, value in model.items())
    assert not all(torch.equal(stored[f"weight/{name}"], value) for name, value in model.items())


@pytest.mark.parametrize("options", quick_only_for("owsegnet"), indirect=True)
def test_two_processes_predict_and_evaluate_as_one_does(shapes, whole, tmp_path):
    photos = shutil.copytree(shapes.parent / "train", tmp_path / "photos")
    (photos / "10.png").write_text("no picture")
    asked = {"model": whole, "proposals": 5}
    calls = launch("predict", photos, tmp_path / "two", **asked)
    one = owseg.predict(photos, tmp_path / "one", **asked)
    assert one.objects
    for two in (call.result() for call in calls):
        assert (two.images, two.objects, two.failures) == (4, one.objects, one.failures)
        assert two.instances.read_bytes() == one.instances.read_bytes()
        assert two.page.read_bytes() == one.page.read_bytes()
    assert [lines_in(path) for path in tmp_path.glob("two/.owseg-progress/*.jsonl")] == [2, 2]
    calls = launch("evaluate", shapes, size=3, **asked)
    assert [call.result() for call in calls] == [owseg.evaluate(shapes, **asked)] * 3
