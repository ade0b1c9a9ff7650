"""A contour detector that needs no training, and the watershed of its map."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from owseg.bottom_up.compiling import compiled
from owseg.bottom_up.partition import Partition

Plane = NDArray[np.float32]

RGB_TO_XYZ = np.array(
    [[0.4340, 0.3762, 0.1898], [0.2127, 0.7151, 0.0722], [0.0178, 0.1095, 0.8727]], np.float32
)
"""From linear sRGB, with each row divided by the D65 white's value."""

CHROMA_GAIN = 3
SURROUND_SIGMAS = 4
SURROUND_INHIBITION = 0.3
HALF_STRENGTH_GRADIENT = 10
LEVELS = 1024


def to_lab(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Turn (H, W, 3) sRGB into (3, H, W) CIELAB."""
    levels = np.arange(256, dtype=np.float32) / 255
    linear = np.where(levels > 0.04045, ((levels + 0.055) / 1.055) ** 2.4, levels / 12.92)
    red, green, blue = linear[pixels.transpose(2, 0, 1)]
    xyz = np.stack([r * red + g * green + b * blue for r, g, b in RGB_TO_XYZ])
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def contour_strength(lab: NDArray[np.float32], sigma: float) -> Plane:
    """Return the colour gradient at a scale, from 0 to 1 and relative to those around it.

    An edge among many others is texture, so it gets less than an isolated one of equal contrast.
    """
    squared = np.zeros(lab.shape[1:], np.float32)
    for plane, gain in zip(lab, (1, CHROMA_GAIN, CHROMA_GAIN), strict=True):
        smooth = np.pad(ndimage.gaussian_filter(plane, sigma, truncate=2.5), 1, "edge") * gain
        squared += (smooth[2:, 1:-1] - smooth[:-2, 1:-1]) ** 2
        squared += (smooth[1:-1, 2:] - smooth[1:-1, :-2]) ** 2
    gradient = np.sqrt(squared) * sigma
    around = ndimage.uniform_filter(gradient, round(2 * SURROUND_SIGMAS * sigma) + 1)
    return gradient / (
        gradient + SURROUND_INHIBITION * np.maximum(around, 0) + HALF_STRENGTH_GRADIENT
    )


def watershed(contours: Plane, window: int = 5) -> Partition:
    """Segment a map of values from 0 to 1, with its minima within `window` as the markers."""
    levels = (contours * (LEVELS - 1)).astype(np.int16)
    seeds, _ = ndimage.label(levels == ndimage.minimum_filter(levels, window))
    return Partition(_flood(levels, seeds.astype(np.int32) - 1))


@compiled
def _flood(levels: NDArray[np.int16], labels: NDArray[np.int32]) -> NDArray[np.int32]:
    """Spread the labels over the pixels at -1, lowest level first, with a queue for each level."""
    height, width = levels.shape
    following = np.full(levels.size, -1, np.int32)
    heads, tails = np.full(LEVELS, -1, np.int32), np.full(LEVELS, -1, np.int32)

    def enqueue(pixel: int, level: int) -> None:
        if heads[level] < 0:
            heads[level] = pixel
        else:
            following[tails[level]] = pixel
        tails[level] = pixel

    for seed in np.flatnonzero(labels.ravel() >= 0):
        enqueue(int(seed), levels[seed // width, seed % width])
    for level in range(LEVELS):
        pixel = heads[level]
        while pixel >= 0:
            y, x = pixel // width, pixel % width
            for v, u in ((y - 1, x), (y, x - 1), (y, x + 1), (y + 1, x)):
                if 0 <= v < height and 0 <= u < width and labels[v, u] < 0:
                    labels[v, u] = labels[y, x]
                    enqueue(v * width + u, max(level, levels[v, u]))
            pixel = following[pixel]
    return labels
