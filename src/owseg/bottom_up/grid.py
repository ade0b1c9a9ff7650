"""Square cells, whatever the image shows (UDOS, table 5c)."""

import numpy as np
from PIL import Image

from owseg.bottom_up.settings import PartSettings
from owseg.core import rle
from owseg.core.images import size_of
from owseg.core.masks import Masks

REFERENCE_SIDE = 640
"""The long side at which a cell is `part_cell` pixels wide."""


def grid(photo: Image.Image, settings: PartSettings) -> Masks:
    """Return the cells row by row. Those of the last row and column may be cut short."""
    height, width = size = size_of(photo)
    cell = max(1, round(settings.part_cell * max(size) / REFERENCE_SIDE))
    whole = np.ones((cell, cell), bool)
    counts = [
        rle.encode_crop(whole[: height - top, : width - left], top, left, size)
        for top in range(0, height, cell)
        for left in range(0, width, cell)
    ]
    return Masks(tuple(counts), size)
