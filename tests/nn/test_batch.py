import torch

from batches import make_batch, make_target
from owseg.nn.mean import Mean

OBJECT, ELSEWHERE = (0, 0, 20, 20), (40, 0, 60, 20)


def test_a_flipped_target_has_boxes_and_masks_in_the_frame_of_the_input():
    options = {"crowd": [False, True], "ignore": [(0, 0, 8, 8)], "is_flipped": True}
    target = make_target([(0, 8, 16, 24), (32, 0, 48, 8)], (16, 32), photo=(32, 64), **options)
    assert target.boxes.tolist() == [[24, 4, 32, 12]]
    assert target.crowd_boxes.tolist() == [[8, 0, 16, 4]]
    assert target.ignore_boxes.tolist() == [[28, 0, 32, 4]]
    assert target.masks.on_grid(target.size, (2, 4)).tolist() == [[[0, 0, 0, 0.5]] * 2]


def test_a_part_that_duplicates_an_annotation_counts_only_without_the_annotations():
    target = make_target([OBJECT], parts=[(0, 0, 20, 19), ELSEWHERE])
    assert target.with_parts().with_parts().boxes.tolist() == [[*OBJECT], [*ELSEWHERE]]
    assert target.without_annotations().with_parts().masks.areas.tolist() == [400, 380]


def test_random_numbers_depend_on_the_seed_and_the_purpose_alone():
    one, other = (make_target([], seed=seed) for seed in (1, 2))
    first = one.rand("a", 5, 2)
    assert torch.equal(one.rand("a", 9, 2)[:5], first)
    assert (one.rand("b", 5, 2) != first).all()
    assert (other.rand("a", 5, 2) != first).all()


def test_maps_of_a_padded_batch():
    nested = make_target([(16, 0, 32, 16), (0, 0, 32, 32)], (32, 64))
    batch = make_batch({}, nested, make_target([], (64, 32)))
    assert batch.on_images((2, 2)).tolist() == [[[1, 1], [0, 0]], [[1, 0], [1, 0]]]
    instances = batch.instance_map((4, 4))
    assert instances[0, :2, :2].tolist() == [[2, 1], [2, 2]]
    assert instances.count_nonzero() == 4


def test_a_mean_of_nothing_is_zero_and_weights_count():
    assert Mean.of(torch.zeros(0)).value() == 0
    assert (2 * Mean.of(torch.tensor([1.0, 5, 9]), torch.tensor([3.0, 1, 0]))).value() == 4
