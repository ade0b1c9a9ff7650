"""Laying a transparent picture on a background against which it can be seen."""

import numpy as np
from PIL import Image

BACKGROUNDS = (255, 0, 128)
"""White, black and grey, in the order in which they are tried."""

LEAST_CONTRAST = 24
MOST_OUTLINE_LOST = 0.05
FAINTEST_ALPHA = 32
SURVEY_SIDE = 1024


def flatten(image: Image.Image) -> Image.Image:
    """Return an image that has transparency as RGB.

    An alpha that is faint everywhere is a mask of 0 and 1, or was never filled in. It is
    strengthened, since the picture would otherwise vanish on any background.
    """
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    alpha = image.getchannel("A")
    peak = int(np.max(alpha.getextrema()))
    if peak == 0 and image.getcolors(1) is None:
        return image.convert("RGB")
    if 0 < peak < FAINTEST_ALPHA:
        alpha = alpha.point(lambda value: min(255, value * 255 // peak))
    flat = Image.new("RGB", image.size, (_background(image, peak),) * 3)
    flat.paste(image, mask=alpha)
    return flat


def _background(image: Image.Image, peak_alpha: int) -> int:
    """Choose the first grey level against which nearly all of the picture's outline shows."""
    size = min(image.width, SURVEY_SIDE), min(image.height, SURVEY_SIDE)
    pixels = np.asarray(image.resize(size, Image.Resampling.NEAREST))
    is_solid = pixels[..., 3] > peak_alpha // 2
    around = np.pad(is_solid, 1, constant_values=True)
    is_inner = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
    outline = pixels[is_solid & ~is_inner, :3].astype(int)
    lost = [(np.abs(outline - level) < LEAST_CONTRAST).all(axis=1).sum() for level in BACKGROUNDS]
    return BACKGROUNDS[np.argmin(np.maximum(lost, MOST_OUTLINE_LOST * len(outline)))]
