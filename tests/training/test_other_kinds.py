import numpy as np
import pytest
import torch

from builders import instances
from owseg.training.other_kinds import Kinds


def directions(*degrees):
    angles = np.radians(degrees)
    return np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)


def test_an_object_is_of_another_kind_if_it_is_farther_from_the_labels_than_they_are_apart():
    found, is_small = directions(90, 178, 182, 240), np.zeros(4, bool)
    kinds = Kinds(directions(0, 60, 120), directions())
    assert kinds.is_other(found, is_small).tolist() == [0, 0, 1, 1]
    assert not Kinds(directions(0), directions()).is_other(found, is_small).any()


@pytest.mark.parametrize(("is_small", "flags"), [(False, [0, 1, 1, 1]), (True, [0, 0, 0, 1])])
def test_labels_that_are_all_alike_do_not_narrow_their_kind_least_of_all_for_small_objects(
    is_small, flags
):
    # The cosine distances 0.25 and 0.4 are angles of 41.4 and 53.1 degrees.
    kinds, found = Kinds(directions(0, -1), directions()), directions(41, 42, 53, 54)
    assert kinds.is_other(found, np.full(4, is_small)).tolist() == flags


def test_likeness_compares_the_nearest_label_with_the_nearest_other_kind():
    features = {"maps": torch.from_numpy(directions(0, 45, 90)).T.reshape(1, 2, 1, 3)}
    masks = instances([(0, 0, 8, 8), (8, 0, 16, 8), (16, 0, 24, 8)], (8, 24)).masks
    likeness = Kinds(directions(0), directions(90)).likeness(features, masks)
    # Half way between them, the sigmoid is at 25 * (0.5 - 0.52).
    assert likeness == pytest.approx([1, 1 / (1 + np.exp(0.5)), 0], abs=1e-4)
    assert Kinds(directions(0), directions()).likeness(features, masks).tolist() == [1, 1, 1]
