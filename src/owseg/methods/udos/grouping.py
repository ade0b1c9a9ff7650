"""Grouping parts into objects by how alike they look (UDOS, section 3.2)."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from owseg.nn.box_heads import ScoredBoxes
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


@torch.no_grad()
def with_groups(scene: Scene, parts: ScoredBoxes, growth: float, distance: float) -> ScoredBoxes:
    """Append each group of parts, as the box around its members with the mean of their logits."""
    descriptors = scene.pool(grow(parts.boxes, growth), 5).mean(dim=(2, 3))
    rows = [torch.column_stack([parts.boxes, parts.object_logits, parts.iou_logits])]
    for group in cluster(part_affinity(descriptors), distance):
        members = rows[0][group]
        start, stop, logits = members.split(2, dim=1)
        rows.append(torch.cat([start.amin(dim=0), stop.amax(dim=0), logits.mean(dim=0)])[None])
    table = torch.cat(rows)
    return ScoredBoxes(table[:, :4], table[:, 4], table[:, 5])
