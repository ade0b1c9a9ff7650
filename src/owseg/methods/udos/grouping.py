"""Grouping parts into objects by how alike they look (UDOS, section 3.2)."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from owseg.core.regions import Candidates
from owseg.nn.boxes import grow
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import Scene

MOST_SHOWN = 40
NEIGHBOURS = 3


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


@dataclass(frozen=True)
class Grouping:
    """The (N, N) affinities of N parts, and the positions of each group's members."""

    affinity: Tensor
    groups: list[list[int]]

    def with_boxes(self, boxes: Tensor) -> Tensor:
        """Append to the parts' boxes the one around each group."""
        around = [
            torch.cat([boxes[group, :2].amin(dim=0), boxes[group, 2:].amax(dim=0)])[None]
            for group in self.groups
        ]
        return torch.cat([boxes, *around])

    def with_means(self, values: Tensor) -> Tensor:
        """Append to the parts' (N,) values the mean of each group's."""
        return torch.cat([values, *(values[group].mean()[None] for group in self.groups)])

    def stages(self, parts: Candidates, refined: Candidates) -> dict[str, Candidates]:
        """Show each stage's best masks, and one part's nearest (UDOS, figures 7 and 6)."""
        count = len(parts.scores)
        unions = parts.with_unions(self.groups)[range(count, count + len(self.groups))]
        query = int(parts.scores.argmax())
        nearest = [i for i in self.affinity[query].argsort(descending=True).tolist() if i != query]
        return {
            "Parts": parts.best(MOST_SHOWN),
            "Groups": unions.best(MOST_SHOWN),
            "Refined": refined.best(MOST_SHOWN),
            "The best part": parts[[query]],
            "Its nearest neighbours": parts[nearest[:NEIGHBOURS]],
        }


@torch.no_grad()
def group_parts(
    scene: Scene, boxes: Tensor, growth: float, distance: float | None, bins: int
) -> Grouping:
    """Pool features from the grown boxes, and cluster them unless `distance` is `None`."""
    descriptors = scene.pool(grow(boxes, growth), bins).mean(dim=(2, 3))
    with in_float32(boxes):
        affinity = part_affinity(descriptors)
    return Grouping(affinity, [] if distance is None else cluster(affinity, distance))
