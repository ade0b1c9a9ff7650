"""Grouping parts into objects by how alike they look (UDOS, section 3.2)."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from owseg.core.regions import Candidates
from owseg.nn.boxes import grow
from owseg.nn.network import NetworkConfig
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import FeaturePyramid

MOST_SHOWN = 40
NEIGHBOURS = 3


class GroupingConfig(NetworkConfig):
    """The settings of a method that groups its parts."""

    grouping: bool = True
    grouping_growth: float = Field(0.1, ge=0)
    grouping_distance: float = Field(0.5, ge=0, le=2)


def part_affinity(descriptors: Tensor) -> Tensor:
    """Measure how alike each pair of parts looks (UDOS, eq. 1).

    Args:
        descriptors: (N, C) features pooled from the grown part boxes. N may be 0.

    Returns:
        (N, N) cosine similarities.
    """
    unit = F.normalize(descriptors.float(), dim=1)
    return unit @ unit.T


@torch.library.custom_op("owseg::cluster", mutates_args=())
def cluster(affinity: Tensor, distance: float) -> Tensor:
    """Merge by average linkage on 1 - affinity up to `distance`. Give each part's group's first.

    It is an operator, so that `export` can put ONNX's own loop in its place.
    """
    count = len(affinity)
    if count < 2:
        return affinity.new_zeros(count, dtype=torch.long)
    pairs = (1 - affinity).nan_to_num().clamp(min=0).cpu().numpy()[np.triu_indices(count, 1)]
    labels = fcluster(linkage(pairs, "average"), distance, "distance")
    _, firsts, which = np.unique(labels, return_index=True, return_inverse=True)
    return torch.from_numpy(firsts[which]).to(affinity.device)


class Grouping:
    """The groups of N parts.

    Args:
        affinity: gives their (N, N) affinities. With grouping off, only `stages` needs them.
        firsts: for each part, the position of its group's first.
    """

    def __init__(self, affinity: Callable[[], Tensor], firsts: Tensor) -> None:
        self.affinity, self._firsts = affinity, firsts
        self._sizes = self._sums(torch.ones_like(firsts))
        self._leaders = torch.nonzero(self._sizes > 1)[:, 0]

    @property
    def groups(self) -> list[list[int]]:
        """The members of each group of several."""
        return [torch.nonzero(self._firsts == first)[:, 0].tolist() for first in self._leaders]

    def with_boxes(self, boxes: Tensor) -> Tensor:
        """Append to the parts' boxes the one around each group."""
        signs = boxes.new_tensor([-1, -1, 1, 1])
        outward = boxes * signs
        around = outward.scatter_reduce(0, self._firsts[:, None].expand(-1, 4), outward, "amax")
        return torch.cat([boxes, around[self._leaders] * signs])

    def with_means(self, values: Tensor) -> Tensor:
        """Append to the parts' (N,) values the mean of each group's."""
        return torch.cat([values, self._sums(values)[self._leaders] / self._sizes[self._leaders]])

    def _sums(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values).scatter_add(0, self._firsts, values)

    def stages(self, parts: Candidates, refined: Candidates) -> dict[str, Candidates]:
        """Show each stage's best masks, and one part's nearest (UDOS, figures 7 and 6)."""
        count = len(parts.scores)
        unions = parts.with_unions(self.groups)[range(count, count + len(self.groups))]
        query = int(parts.scores.argmax())
        by_affinity = self.affinity()[query].argsort(descending=True).tolist()
        nearest = [i for i in by_affinity if i != query]
        return {
            "Parts": parts.best(MOST_SHOWN),
            "Groups": unions.best(MOST_SHOWN),
            "Refined": refined.best(MOST_SHOWN),
            "The best part": parts[[query]],
            "Its nearest neighbours": parts[nearest[:NEIGHBOURS]],
        }


def group_parts(
    scene: FeaturePyramid, boxes: Tensor, config: GroupingConfig, bins: int
) -> Grouping:
    """Pool features from the grown boxes, and cluster them if the settings say so."""

    @cache
    @torch.no_grad()
    def affinity() -> Tensor:
        descriptors = scene.pool(grow(boxes, config.grouping_growth), bins).mean(dim=(2, 3))
        with in_float32(boxes):
            return part_affinity(descriptors)

    if config.grouping:
        return Grouping(affinity, cluster(affinity(), config.grouping_distance))
    return Grouping(affinity, torch.arange(boxes.shape[0], device=boxes.device))
