"""GGN's grouping (Wang et al., 2022): from a map of pixel affinities to ranked regions.

The authors predict affinity with UPerNet at the photo's resolution, and weigh borders by
orientation and a spectral edge map too. Here a slim FPN works at half the input's resolution, and a
border weighs by its mean strength alone.
"""

import numpy as np

from owseg.bottom_up.combinations import Combiner
from owseg.bottom_up.contours import Plane, watershed
from owseg.bottom_up.hierarchy import merge_regions
from owseg.bottom_up.settings import PartSettings
from owseg.core.regions import Candidates
from owseg.core.types import Size

PEAK_WINDOW = 20
"""A region starts where the affinity is highest within this many pixels of the input."""

MOST_ON_FRAME = 0.9
DISTINCT_IOU = 0.2
ANY_LARGE_PART = PartSettings.model_validate({"part_max_area": 1})


def ranked_regions(affinity: Plane, size: Size, count: int) -> Candidates:
    """Flood a map from 0 to 1, merge across the weakest borders, and rank every region on the way.

    A region's score is its mean affinity minus the mean along its outline, rescaled to lie between
    0 and 1.
    """
    contours = 1 - affinity
    partition = watershed(contours, round(PEAK_WINDOW * len(affinity) / size[0]) | 1)
    borders, settings = partition.borders(contours), ANY_LARGE_PART
    tree = merge_regions(partition, borders, np.zeros((partition.count, 1), np.float32), 0)
    nodes, shapes = Combiner(partition, borders, settings).measure(tree)
    area, frame, length, _ = shapes.sums.T
    inside = nodes @ np.bincount(partition.labels.ravel(), affinity.ravel()) / area
    scores = (inside + shapes.contrasts) / 2
    is_free = settings.admits(area / affinity.size, shapes.boxes)
    is_free &= frame <= MOST_ON_FRAME * (frame + length)
    kept: list[int] = []
    while is_free.any() and len(kept) < count:
        kept.append(best := int(np.where(is_free, scores, -1).argmax()))
        shared = nodes[:, nodes[best]] @ partition.areas[nodes[best]]
        is_free &= shared <= DISTINCT_IOU * (area + area[best] - shared)
    return partition.candidates(nodes[kept], size, scores[kept])
