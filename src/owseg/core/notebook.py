"""What a notebook shows of `Instances`: a picture of the masks, and a table of measurements."""

from base64 import b64encode
from dataclasses import replace
from html import escape
from io import BytesIO

import numpy as np
from PIL import Image

from owseg.core.instances import Instances
from owseg.core.overlay import draw_overlay, fitted_size

SIDE = 640
MOST_ROWS = 20
BACKGROUND = (40, 40, 40)


def as_html(objects: Instances) -> str:
    """Draw all masks, and list the first ones. The numbers on the picture are their indices."""
    (height, width), listed = objects.masks.size, objects[:MOST_ROWS]
    numbers = [str(i) if i < len(listed) else "" for i in range(len(objects))]
    canvas = Image.new("RGB", fitted_size((width, height), SIDE), BACKGROUND)
    numbered = replace(objects, categories=np.array(numbers) if len(numbers) > 1 else None)
    draw_overlay(canvas, numbered, SIDE).save(picture := BytesIO(), "PNG")
    encoded = b64encode(picture.getvalue()).decode()
    table = {"": np.arange(len(listed))} | listed.measure()
    columns = (column.tolist() for column in table.values())
    rows = [_row("th", tuple(table)), *(_row("td", row) for row in zip(*columns, strict=True))]
    more = f", of which the first {MOST_ROWS} are listed" if len(objects) > MOST_ROWS else ""
    return (
        f'<img alt="The masks" src="data:image/png;base64,{encoded}">'
        f"<p>Objects: {len(objects)} in {width} x {height} pixels{more}.</p>"
        f"<table>{''.join(rows)}</table>"
    )


def _row(tag: str, values: tuple[object, ...]) -> str:
    texts = (f"{each:.2f}" if isinstance(each, float) else str(each) for each in values)
    return f"<tr>{''.join(f'<{tag}>{escape(text)}</{tag}>' for text in texts)}</tr>"
