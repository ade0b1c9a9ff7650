import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from builders import coco_rle, instances, mask_stacks, rectangles
from owseg import Instances, Masks
from owseg.core import rle


@given(mask_stacks)
@example(np.array([np.zeros((3, 2)), np.ones((3, 2)), np.eye(3, 2)], bool))
def test_encoding_matches_pycocotools_and_decodes_back(dense):
    masks = Masks.from_dense(dense)
    assert masks.to_coco() == [coco_rle(mask) for mask in dense]
    assert np.array_equal(masks.dense(), dense)


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=20))
def test_long_runs_survive_the_compressed_string(runs):
    assert rle.expand(rle.compress(np.array(runs), (sum(runs), 1))).tolist() == runs


@given(mask_stacks, st.lists(st.integers(0, 2), min_size=4, max_size=4))
def test_a_crop_encodes_like_the_whole_mask(dense, margins):
    top, bottom, left, right = margins
    whole = np.pad(dense[0], ((top, bottom), (left, right)))
    assert rle.encode_crop(dense[0], top, left, whole.shape).decode() == coco_rle(whole)["counts"]


@given(mask_stacks)
def test_geometry_matches_dense_arithmetic(dense):
    masks, areas = Masks.from_dense(dense), dense.sum(axis=(1, 2))
    shared = (dense[:, None] & dense).sum(axis=(2, 3))
    either = (dense[:, None] | dense).sum(axis=(2, 3))
    assert masks.areas().tolist() == areas.tolist()
    assert np.allclose(masks.iou(masks), shared / either.clip(1))
    assert np.allclose(masks.share_inside(masks), shared / areas.clip(1)[:, None])
    assert np.array_equal(masks.union().dense()[0], dense.any(axis=0))
    for mask, box in zip(dense, masks.boxes().tolist(), strict=True):
        y, x = np.nonzero(mask)
        assert box == ([x.min(), y.min(), x.max() + 1, y.max() + 1] if len(x) else [0, 0, 0, 0])


@given(mask_stacks, st.integers(1, 15), st.integers(1, 15))
def test_coverage_is_the_mean_of_each_cell(dense, rows, columns):
    count, height, width = dense.shape
    enlarged = dense.repeat(rows, axis=1).repeat(columns, axis=2)
    expected = enlarged.reshape(count, rows, height, columns, width).mean(axis=(2, 4))
    assert np.allclose(Masks.from_dense(dense).coverage((rows, columns)), expected, atol=1e-6)


def test_hundreds_of_masks_and_none_at_all():
    many, none = Masks.from_dense(np.ones((300, 2, 2))), Masks((), (2, 2))
    assert many.areas().tolist() == [4] * 300
    assert many.iou(many).shape == (300, 300)
    assert none.dense().shape == (0, 2, 2)
    assert none.boxes().shape == (0, 4)
    assert none.iou(many).shape == (0, 300)


def test_masks_of_different_sizes_are_not_compared():
    with pytest.raises(ValueError, match="cannot be compared"):
        Masks.from_dense(np.ones((1, 2, 3))).iou(Masks.from_dense(np.ones((1, 3, 2))))


def test_indexing_selects_from_every_field():
    boxes = [(0, 0, 5, 5), (10, 10, 20, 30), (40, 0, 50, 9)]
    objects = instances(boxes, scores=[0.2, 0.9, 0.6])
    confident = objects[objects.scores > 0.5]
    assert confident.scores.tolist() == [0.9, 0.6]
    assert np.array_equal(confident.boxes, boxes[1:])
    assert np.array_equal(confident.masks.dense(), rectangles(boxes[1:]))
    assert [each.scores.item() for each in objects.ranked()] == [0.9, 0.6, 0.2]
    assert len(objects[[]]) == 0


def test_fields_must_agree_in_length():
    with pytest.raises(ValueError, match=r"scores of shape \(1,\), got \(2,\)"):
        Instances.from_masks(Masks.from_dense(np.ones((1, 2, 2))), scores=[1, 2])


@given(mask_stacks)
def test_one_owner_a_pixel_is_painting_from_large_to_small(dense):
    owners = np.full(dense.shape[1:], -1)
    for i in np.argsort(-dense.sum(axis=(1, 2)), kind="stable"):
        owners[dense[i]] = i
    expected = [coco_rle(owners == i) for i in range(len(dense))]
    assert Masks.from_dense(dense).exclusive().to_coco() == expected


@pytest.mark.parametrize("count", [0, 1, 700])
def test_overlaps_and_pairs_are_the_ious_that_are_not_zero(count):
    random = np.random.default_rng(0)
    corners = random.integers(0, 120, (count, 2))
    sides = random.choice([0, 3, 9, 80], (count, 2), p=[0.02, 0.48, 0.45, 0.05])
    masks = Masks.from_dense(rectangles(np.hstack([corners, corners + sides]), (128, 128)))
    pairs, iou = masks.overlaps(), np.zeros((count, count))
    for row, own in zip(iou, pairs.by_later(), strict=True):
        row[pairs.earlier[own]] = pairs.iou[own]
    assert np.array_equal(iou, np.tril(masks.iou(masks), -1))
    assert len(pairs.iou) == np.count_nonzero(iou)

    others, crowd = masks[::-2], random.random((count + 1) // 2) < 0.3
    across, iou = masks.pairs(others, crowd), masks.iou(others, crowd)
    assert np.array_equal([across.rows, across.columns], iou.nonzero())
    assert np.array_equal(across.iou, iou[iou > 0])
    assert np.array_equal(across.best(), iou.max(axis=1, initial=0))
