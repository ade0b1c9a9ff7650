"""Grouping parts into objects by feature similarity (UDOS, section 3.2)."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor

from owseg.core.regions import Candidates
from owseg.nn.boxes import grow
from owseg.nn.exportable import one_operator
from owseg.nn.precision import in_float32, upload
from owseg.nn.pyramid import FeaturePyramid

MOST_SHOWN = 40
NEIGHBOURS = 3
PADDING_AFFINITY = -2.0
"""It is below any cosine, so that padding joins no group."""


def part_affinity(descriptors: Tensor) -> Tensor:
    """Return the (..., N, N) cosine similarities of (..., N, C) pooled features (eq. 1)."""
    unit = F.normalize(descriptors.float(), dim=-1)
    return unit @ unit.transpose(-1, -2)


def local_affinity(descriptors: Tensor, boxes: Tensor, is_valid: Tensor) -> Tensor:
    """Compare parts by how they differ from their image's mean part, and only where they touch.

    Pooled features share a large common component, so that by eq. 1 nearly all parts are alike,
    and a few groups span the image.

    Args:
        descriptors: (B, N, C) pooled features.
        boxes: (B, N, 4).
        is_valid: (B, N) false for padding.

    Returns:
        (B, N, N) cosines of the centred descriptors, and 0 for boxes that lie apart.
    """
    weights = is_valid[..., None].float()
    total = (descriptors * weights).sum(dim=1, keepdim=True)
    centred = descriptors - total / weights.sum(dim=1, keepdim=True).clamp(min=1)
    starts, stops = boxes[:, :, None, :2], boxes[:, None, :, 2:]
    reaches = (stops - starts).amin(dim=3) >= 0
    return part_affinity(centred) * (reaches & reaches.transpose(1, 2))


@one_operator
def cluster(affinity: Tensor, distance: float) -> Tensor:
    """Cluster by average linkage on 1 - (B, N, N) `affinity`, up to `distance` (eq. 2).

    Returns, for each part, the index of the first part in its group.
    """
    count = affinity.shape[1]
    firsts = np.zeros(affinity.shape[:2], np.int64)
    if count > 1:
        for i, distances in enumerate((1 - affinity).nan_to_num().clamp(min=0).cpu().numpy()):
            tree = linkage(distances[np.triu_indices(count, 1)], "average")
            labels = fcluster(tree, distance, "distance")
            firsts[i] = (labels[:, None] == labels).argmax(axis=1)
    return upload(torch.from_numpy(firsts), affinity.device)


class Grouping:
    """The groups of N parts in each of B images.

    Args:
        affinity: returns their (B, N, N) affinities. With grouping off, only `stages` calls it.
        firsts: (B, N) for each part, the index of the first part in its group.
        is_part: (B, N) false for padding.

    Attributes:
        is_valid: (B, 2N) which slots hold something. The parts come first, and slot N + i holds
            the group that starts with part i, if it has several members.
    """

    def __init__(self, affinity: Callable[[], Tensor], firsts: Tensor, is_part: Tensor) -> None:
        self.affinity, self._firsts, self._is_part = affinity, firsts, is_part
        self._sizes = self._sums(torch.ones_like(firsts))
        self.is_valid = torch.cat([is_part, self._sizes > 1], dim=1)

    def with_boxes(self, boxes: Tensor) -> Tensor:
        """Append to the parts' (B, N, 4) boxes the one around each group."""
        corners, index = (boxes[..., :2], boxes[..., 2:]), self._firsts[..., None].expand(-1, -1, 2)
        start = corners[0].scatter_reduce(1, index, corners[0], "amin")
        stop = corners[1].scatter_reduce(1, index, corners[1], "amax")
        return torch.cat([boxes, torch.cat([start, stop], dim=2)], dim=1)

    def with_means(self, values: Tensor) -> Tensor:
        """Append to the parts' (B, N) values the mean of each group's."""
        return torch.cat([values, self._sums(values) / self._sizes.clamp(min=1)], dim=1)

    def _sums(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values).scatter_add(1, self._firsts, values)

    def groups(self) -> list[list[list[int]]]:
        """List each image's groups of several parts. The members' indices skip the padding."""
        groups = []
        for firsts, is_part in zip(self._firsts.cpu(), self._is_part.cpu(), strict=True):
            own = firsts[is_part].numpy()
            members = (np.flatnonzero(own == first).tolist() for first in np.unique(own))
            groups.append([each for each in members if len(each) > 1])
        return groups

    def stages(
        self, parts: list[Candidates], refined: list[Candidates]
    ) -> list[dict[str, Candidates]]:
        """Show each stage's best masks, and one part's nearest neighbours (figures 7 and 6)."""
        affinities, is_part, stages = self.affinity().cpu(), self._is_part.cpu(), []
        for i, (own, groups) in enumerate(zip(parts, self.groups(), strict=True)):
            count, query = len(own.scores), int(own.scores.argmax())
            order = affinities[i, is_part[i]][query, is_part[i]].argsort(descending=True)
            unions = own.with_unions(groups)[range(count, count + len(groups))]
            stages.append({
                "Parts": own.best(MOST_SHOWN),
                "Groups": unions.best(MOST_SHOWN),
                "Refined": refined[i].best(MOST_SHOWN),
                "The best part": own[[query]],
                "Its nearest neighbours": own[order[order != query][:NEIGHBOURS].tolist()],
            })  # fmt: skip
        return stages


def group_parts(
    pyramid: FeaturePyramid,
    boxes: Tensor,
    is_valid: Tensor,
    growth: float,
    distance: float | None,
    bins: int,
    is_local: bool = False,
) -> Grouping:
    """Pool features from (B, N, 4) boxes grown by `growth`, and cluster them up to any `distance`.

    The affinity is the paper's, or with `is_local` that of `local_affinity`.
    """
    slots = torch.ones_like(is_valid, dtype=torch.long)

    @cache
    @torch.no_grad()
    def affinity() -> Tensor:
        expanded, images = grow(boxes, growth), slots.cumsum(dim=0) - 1
        with in_float32(boxes):
            pooled = pyramid.mean(expanded.flatten(0, 1), images.flatten(), bins)
            descriptors = pooled.unflatten(0, is_valid.shape)
            if is_local:
                cosines = local_affinity(descriptors, expanded, is_valid)
            else:
                cosines = part_affinity(descriptors)
        return torch.where(is_valid[:, None] & is_valid[:, :, None], cosines, PADDING_AFFINITY)

    if distance is not None:
        return Grouping(affinity, cluster(affinity(), distance), is_valid)
    return Grouping(affinity, slots.cumsum(dim=1) - 1, is_valid)
