import json

import numpy as np
import pytest

import owseg
from builders import coco_rle, write_json
from owseg import InputError, UsageError


@pytest.fixture
def content(shapes):
    return json.loads(shapes.read_bytes())


@pytest.fixture
def perfect(content):
    return [annotation | {"score": 0.9} for annotation in content["annotations"]]


@pytest.fixture
def evaluate(shapes, tmp_path):
    def run(predictions, **options):
        path = write_json(tmp_path / "results.json", predictions)
        return owseg.evaluate(shapes, predictions=path, **options)

    return run


def test_perfect_predictions_and_none(evaluate, perfect, content):
    assert evaluate(perfect).mask["AP"] == 100
    assert evaluate(content).mask["AR@100"] == 100
    assert evaluate([]).mask["AR@100"] == 0


def test_proposals_cuts_a_file_to_its_best(evaluate, perfect):
    scores = evaluate(perfect, proposals=1)
    assert (scores.proposals, scores.mask["AR@100"]) == (1, 50)


def test_images_without_predictions_count_as_missed(evaluate, perfect, caplog):
    assert evaluate(perfect[:2]).mask["AR@100"] == 25
    assert "nothing for 3 of the 4 images" in caplog.text


def test_a_detectors_boxes_get_no_mask_score(evaluate):
    scores = evaluate([{"image_id": 0, "bbox": [0, 0, 2, 2], "score": 1}])
    assert (scores.mask["AR@100"], scores.box["AR@100"]) == (None, 0)


def test_a_dataset_file_is_joined_by_name_and_not_by_id(evaluate, content):
    for image in content["images"]:
        image |= {"id": 3 - image["id"], "file_name": "photos/" + image["file_name"]}
    for annotation in content["annotations"]:
        annotation["image_id"] = 3 - annotation["image_id"]
    assert evaluate(content).mask["AR@100"] == 100
    content["images"][0]["file_name"] = "other.png"
    with pytest.raises(InputError, match=r"other\.png: .* has no images of that name"):
        evaluate(content)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 99}, "image 99 is not in"),
        ({"segmentation": coco_rle(np.ones((128, 96)))}, "mask is 96x128, but the image is 128x96"),
        ({"segmentation": None, "bbox": [0, 0, 1, 1]}, "no segmentation"),
        ({"score": float("nan")}, "score is nan"),
    ],
)
def test_a_misfit_is_an_error_and_never_a_lower_score(evaluate, perfect, change, cause):
    perfect[3] |= change
    with pytest.raises(InputError, match=rf"results\.json, record \[3\]: .*{cause}"):
        evaluate(perfect)


def test_seen_classes_are_left_out_and_must_exist(evaluate, perfect):
    scores = evaluate(perfect[::2], seen="square")
    assert (scores.seen, scores.objects, scores.mask["AR@100"]) == (("square",), 4, 0)
    with pytest.raises(UsageError, match="no class named 'sqare'"):
        evaluate(perfect, seen="disc, sqare")


def test_a_model_scores_the_same_as_the_file_that_it_wrote(shapes, tiny_model, tmp_path):
    run = owseg.predict(shapes.parent / "train", tmp_path, model=tiny_model, proposals=20)
    direct = owseg.evaluate(shapes, model=tiny_model, proposals=20)
    assert owseg.evaluate(shapes, predictions=run.instances) == direct
