"""Cases worked by hand, and the figures that other evaluators gave on real predictions."""

import json

import numpy as np
import pytest

import owseg
from builders import SHARED, instances, needs_shared, write_json
from owseg.evaluation.matching import box_iou
from owseg.evaluation.metrics import score
from owseg.evaluation.protocols import PROTOCOLS

A, B, C, D = ((left, 0, left + 10, 10) for left in (0, 20, 40, 60))
NOWHERE = (80, 80, 90, 90)


def scored(truth, boxes, protocol="oln", seen=()):
    """Score one image's predictions, which are given best first."""
    return score([(truth, instances(boxes))], PROTOCOLS[protocol], seen).mask


def test_boxes_that_were_stacked_by_column_have_the_same_ious():
    boxes = np.array([(0, 5, 40), (0, 0, 0), (10, 15, 50), (10, 10, 10)], float).T
    assert box_iou(boxes, boxes)[0] == pytest.approx([1, 1 / 3, 0])


def test_a_seen_object_frees_one_place_in_the_budget():
    truth = instances([A, B], categories=["seen", "new"])
    assert scored(truth, [A, B], seen=["seen"])["AR@1"] == 100
    repeated = scored(truth, [A, A, B], seen=["seen"])
    assert (repeated["AR@1"], repeated["AR@10"], repeated["AP"]) == (0, 100, 50)


def test_a_loose_match_to_a_seen_object_is_struck_at_every_threshold():
    truth = instances([A, B], categories=["seen", "new"])
    assert scored(truth, [(0, 0, 10, 6), B], seen=["seen"])["AR@1"] == 100


def test_a_prediction_prefers_an_unseen_object():
    # The IoU with the unseen object is 0.72, which passes five of the ten thresholds.
    truth = instances([A, (0, 0, 9, 8)], categories=["seen", "new"])
    assert scored(truth, [A], seen=["seen"])["AR@1"] == 50


def test_a_seen_crowd_frees_many_places_but_udos_deletes_it():
    truth = instances([(0, 0, 50, 10), D], categories=["seen", "new"], crowd=[True, False])
    assert scored(truth, [A, B, D], "oln", ["seen"])["AR@1"] == 100
    under_udos = scored(truth, [A, B, D], "udos", ["seen"])
    assert (under_udos["AR@1"], under_udos["AP"]) == (0, pytest.approx(100 / 3))


def test_ldet_averages_recall_over_classes_but_not_precision():
    truth = instances([A, B, C, D], categories=["cup", "cup", "cup", "fork"])
    assert scored(truth, [D], "oln")["AR@100"] == 25
    under_ldet = scored(truth, [D], "ldet")
    assert under_ldet["AR@100"] == 50
    # Precision is 1 at the 26 recall levels from 0 to 0.25.
    assert under_ldet["AP"] == pytest.approx(100 * 26 / 101)


def test_ldet_cuts_to_100_before_seen_objects_leave_the_budget():
    truth = instances([A, B], categories=["seen", "new"])
    boxes = [A, *[NOWHERE] * 99, B]
    assert scored(truth, boxes, "oln", ["seen"])["AR@100"] == 100
    under_ldet = scored(truth, boxes, "ldet", ["seen"])
    assert (under_ldet["AR@100"], under_ldet["AR@300"]) == (0, None)


def test_no_predictions_score_zero_and_no_objects_score_nothing():
    missed = scored(instances([A]), [])
    assert (missed["AR@100"], missed["AP"], missed["AR_small"], missed["AR_large"]) == (
        0,
        0,
        0,
        None,
    )
    assert set(scored(instances([]), [A]).values()) == {None}


@needs_shared
@pytest.mark.parametrize(
    ("protocol", "seen", "expected"),
    [
        ("oln", None, (22.77, 38.43, 16.81)),
        ("oln", "voc", (19.70, 34.67, 7.66)),
        ("udos", "voc", (19.67, 34.67, 7.00)),
    ],
)
def test_known_answers(tmp_path, protocol, seen, expected):
    data = json.loads((SHARED / "data/coco/val.json").read_bytes())
    data["images"] = data["images"][:100]
    ids = {image["id"] for image in data["images"]}
    data["annotations"] = [each for each in data["annotations"] if each["image_id"] in ids]
    figures = owseg.evaluate(
        write_json(tmp_path / "first100.json", data),
        predictions=SHARED / "reference/probe-first100.json",
        protocol=protocol,
        seen=seen,
    ).mask
    assert (figures["AR@10"], figures["AR@100"], figures["AP"]) == pytest.approx(expected, abs=0.01)


def test_an_image_has_one_budget_whatever_the_classes():
    boxes = [(0, 0, 10, 10), (50, 50, 60, 60)]
    truth = instances(boxes, categories=["cat", "dog"])
    found = instances(boxes, categories=["cat", "bird"], scores=[0.9, 0.8])
    figures = score([(truth, found)], PROTOCOLS["oln"]).mask
    assert (figures["AR@1"], figures["AR@10"]) == (50, 100)
