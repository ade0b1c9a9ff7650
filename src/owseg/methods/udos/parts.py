"""The parts that go on to grouping (UDOS, section 3.1).

The first stage is a plain Mask R-CNN. It predicts pieces of unlabelled objects because its targets
are the annotations together with bottom-up masks (`Target.with_parts`).
"""

import torch
from torch import Tensor

from owseg.methods.mask_rcnn.objective import POSITIVE_IOU, Rois
from owseg.methods.mask_rcnn.sampling import BoxSample, match
from owseg.nn.batch import Batch

MOST_PARTS = 128


def sample_parts(proposals: Rois, augmented: Batch) -> tuple[Tensor, Tensor]:
    """Draw proposals that match an annotation or a part. In training they stand for the parts."""
    boxes, is_valid = proposals
    is_part = is_valid & (match(boxes, augmented)[0] >= POSITIVE_IOU)
    sample = BoxSample(augmented, "grouping", is_part, torch.zeros_like(is_part), MOST_PARTS, 1)
    longest = int(sample.is_positive.sum(dim=1).max())
    return sample.of(boxes)[:, :longest], sample.is_positive[:, :longest]
