import numpy as np
import pytest
import torch

from batches import make_batch, make_target
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.owsegnet.mask_heads import RegionMasks
from owseg.methods.owsegnet.model import build_owsegnet
from owseg.methods.owsegnet.objective import (
    OwsegNetObjective,
    boxes_for_masks,
    mask_head_losses,
    refiner_losses,
)
from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.encoders.frozen import FrozenEncoder


@pytest.mark.parametrize("mask_head", ["sam", "roi"])
def test_every_weight_learns_and_a_batch_adds_up_its_images(tiny_sam, tiny_dino, mask_head):
    torch.manual_seed(0)
    encoder = FrozenEncoder([tiny_sam, tiny_dino], 128)
    network = build_owsegnet(
        OwsegNetConfig(width=8, mask_head=mask_head, channel_dropout=0), encoder
    )
    images = torch.randint(256, (3, 64, 96, 3), dtype=torch.uint8)
    boxes = [[(10, 10, 50, 40), (60, 5, 90, 30)], [], [(30, 20, 90, 60)]]
    targets = [make_target(own, seed=i) for i, own in enumerate(boxes)]

    def losses(some):
        return OwsegNetObjective(network)(make_batch(encoder(images[some]), *targets[some]))

    together, alone = losses(slice(3)), [losses(slice(i, i + 1)) for i in range(3)]
    sum(loss.value() for loss in together.values()).backward()
    assert [name for name, each in network.trained_weights().items() if each.grad is None] == []
    for name, loss in together.items():
        for field in ("total", "count"):
            added = sum(torch.as_tensor(getattr(each[name], field)).item() for each in alone)
            assert torch.as_tensor(getattr(loss, field)).item() == pytest.approx(added, rel=1e-4)
    assert alone[1]["part_object"].value() > 0
    assert alone[1]["mask"].value() == 0


def test_mask_iou_counts_what_lies_outside_the_window():
    # The window is filled, and holds a quarter of the object.
    iou_logits, layout = torch.zeros(1, requires_grad=True), torch.tensor([[0, 1, 1]])
    masks = RegionMasks(
        torch.full((1, 4, 4), 9.0), iou_logits, layout, torch.tensor([[0.0, 0, 16, 16]])
    )
    losses = mask_head_losses(masks, make_target([(0, 0, 32, 32)]).masks)
    losses["mask_iou"].value().backward()
    assert iou_logits.grad.item() == pytest.approx(0.5 - 0.25)
    assert losses["mask"].value() < 0.01


def test_the_padded_masks_of_a_gpu_give_the_same_losses(monkeypatch):
    cells = torch.randn(9, 4, 4, generator=torch.Generator().manual_seed(0))
    regions = torch.tensor([[0.0, 0, 48, 16], [16, 16, 48, 64]])
    masks = RegionMasks(cells, torch.ones(2), torch.tensor([[6, 1, 3], [0, 3, 2]]), regions)
    targets = make_target([(5, 3, 60, 30), (20, 25, 70, 60)]).masks
    expected = mask_head_losses(masks, targets)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    for name, loss in mask_head_losses(masks, targets).items():
        assert loss.value().item() == pytest.approx(expected[name].value().item(), rel=1e-5)


@pytest.mark.parametrize(("odds", "share"), [(1.0, 0.5), (4.0, 0.8)])
def test_an_object_is_drawn_by_its_odds_whether_it_has_one_box_or_nine(odds, share):
    objects, odds = [(0, 0, 20, 20), (40, 0, 60, 20)], torch.tensor([1, odds])
    boxes = torch.tensor([objects[0]] * 9 + [objects[1], (70, 40, 90, 60)]).float()
    drawn = [boxes_for_masks(boxes, make_target(objects, seed=i), 1, odds) for i in range(200)]
    assert all(box.tolist() == [list(objects[matched])] for box, matched in drawn)
    assert abs(np.mean([matched.item() for _, matched in drawn]) - share) < 0.1


def test_the_refiner_learns_each_target_at_its_own_objectness():
    boxes = [(0, 0, 20, 20), (40, 0, 60, 20), (70, 40, 90, 60)]
    given, logits = torch.tensor(boxes).float(), torch.zeros(3, requires_grad=True)
    refined, target = ScoredBoxes(given, logits, torch.zeros(3)), make_target(boxes[:2])
    losses = refiner_losses([given], [refined], [target], 0.25, [torch.tensor([1, 0.3])])
    losses["object"].total.backward()
    assert logits.grad.tolist() == pytest.approx([0.5 - 1, 0.5 - 0.3, 0.25 * 0.5])
