"""Multiscale combinatorial grouping (Pont-Tuset et al., 2016), on contours that need no labels.

The paper has a trained contour detector, merges by contour strength alone, learns the lengths of
its lists and ranks with a random forest. Here the contours are colour gradients, merging also
weighs colour, size and fill, a beam search combines regions, and five weights rank them. Those were
fitted to the VOC classes in 80 COCO photos.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.bottom_up.combinations import ranked_combinations
from owseg.bottom_up.contours import contour_strength, to_lab, watershed
from owseg.bottom_up.hierarchy import Hierarchy, merge_regions
from owseg.bottom_up.partition import Borders, Partition, working_pixels
from owseg.bottom_up.settings import PartSettings
from owseg.core.images import size_of
from owseg.core.masks import Masks

SIGMAS = (1.0, 2.0, 4.0)
REGIONS = 600
COLOUR_BINS = 16
COLOUR_WEIGHT = 0.15
EXTENT_WEIGHT = 3
"""Without a cost for size and fill, one region would grow over the whole image."""


def mcg(photo: Image.Image, settings: PartSettings) -> Masks:
    """Build a hierarchy for each scale and one for them all, combine their regions, and rank.

    Coarse contours find the right regions, but not their outlines. So every scale merges the
    regions of the finest one, which aligns the hierarchies and lets their strengths be averaged.
    """
    lab = to_lab(working_pixels(photo))
    colours = _colour_bins(lab)
    scales = [contour_strength(lab, sigma) for sigma in SIGMAS]
    mean, finest = np.mean(scales, axis=0), watershed(scales[0])
    merged = _hierarchy(finest, finest.borders(mean), colours).cut(REGIONS)
    partition = Partition(merged[finest.labels])
    borders = [partition.borders(contours) for contours in (mean, *scales)]
    trees = [_hierarchy(partition, each, colours) for each in borders]
    chosen = ranked_combinations(partition, borders[0], trees, settings)
    return Masks(tuple(partition.encode(chosen, size_of(photo))), size_of(photo))


def _colour_bins(lab: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Bin lightness from 0 to 100, and both chromas from -40 to 40."""
    shares = lab.transpose(1, 2, 0) / (100, 80, 80) + (0, 0.5, 0.5)
    return np.ascontiguousarray((shares * COLOUR_BINS).clip(0, COLOUR_BINS - 1), np.uint8)


def _hierarchy(partition: Partition, borders: Borders, colours: NDArray[np.uint8]) -> Hierarchy:
    histograms = partition.histograms(colours, COLOUR_BINS) * np.float32(COLOUR_WEIGHT)
    return merge_regions(partition, borders, histograms, EXTENT_WEIGHT)
