"""Several overlays of one photo, side by side under their titles."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from owseg.core.instances import Instances
from owseg.core.overlay import draw_overlay

COLUMNS = 3
PANEL_SIDE = 640
TITLE_HEIGHT = 28
GAP = 8

Panels = Mapping[str, Instances | NDArray[np.float32]]
"""Masks, or a map from 0 to 1 that covers the photo, by title."""


def draw_panels(photo: Image.Image, panels: Panels) -> Image.Image:
    """Draw each set of masks on its own copy of the photo, in rows of three."""
    overlays = [_panel(photo, content) for content in panels.values()]
    # A narrow photo still leaves room for its title.
    width, height = max(overlays[0].width, PANEL_SIDE // 2) + GAP, overlays[0].height + TITLE_HEIGHT
    rows = math.ceil(len(panels) / COLUMNS)
    sheet = Image.new("RGB", (width * min(len(panels), COLUMNS) - GAP, height * rows), "white")
    pen = ImageDraw.Draw(sheet)
    for i, ((title, content), overlay) in enumerate(zip(panels.items(), overlays, strict=True)):
        left, top = i % COLUMNS * width, i // COLUMNS * height
        count = f" ({len(content)})" if isinstance(content, Instances) else ""
        pen.text((left + 4, top + 4), title + count, "black", font_size=18)
        sheet.paste(overlay, (left, top + TITLE_HEIGHT))
    return sheet


def _panel(photo: Image.Image, content: Instances | NDArray[np.float32]) -> Image.Image:
    if isinstance(content, Instances):
        return draw_overlay(photo, content, PANEL_SIDE)
    shown = photo.copy()
    shown.thumbnail((PANEL_SIDE, PANEL_SIDE))
    grey = Image.fromarray(np.rint(255 * content).astype(np.uint8))
    return grey.resize(shown.size, Image.Resampling.BILINEAR)
