"""With the same weights, our Mask R-CNN gives the losses and detections of torchvision's.

torchvision is given the three things that docs/udos.md lists as different: anchors on the cells'
centres, an averaged top level, and RoIAlign on pixel centres. Both take every anchor and RoI
instead of a random sample.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, mask_rcnn

from builders import instances
from owseg import Instances, Masks
from owseg.methods.ggn.interleaving import build_udos, udos_objective
from owseg.methods.mask_rcnn import rpn
from owseg.methods.mask_rcnn.model import by_image
from owseg.methods.udos.config import UdosConfig
from owseg.nn.batch import Batch
from owseg.nn.features import FeatureInfo
from owseg.training.data.dataset import target_of

SIZE, WIDTH, EVERY_SAMPLE, PROPOSALS, DETECTIONS = (256, 320), 8, 99_999, 1000, 40
TAPS = {str(stride): FeatureInfo(6, stride) for stride in (4, 8, 16, 32)}
# These anchors have whole sides. With others, rounding breaks torchvision's ties between them.
SIDES, ASPECTS = (16, 32, 64, 128, 256), (0.25, 1, 4)
BOXES = [
    [(21, 30, 62, 85), (70, 11, 315, 248), *((9, y, 27, y + 19) for y in range(100, 230, 27))],
    [(33, 19, 170, 150), *((x, 181, x + 31, 214) for x in range(7, 280, 43))],
]


class Backbone(torch.nn.Module):
    out_channels = WIDTH

    def __init__(self, features):
        super().__init__()
        self.features, self.fpn = features, ops.FeaturePyramidNetwork([6] * 4, WIDTH)

    def forward(self, images):
        levels = list(self.fpn(self.features).values())
        levels.append(F.avg_pool2d(levels[-1], 2))
        return {str(i): maps for i, maps in enumerate(levels)}


class CentredAnchors(detection.anchor_utils.AnchorGenerator):
    """torchvision centres its anchors on the cells' corners."""

    def generate_anchors(self, scales, aspect_ratios, dtype=None, device=None):
        roots = torch.tensor(aspect_ratios).sqrt()
        reach = torch.stack([1 / roots, roots], dim=1) * scales[0] / 2
        stride = scales[0] / 4
        return torch.cat([-reach, reach], dim=1) + stride / 2


@pytest.fixture(autouse=True)
def _aligned_and_unsampled(monkeypatch):
    monkeypatch.setattr(rpn, "SAMPLES", EVERY_SAMPLE)
    for module in (ops.poolers, detection.roi_heads):
        monkeypatch.setattr(module, "roi_align", partial(ops.roi_align, aligned=True))


@pytest.fixture(scope="module")
def features():
    torch.manual_seed(0)
    return {n: torch.randn(2, 6, SIZE[0] // t.stride, SIZE[1] // t.stride) for n, t in TAPS.items()}


@pytest.fixture(scope="module")
def ours():
    torch.manual_seed(0)
    config = UdosConfig(
        **dict.fromkeys(["grouping", "refinement", "box_iou", "mask_iou"], False),
        **dict.fromkeys(["width", "box_width", "mask_width"], WIDTH),
        **dict.fromkeys(["train_proposals", "test_proposals"], PROPOSALS),
        **dict.fromkeys(["roi_samples", "masks_per_image"], EVERY_SAMPLE),
        detections=DETECTIONS,
        anchor_aspects=ASPECTS,
    )
    network = build_udos(config, SimpleNamespace(taps=TAPS, trained=torch.nn.Identity))
    # The output layers start near zero, where every loss would be the same whatever they read.
    heads = network.roi_heads
    torch.nn.init.normal_(network.rpn.hidden.weight, std=0.2)
    for layer in (heads.deltas, heads.classifier, heads.mask[-1]):
        torch.nn.init.normal_(layer.weight)
    return network


@pytest.fixture(scope="module")
def theirs(ours, features):
    network = detection.MaskRCNN(
        Backbone(features),
        min_size=SIZE[0],
        max_size=SIZE[1],
        rpn_anchor_generator=CentredAnchors([(side,) for side in SIDES], [ASPECTS] * 5),
        rpn_pre_nms_top_n_train=PROPOSALS,
        rpn_pre_nms_top_n_test=PROPOSALS,
        rpn_post_nms_top_n_train=PROPOSALS,
        rpn_post_nms_top_n_test=PROPOSALS,
        rpn_batch_size_per_image=EVERY_SAMPLE,
        box_head=faster_rcnn.TwoMLPHead(WIDTH * 7**2, WIDTH),
        box_predictor=faster_rcnn.FastRCNNPredictor(WIDTH, 2),
        box_batch_size_per_image=EVERY_SAMPLE,
        box_score_thresh=0,
        box_detections_per_img=DETECTIONS,
        mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH] * 4, 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, 2),
    )
    copy_weights(ours, network)
    return network


def copy_weights(ours, theirs):
    heads, other, other_rpn = ours.roi_heads, theirs.roi_heads, theirs.rpn.head

    def copy(source, target, change=lambda weights: weights):
        for own, into in zip(source.parameters(), target.parameters(), strict=True):
            into.data = change(own.detach()).reshape(into.shape).clone()

    copy(ours.pyramid, theirs.backbone.fpn)
    copy(ours.rpn.hidden, other_rpn.conv)
    copy(ours.rpn.outputs, other_rpn.cls_logits, lambda w: w.unflatten(0, (3, 5))[:, 0])
    copy(ours.rpn.outputs, other_rpn.bbox_pred, lambda w: w.unflatten(0, (3, 5))[:, 1:])
    copy(heads.box_trunk, other.box_head)
    copy(heads.mask_trunk, other.mask_head)
    copy(heads.mask[0], other.mask_predictor.conv5_mask)
    # torchvision has outputs for the background too. A softmax against zero is our sigmoid.
    for source, target in [
        (heads.classifier, other.box_predictor.cls_score),
        (heads.deltas, other.box_predictor.bbox_pred),
        (heads.mask[-1], other.mask_predictor.mask_fcn_logits),
    ]:
        copy(source, target, lambda w: torch.cat([torch.zeros_like(w), w]))


def triangles(boxes):
    """Keep the lower left half of each box, so that a turned or mirrored target would show."""
    rows, columns = np.mgrid[: SIZE[0], : SIZE[1]] + 0.5
    halves = [(rows - t) / (b - t) >= (columns - a) / (r - a) for a, t, r, b in boxes]
    return instances(boxes, SIZE).masks.dense() & np.array(halves)


def test_the_five_losses_and_their_gradients(ours, theirs, features):
    masks = [triangles(boxes) for boxes in BOXES]
    targets = [target_of(Instances.from_masks(Masks.from_dense(own)), SIZE) for own in masks]
    losses = udos_objective(ours)(Batch(features, SIZE, targets))
    expected = theirs.train()(
        [torch.zeros(3, *SIZE)] * 2,
        [
            {"boxes": t.boxes, "labels": torch.ones(len(own)).long(), "masks": torch.tensor(own)}
            for t, own in zip(targets, masks, strict=True)
        ],
    )
    # Some proposals are positive, so the RoI losses cover more than the objects' own boxes.
    assert losses["part_mask"].count > sum(map(len, BOXES)) * 28**2
    # The two measure a cell's share of a mask at different points.
    for name, other, tolerance in [
        ("rpn_object", "loss_objectness", 1e-4),
        ("rpn_box", "loss_rpn_box_reg", 1e-4),
        ("part_object", "loss_classifier", 1e-4),
        ("part_box", "loss_box_reg", 1e-4),
        ("part_mask", "loss_mask", 1e-2),
    ]:
        loss = losses.pop(name).value()
        assert loss.item() == pytest.approx(expected[other].item(), rel=tolerance), name
        own, wanted = gradient(loss, ours.pyramid), gradient(expected[other], theirs.backbone)
        assert (own - wanted).norm() < 10 * tolerance * wanted.norm(), name
    assert not losses


def gradient(loss, module):
    parts = torch.autograd.grad(
        loss, list(module.parameters()), retain_graph=True, materialize_grads=True
    )
    return torch.cat([each.flatten() for each in parts])


@torch.no_grad()
def test_the_detections(ours, theirs, features, monkeypatch):
    # Skip the pasting, which leaves each mask as 28 x 28 probabilities.
    monkeypatch.setattr(theirs.transform, "postprocess", lambda detections, *_: detections)
    expected = theirs.eval()([torch.zeros(3, *SIZE)] * 2)
    for found, wanted in zip(by_image(ours(features, SIZE)), expected, strict=True):
        assert len(found.scores) == DETECTIONS
        assert found.scores == pytest.approx(wanted["scores"].numpy(), abs=1e-5)
        assert found.head_boxes == pytest.approx(wanted["boxes"].numpy(), abs=1e-2)
        masks = torch.tensor(np.array(found.logits))[:, None, 2:-2, 2:-2].sigmoid()
        assert masks.std() > 0.01
        torch.testing.assert_close(masks, wanted["masks"], atol=1e-3, rtol=0)
