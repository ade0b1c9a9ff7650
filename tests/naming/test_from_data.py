"""Examples and names from a dataset to the files, with the tiny model of squares and discs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import owseg
from builders import instances, write_json
from owseg import InputError, UsageError
from owseg.cli.main import main
from owseg.datasets.loading import read_dataset
from owseg.evaluation.table import as_table
from owseg.naming.described import described_proposals
from owseg.naming.from_data import choose_examples, example_photo, fit_examples, fit_names
from owseg.postprocess.tiles import tile_windows
from owseg.training.recipe import RECIPES, read_recipe
from processes import launch


def variant(shapes, folder, change):
    """Copy the dataset, with `change` applied to its list of annotations."""
    content = json.loads(shapes.read_text())
    shutil.copytree(shapes.parent / "train", folder / "train")
    return write_json(
        folder / "train.json", content | {"annotations": change(content["annotations"])}
    )


@pytest.fixture(scope="module")
def discs(shapes, tmp_path_factory):
    """Only the discs of the first two photos are labelled."""
    return variant(shapes, tmp_path_factory.mktemp("discs"), lambda records: records[1:4:2])


@pytest.fixture(scope="module")
def mine(tiny_model, discs):
    return tiny_model.with_examples(discs)


@pytest.fixture(scope="module")
def named(tiny_run, shapes, tmp_path_factory):
    """The folder of a model that is fine-tuned on both classes."""
    folder, settings = tmp_path_factory.mktemp("named"), {"holdout": 0, "learning_rate": 1e-6}
    return owseg.train(shapes, folder, init=tiny_run.model, steps=1, settings=settings).model


@pytest.fixture(scope="module")
def samples(shapes):
    return read_dataset(shapes, photos=True).samples


def test_examples_select_and_name_and_leave_the_original_alone(tiny_model, mine, samples):
    photo, truth = samples[3].photo(), samples[3].objects
    found, original = mine.predict(photo), tiny_model.predict(photo)
    assert found.categories.tolist() == ["disc"]
    assert found.masks.iou(truth.masks)[0, 1] > 0.5
    assert original.masks.iou(truth.masks).max(axis=0).min() > 0.5
    assert mine.digest != tiny_model.digest
    batched = replace(mine, runner=mine.runner.with_threads(1))
    batched.runner.batch_size = 2
    assert [each.masks for each in batched.predict_batch([photo] * 2)] == [found.masks] * 2


def test_tiles_are_encoded_to_find_and_to_describe_their_objects(mine, samples, monkeypatch):
    photo, truth, inputs = samples[3].photo(), samples[3].objects, []
    encode = mine.runner.encode
    monkeypatch.setattr(mine.runner, "encode", lambda x: inputs.extend(x) or encode(x))
    found = mine.predict(photo, tile=112)
    tiles = len(tile_windows(truth.masks.size, 112))
    assert 2 < 1 + tiles < len(inputs) <= 1 + 2 * tiles
    assert found.categories.tolist() == ["disc"]
    assert found.masks.iou(truth.masks)[0, 1] > 0.5


def test_more_proposals_are_made_if_the_examples_want_most_of_them(mine, samples, monkeypatch):
    monkeypatch.setattr("owseg.naming.fitted.PROPOSALS", 1)
    timid = replace(mine, settings=mine.settings.model_copy(update={"min_score": 1}))
    image = timid.encode(samples[3].photo())
    assert len(image.objects(min_score=0)) > len(described_proposals(image, 1)) == 1


def test_the_ranks_of_a_launcher_share_one_fit(tiny_run, discs, shapes, samples, tmp_path):
    options = {"model": tiny_run.model, "examples": discs, "device": "cpu"}
    calls = launch("predict", shapes.parent / "train", tmp_path, **options)
    run, _ = (call.result() for call in calls)
    for sample, written in zip(samples, read_dataset(run.instances).samples, strict=True):
        assert written.objects.categories.tolist() == ["disc"]
        assert written.objects.masks.iou(sample.objects.masks)[0, 1] > 0.5


def test_a_saved_model_is_the_same_model(mine, samples, tmp_path):
    mine.save(tmp_path / "mine")
    loaded = owseg.load(tmp_path / "mine", device="cpu", precision="float32")
    before, after = (each.predict(samples[3].photo(), 5) for each in (mine, loaded))
    assert (after.masks, loaded.digest) == (before.masks, mine.digest)
    assert after.scores == pytest.approx(before.scores, abs=1e-5)
    assert loaded.classes == {"square": 1, "disc": 2}
    with pytest.raises(UsageError, match="already holds"):
        mine.save(tmp_path / "mine")
    (tmp_path / "mine/examples.safetensors").unlink()
    with pytest.raises(InputError, match=r"examples\.safetensors is missing"):
        owseg.load(tmp_path / "mine")


def test_training_says_that_it_leaves_examples_behind(mine, shapes, tmp_path, caplog):
    mine.save(tmp_path / "mine")
    settings = {"names": False, "holdout": 0}
    run = owseg.train(shapes, tmp_path / "run", init=tmp_path / "mine", steps=1, settings=settings)
    assert "without its examples" in caplog.text
    assert owseg.load(run.model).classes == {}


def test_boxes_become_masks_through_the_prompt(tiny_model, shapes, tmp_path, caplog):
    box = {"image_id": 0, "category_id": 2, "bbox": [100, 10, 60, 30]}
    data = variant(shapes, tmp_path, lambda records: [records[0], box])
    (tmp_path / "train/3.png").unlink()  # It has no labels, so it is not needed.
    (sample,) = choose_examples(data, {}).samples
    assert "region to ignore" not in caplog.text
    image, asked = tiny_model.encode(sample.photo()), []
    answer = instances([(105, 12, 120, 30)], sample.size)
    image.prompt_boxes = lambda boxes: asked.append(boxes.tolist()) or answer
    labels = example_photo(image, sample).labels
    assert asked == [[[100, 10, 128, 40]]]
    assert labels.names.tolist() == ["square", "disc"]
    assert labels.instances.masks[1] == answer.masks


def test_every_class_among_many_boxes_is_learned_or_reported(tiny_model, shapes, tmp_path, caplog):
    box = {"image_id": 0, "category_id": 1, "bbox": [0, 0, 9, 9]}
    data = variant(shapes, tmp_path, lambda _: [box] * 150 + [box | {"category_id": 2}])
    dataset = choose_examples(data, {})
    image = tiny_model.encode(dataset.samples[0].photo())
    image.prompt_boxes = lambda boxes: instances(boxes.astype(int), image.size)
    assert fit_examples(lambda _: image, dataset).namer.classes == ("disc", "square")
    assert "classes" not in caplog.text
    image.prompt_boxes = lambda _: instances([(0, 0, 9, 9)] * 99 + [(0, 0, 0, 0)], image.size)
    assert fit_examples(lambda _: image, dataset).namer.classes == ("square",)
    assert "1 classes, such as 'disc', have no mask" in caplog.text


def test_a_dataset_without_objects_is_refused(tiny_model, shapes, tmp_path):
    with pytest.raises(InputError, match="gives no example"):
        tiny_model.with_examples(variant(shapes, tmp_path, lambda records: []))


def test_a_resumed_prediction_keeps_its_examples(tiny_run, discs, shapes, samples, tmp_path):
    out, first, second = tmp_path / "out", samples[2].path, samples[3].path
    with pytest.raises(SystemExit, match="0"):
        main(f"predict {first} -o {out} --model {tiny_run.model} --examples {discs}".split())
    with pytest.raises(UsageError, match="it had other examples"):
        owseg.predict(second, out, examples=shapes, resume=True)
    owseg.predict(first, out, examples=discs, resume=True)
    run = owseg.predict(second, out, resume=True, formats="yolo")
    content = json.loads(run.instances.read_text())
    assert [each["category_id"] for each in content["annotations"]] == [2, 2]
    assert content["categories"][1] == {"id": 2, "name": "disc"}
    assert next((out / "yolo").rglob("3.txt")).read_text().startswith("1 ")
    assert any('"disc"' in each.read_text() for each in out.rglob("*.js"))


def test_a_trained_models_names_reach_the_files_and_the_scores(named, shapes, tmp_path):
    model = owseg.load(named, device="cpu", precision="float32")
    assert model.classes == {"square": 1, "disc": 2, "object": 3}
    photos, formats = shapes.parent / "train", ["cutouts", "id-maps"]
    run = owseg.predict(photos, tmp_path / "out", model=model, formats=formats)
    from_file = owseg.evaluate(shapes, predictions=run.instances)
    from_model = owseg.evaluate(shapes, model=model, proposals=10)
    assert from_file.names["found"] == from_model.names["found"] == 8
    assert min(from_file.names["right"], from_model.names["right"]) >= 7
    names = read_dataset(run.instances).samples[0].objects.categories.tolist()
    cutouts, id_maps = (json.loads((run.outputs[f] / "names.json").read_text()) for f in formats)
    assert id_maps["masks/0.png"] == names == [cutouts[f"0/{i + 1}.png"] for i in range(len(names))]
    assert len(read_dataset(run.outputs["id-maps"]).samples) == 4

    run = owseg.predict(photos / "0.png", tmp_path / "one", model=model, label="nut")
    assert read_dataset(run.instances).categories == ("nut",)
    named, plain = (Image.open(tmp_path / each / "overlays/0.jpg") for each in ("out", "one"))
    assert not np.array_equal(named, plain)


def test_wrong_names_are_counted_and_class_agnostic_files_have_none(shapes, tmp_path):
    records = [each | {"score": 1} for each in json.loads(shapes.read_text())["annotations"]]
    records[0]["category_id"] = 2
    scores = owseg.evaluate(shapes, predictions=write_json(tmp_path / "a.json", records[:5]))
    assert "Names right: 4 of the 5 objects found, 80.0%." in as_table(scores)
    agnostic = write_json(tmp_path / "b.json", [each | {"category_id": 1} for each in records])
    assert owseg.evaluate(shapes, predictions=agnostic).names is None


def test_only_fine_tuning_and_distilling_on_named_classes_learn_names(tiny_model, shapes):
    naming = [path.stem for path in RECIPES.glob("*.toml") if read_recipe(path).get("names")]
    assert sorted(naming) == ["distil", "fine-tune"]
    dataset = read_dataset(shapes, photos=True)
    nameless = [replace(s, objects=replace(s.objects, categories=None)) for s in dataset.samples]
    assert fit_names(tiny_model.encode, replace(dataset, samples=nameless), True) is None
