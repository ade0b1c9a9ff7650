"""Showing HDR video on an ordinary screen, which is what the networks were trained on.

The curves are those of ITU-R BT.2100, and the level of white is that of BT.2408.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL.ImageFilter import Color3DLUT

PQ, HLG, BT709_PRIMARIES = 16, 18, 1
"""FFmpeg's numbers for the two transfer curves, and for the primaries of ordinary video."""

HDR_CURVES = (PQ, HLG)

WHITE_NITS = 203
KNEE = 0.75
"""Light up to this share of white is kept as it is. All that is brighter shares the rest."""

BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
DISPLAY_GAMMA = 2.4
TABLE_SIDE = 65


@cache
def tone_mapping(curve: int, primaries: int) -> Color3DLUT:
    """Return the filter that takes RGB in one of `HDR_CURVES` to BT.709."""
    levels = np.linspace(0, 1, TABLE_SIDE)
    signal = np.stack(np.meshgrid(levels, levels, levels, indexing="ij")[::-1], axis=-1)
    light = (_pq_nits(signal) if curve == PQ else _hlg_nits(signal)) / WHITE_NITS
    if primaries != BT709_PRIMARIES:
        light = (light @ BT2020_TO_BT709.T).clip(0)
    # All three channels are dimmed by one factor, which keeps the hue.
    peak = light.max(axis=-1, keepdims=True).clip(KNEE)
    excess = (peak - KNEE) / (1 - KNEE)
    light *= (KNEE + (1 - KNEE) * excess / (1 + excess)) / peak
    return Color3DLUT(TABLE_SIDE, (light ** (1 / DISPLAY_GAMMA)).astype(np.float32))


def _pq_nits(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    root = signal ** (1 / 78.84375)
    ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_nits(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the light of (..., 3) signals on the reference display, whose peak is 1,000 nits."""
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, bright)
    return 1000 * (scene @ BT2020_LUMINANCE)[..., None] ** 0.2 * scene
