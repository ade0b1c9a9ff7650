"""Several overlays of one photo, side by side under their titles."""

import math
from collections.abc import Mapping

from PIL import Image, ImageDraw

from owseg.core.instances import Instances
from owseg.viewer.overlay import draw_overlay

COLUMNS = 3
PANEL_SIDE = 640
TITLE_HEIGHT = 28
GAP = 8


def draw_panels(photo: Image.Image, panels: Mapping[str, Instances]) -> Image.Image:
    """Draw each set of masks on its own copy of the photo, in rows of three."""
    overlays = [draw_overlay(photo, objects, PANEL_SIDE) for objects in panels.values()]
    # A narrow photo still leaves room for its title.
    width, height = max(overlays[0].width, PANEL_SIDE // 2) + GAP, overlays[0].height + TITLE_HEIGHT
    rows = math.ceil(len(panels) / COLUMNS)
    sheet = Image.new("RGB", (width * min(len(panels), COLUMNS) - GAP, height * rows), "white")
    pen = ImageDraw.Draw(sheet)
    for place, ((title, objects), overlay) in enumerate(zip(panels.items(), overlays, strict=True)):
        left, top = place % COLUMNS * width, place // COLUMNS * height
        pen.text((left + 4, top + 4), f"{title} ({len(objects)})", "black", font_size=18)
        sheet.paste(overlay, (left, top + TITLE_HEIGHT))
    return sheet
