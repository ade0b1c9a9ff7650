"""What the box-IoU head learns from, and that it then tells objects from background."""

from types import SimpleNamespace

import pytest
import torch
from torchvision.ops import box_iou

from batches import make_batch, make_target
from owseg.methods.ggn.interleaving import build_udos, udos_objective
from owseg.methods.mask_rcnn.objective import Pyramids
from owseg.methods.udos.config import UdosConfig
from owseg.nn.features import FeatureInfo

SIZE = (128, 128)
SLIM = {"grouping": False, "refinement": False, "class_score": "none", "mask_iou": False}
SLIM |= {"width": 8, "box_width": 32, "iou_width": 16, "mask_width": 4, "mask_layers": 1}
SLIM |= {"finest_stride": 8, "anchor_sizes": [24, 40, 64, 128], "anchor_aspects": [1]}
SLIM |= {"train_proposals": 50, "roi_samples": 32, "masks_per_image": 1}


def build(**settings):
    torch.manual_seed(0)
    encoder = SimpleNamespace(taps={"map": FeatureInfo(2, 8)}, trained=torch.nn.Identity)
    return build_udos(UdosConfig(**SLIM | settings), encoder)


def random_boxes(count):
    corners = torch.randint(80, (count, 2))
    return torch.cat([corners, corners + torch.randint(20, 48, (count, 2))], dim=1)


def scene(seed=0):
    """One rectangle, which noisy features show."""
    target = make_target(random_boxes(1).tolist(), SIZE, seed=seed)
    inside = target.masks.on_grid(SIZE, (16, 16))
    maps = torch.stack([inside, 1 - inside], dim=1) + 0.2 * torch.randn(1, 2, 16, 16)
    return make_batch({"map": maps}, target)


@pytest.mark.parametrize(
    ("settings", "errors", "count"),
    [
        ({}, 0.3 + 0.25, 2),
        ({"class_score": "first"}, 0.3 + 0.25, 2),
        ({"class_score": "centerness"}, 0.3 + 0.25, 5),
        ({"box_iou_samples": "positive"}, 0.3 + 0.5, 2),
    ],
)
def test_the_loss_by_hand(settings, errors, count):
    # These have IoUs of 0.8, 0.25, 0.05 and 0 with the object, whose own box is appended.
    boxes = torch.tensor([[[0.0, 0, 40, 32], [0, 0, 40, 10], [0, 0, 40, 2], [60, 60, 90, 90]]])
    network = build(**settings)
    heads, batch = network.roi_heads, make_batch(scene().features, make_target([(0, 0, 40, 40)]))
    heads.box_iou[1].weight.data[:] = 0  # It now estimates 0.5 for every box.
    pyramid, rois = network.pyramid(batch.features, SIZE), (boxes, torch.ones(1, 4).bool())
    loss = udos_objective(network).roi_losses(
        "part", heads, Pyramids(pyramid, pyramid), rois, batch, bool(heads.classifier)
    )["box_iou"]
    assert (loss.total.item(), loss.count) == (pytest.approx(errors), count)


def test_a_trained_head_ranks_objects_above_background():
    network = build()
    objective, optimizer = udos_objective(network), torch.optim.Adam(network.parameters(), 0.003)
    for step in range(400):
        optimizer.zero_grad()
        sum(loss.value() for loss in objective(scene(step)).values()).backward()
        optimizer.step()

    on_objects, on_background = [], []
    for batch in (scene() for _ in range(20)):
        truth, others = batch.targets[0].boxes, random_boxes(30).float()
        boxes = torch.cat([truth, others[box_iou(others, truth)[:, 0] == 0]])
        pyramid, images = network.pyramid(batch.features, SIZE), torch.zeros(len(boxes)).long()
        estimates = network.roi_heads.boxes(pyramid, boxes, images, classify=False)["iou"].detach()
        on_objects.append(estimates[:1])
        on_background.append(estimates[1:])
    on_objects, on_background = torch.cat(on_objects), torch.cat(on_background)
    assert on_objects.min() > on_background.max()
    assert on_objects.mean() > on_background.mean() + 0.3
