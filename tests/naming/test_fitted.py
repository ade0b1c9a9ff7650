"""Fitting and applying examples, on proposals whose descriptors are made up."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from builders import instances
from owseg import InputError, UsageError
from owseg.naming.described import DescribedMasks, ExamplePhoto
from owseg.naming.fitted import Examples, photos_to_fit
from owseg.naming.namer import Namer
from owseg.naming.novelty import allowance
from owseg.naming.regression import MOST_ROWS, KernelRidge
from owseg.naming.storage import read_examples, write_examples

KINDS = ["nut", "bolt", "crumb", "coin"]
TRAY = np.repeat(KINDS[:3], 6)


def tray(seed, kinds=TRAY, scale=1.0):
    """Make a row of squares that the network finds. Each kind's descriptors point their own way."""
    random = np.random.default_rng(seed)
    boxes = [(5 * i, 0, 5 * i + 4, 4) for i in range(len(kinds))]
    scores = scale * random.uniform(0.7, 0.8, len(kinds))
    objects = instances(boxes, (4, 5 * len(kinds)), scores=scores, categories=kinds)
    descriptors = np.eye(16)[[KINDS.index(kind) for kind in kinds]]
    descriptors += random.normal(0, 0.05, descriptors.shape)
    descriptors /= np.linalg.norm(descriptors, axis=1)[:, None]
    return DescribedMasks(objects, descriptors.astype("f4"), np.ones(len(kinds), bool))


def fit(labelled, is_complete=False, scale=1.0):
    trays = [tray(seed, scale=scale) for seed in range(2)]
    return Examples.fit([ExamplePhoto(each, each[labelled], is_complete) for each in trays])


def in_other_space(masks, shared):
    """Add a direction that all descriptors share, as another encoder might, so cosines rise."""
    moved = np.column_stack([masks.descriptors, np.full(len(masks), shared, "f4")])
    return replace(masks, descriptors=moved / np.linalg.norm(moved, axis=1, keepdims=True))


def left_to_right(objects):
    order = np.argsort(objects.boxes[:, 0])
    return (objects.boxes[order, 0] // 5).tolist(), objects.categories[order].tolist()


@pytest.mark.parametrize("scale", [1, 0.3])
def test_labelled_kinds_are_found_and_named_whatever_the_scale_of_scores(scale):
    found = fit(TRAY != "crumb", scale=scale).objects(tray(9, scale=scale))
    assert left_to_right(found) == (list(range(12)), TRAY[:12].tolist())
    assert 0.5 <= found.scores.min() <= found.scores.max() <= 1


def test_a_photo_without_a_wanted_object_gets_none():
    examples = fit(TRAY == "nut")
    assert not len(examples.objects(tray(9, np.repeat("crumb", 9))))
    assert not len(examples.objects(tray(9)[:0]))


def test_unlabelled_objects_of_a_labelled_kind_count_against_it_only_in_complete_photos():
    assert left_to_right(fit([0]).objects(tray(9)))[0] == list(range(6))
    partial, complete = (fit([0], each).selector(tray(9))[:6].mean() for each in (False, True))
    assert partial > 0.75 > 0.6 > complete


def test_a_finished_photo_without_labels_rules_out_what_it_shows():
    nuts, coins = tray(0, np.repeat("nut", 5)), tray(1, np.repeat("coin", 5))
    photos = [ExamplePhoto(nuts, nuts), ExamplePhoto(coins, coins[:0], is_complete=True)]
    found = Examples.fit(photos).objects(tray(9, np.array(["coin", "nut", "coin"])))
    assert left_to_right(found) == ([1], ["nut"])
    with pytest.raises(UsageError, match="labelled object"):
        Examples.fit(photos[1:])


@pytest.mark.parametrize("shared", [0, 1, 5])
@pytest.mark.parametrize("labelled", [[0], [0, 1], list(range(6))])
def test_a_kind_that_no_example_shows_is_left_out_at_any_scale_of_similarity(labelled, shared):
    photo = in_other_space(tray(0), shared)
    examples = Examples.fit([ExamplePhoto(photo, photo[labelled])])
    assert not len(examples.objects(in_other_space(tray(9, np.repeat("coin", 9)), shared)))
    mixed = in_other_space(tray(9, np.array(["coin", "nut", "coin", "nut"])), shared)
    assert left_to_right(examples.objects(mixed)) == ([1, 3], ["nut", "nut"])
    assert examples.names(mixed.descriptors).tolist() == ["object", "nut"] * 2
    assert len(examples.objects(mixed, min_score=0)) == 4


def test_copies_of_a_photo_do_not_narrow_what_is_recognised():
    photo = tray(0)
    examples = Examples.fit([ExamplePhoto(photo, photo[:2])] * 30)
    assert set(examples.names(tray(9)[:6].descriptors)) == {"nut"}


def test_limits_widen_only_in_a_photo_of_the_examples_setting():
    # The spread is 1/2, so the setting reaches to a squared distance of 0.2.
    mean = np.array([0.5, 0.5, 0], "f4")
    photos = [np.float32([mean + np.array([0, 0, d**0.5])]) for d in (0, 0.2 / 1.1, 0.3)]
    assert [allowance(each, mean) for each in photos] == pytest.approx([1.25, 1.1, 1])


def test_a_network_that_was_right_is_trusted_more_but_a_rare_mistake_is_still_learned():
    kinds = np.repeat(["nut", "crumb"], [300, 1])
    trusting = Examples.fit([ExamplePhoto(tray(0, kinds), tray(0, kinds)[:300], True)])
    assert trusting.selector.margin > 2 * fit(TRAY == "nut").selector.margin
    assert left_to_right(trusting.objects(tray(9, kinds)))[0] == list(range(300))


def test_proposals_are_ranked_anew_and_none_is_dropped():
    ranked = fit(TRAY == "bolt").proposals(tray(9), 100)
    assert len(ranked) == len(TRAY)
    assert left_to_right(ranked[:6])[0] == list(range(6, 12))


@pytest.mark.parametrize(("nuts", "kept"), [(5, [0.9, 0.6]), (100, [0.9, 0.8, 0.6])])
def test_a_part_or_a_clump_gives_way_unless_a_trusted_network_found_both(nuts, kept):
    labelled = tray(0, np.repeat("nut", nuts))
    selector = Examples.fit([ExamplePhoto(labelled, labelled)]).selector
    boxes = [(0, 0, 10, 10), (2, 2, 5, 5), (0, 0, 40, 40), (8, 0, 18, 10)]
    masks, is_object = instances(boxes, scores=[0.9, 0.8, 0.7, 0.6]), np.arange(4) != 2
    assert selector.distinct(DescribedMasks(masks, np.eye(4), is_object)).scores.tolist() == kept


def test_the_regression_agrees_with_a_case_worked_by_hand():
    # The kernel between the rows is 1/2, so the weights solve [[2, 1/2], [1/2, 2]] w = (1, 0).
    rows = np.array([[0], [np.sqrt(np.log(2))]], np.float32)
    regression = KernelRidge.fit(rows, np.array([1, 0]), 1)
    assert regression(rows) == pytest.approx([7 / 15, 2 / 15], abs=1e-6)


@pytest.mark.parametrize("expects_others", [False, True])
def test_names_from_training_are_not_given_to_other_kinds(expects_others):
    labels, new = [tray(seed) for seed in range(8)], tray(9, np.array(KINDS)).descriptors
    trained = Examples(Namer.fit(labels, expects_others), None, {})
    assert trained.names(new).tolist() == [*KINDS[:3], "object"]


def test_thousands_of_labels_are_cut_to_a_bound_that_keeps_a_rare_class():
    common, rare = tray(0, np.repeat(["nut", "crumb"], 60)), tray(1, np.array(["bolt"]))
    photos = [ExamplePhoto(common, common[:60], True)] * 39 + [ExamplePhoto(rare, rare, True)]
    examples = Examples.fit(photos)
    assert len(examples.namer.votes.rows) == len(examples.selector.corrections.rows) == MOST_ROWS
    assert examples.names(tray(9, np.array(KINDS[:2])).descriptors).tolist() == KINDS[:2]


def test_the_chosen_photos_show_every_class():
    names = [["nut"]] * 5000 + [["nut", "bolt"], ["coin"], []]
    chosen = photos_to_fit(names, 5)
    assert len(chosen) == 5
    assert chosen[-3:] == [5000, 5001, 5002]
    assert photos_to_fit(names[-4:]) == [0, 1, 2, 3]


def test_stored_examples_answer_alike(tmp_path):
    examples, path = fit(TRAY != "crumb"), tmp_path / "examples.safetensors"
    write_examples(path, examples)
    before, after = (each.proposals(tray(9), 20) for each in (examples, read_examples(path)))
    assert after.scores == pytest.approx(before.scores, abs=1e-5)
    assert after.categories.tolist() == before.categories.tolist()
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match="damaged"):
        read_examples(path)


def test_examples_of_another_descriptor_width_are_refused():
    examples, wider = fit(TRAY != "crumb"), in_other_space(tray(9), 1)
    image = SimpleNamespace(describe=lambda *_, tile: wider.descriptors)
    for attempt in (
        lambda: examples.objects(wider),
        lambda: examples.proposals(wider, 5),
        lambda: examples.names(wider.descriptors),
        lambda: examples.name_masks(image, wider.instances),
    ):
        with pytest.raises(InputError, match="have 16 values, and its own have 17"):
            attempt()
