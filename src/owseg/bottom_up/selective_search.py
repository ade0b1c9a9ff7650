"""Selective search (Uijlings et al., 2013), with masks in place of boxes.

UDOS's script has one hierarchy for both scales, over regions that overlap, and its histograms'
ranges leave colour and texture nearly constant. Here each scale has its own hierarchy, over regions
that touch, and the histograms use all their bins.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.bottom_up.graph_segmentation import segment
from owseg.bottom_up.hierarchy import merge_regions
from owseg.bottom_up.partition import working_pixels
from owseg.bottom_up.settings import PartSettings
from owseg.core.images import size_of
from owseg.core.masks import Masks

COLOUR_BINS = 25
TEXTURE_BINS = 10


def selective_search(photo: Image.Image, settings: PartSettings) -> Masks:
    """Merge each scale's regions by colour, texture, size and fill, and rank every level.

    As in the original, a region's rank is the count of later merges times a random number. That
    favours the top of each hierarchy without leaving all small regions for last.
    """
    pixels = working_pixels(photo)
    hsv = np.asarray(Image.fromarray(pixels).convert("HSV"))
    colours = (hsv.astype(np.uint16) * COLOUR_BINS // 256).astype(np.uint8)
    textures = local_patterns(pixels)
    random = np.random.default_rng(0)
    found: dict[bytes, tuple[float, bytes]] = {}
    for partition in segment(pixels, settings.part_scales):
        histograms = np.hstack(
            [
                partition.histograms(colours, COLOUR_BINS),
                partition.histograms(textures, TEXTURE_BINS),
            ]
        )
        tree = merge_regions(partition, partition.borders(), histograms, 1)
        is_part = settings.admits(tree.areas / partition.labels.size, tree.boxes)
        # Of the regions that share a box, the first stays.
        firsts: dict[bytes, int] = {}
        for node in np.flatnonzero(is_part).tolist():
            if (box := tree.boxes[node].tobytes()) not in found:
                firsts.setdefault(box, node)
        nodes = np.array(list(firsts.values()), np.int64)
        levels = len(tree.areas) - np.maximum(nodes, partition.count - 1)
        ranks = levels * random.random(len(nodes))
        counts = partition.encode(tree.members(nodes), size_of(photo))
        found |= zip(firsts, zip(ranks.tolist(), counts, strict=True), strict=True)
    return Masks(tuple(counts for _, counts in sorted(found.values())), size_of(photo))


def local_patterns(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return each channel's rotation-invariant local binary pattern over 8 neighbours.

    It is the count of neighbours at least as bright as the pixel if those form one arc, or else 9.
    """
    codes = np.arange(256)
    bits = (codes[:, None] >> np.arange(8)) & 1
    is_arc = (bits != np.roll(bits, 1, axis=1)).sum(axis=1) <= 2
    bins = np.where(is_arc, bits.sum(axis=1), 9).astype(np.uint8)
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, ((1, 1), (1, 1), (0, 0)), "edge")
    patterns = np.zeros_like(pixels)
    for y, x in ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)):
        patterns = 2 * patterns + (padded[y : y + height, x : x + width] >= pixels)
    return bins.take(patterns)
