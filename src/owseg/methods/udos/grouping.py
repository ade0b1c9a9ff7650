"""Grouping parts into objects by how alike they look (UDOS, section 3.2)."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from owseg.nn.boxes import grow
from owseg.nn.pyramid import Scene


def part_affinity(descriptors: Tensor) -> Tensor:
    """Measure how alike each pair of parts looks (UDOS, eq. 1).

    Args:
        descriptors: (N, C) features pooled from the grown part boxes. N may be 0.

    Returns:
        (N, N) cosine similarities.
    """
    unit = F.normalize(descriptors.float(), dim=1)
    return unit @ unit.T


def cluster(affinity: Tensor, distance: float) -> list[list[int]]:
    """Merge by average linkage on 1 - affinity up to `distance`, and list the groups of several."""
    if len(affinity) < 2:
        return []
    pairs = (
        (1 - affinity).nan_to_num().clamp(min=0).cpu().numpy()[np.triu_indices(len(affinity), 1)]
    )
    labels = fcluster(linkage(pairs, "average"), distance, "distance")
    groups = (np.flatnonzero(labels == label).tolist() for label in np.unique(labels))
    return [group for group in groups if len(group) > 1]


def enclosing_boxes(boxes: Tensor, groups: list[list[int]]) -> Tensor:
    """Give the (G, 4) box around each group's members."""
    merged = [torch.cat([boxes[group, :2].amin(0), boxes[group, 2:].amax(0)]) for group in groups]
    return torch.stack(merged) if merged else boxes[:0]


@torch.no_grad()
def group_parts(scene: Scene, boxes: Tensor, growth: float, distance: float) -> Tensor:
    """Give a box for each group of the parts in `boxes`."""
    descriptors = scene.pool(grow(boxes, growth), 5).mean(dim=(2, 3))
    return enclosing_boxes(boxes, cluster(part_affinity(descriptors), distance))
