"""The static page that `predict` and `view` write."""

import json
from collections.abc import Sequence
from html import escape
from os import fsencode
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from PIL import Image

from owseg.core.instances import Instances
from owseg.core.layout import OVERLAYS, PAGE, PAGE_FILES, STAGES, marked
from owseg.viewer.overlay import draw_overlay
from owseg.viewer.panels import Panels, draw_panels
from owseg.viewer.sheets import write_sheet

_HERE = Path(__file__).parent


def write_page(
    folder: Path,
    title: str,
    results: Sequence[str],
    images: Sequence[dict[str, Any]],
    failures: Sequence[str],
) -> None:
    """Write the page, whose images' sheets are in place.

    Args:
        results: a name for each set of predictions.
        images: each one's `name`, `number`, any `links`, and what `write_sheet` gave.
        failures: a message for each file that was skipped.
    """
    index = {"results": results, "images": images, "failures": failures}
    page = Template((_HERE / "page.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        # With no "<" left, no name can end the script that holds it.
        index=json.dumps(index, separators=(",", ":")).replace("<", "\\u003c"),
        script=(_HERE / "page.js").read_text(encoding="utf-8"),
    )
    (folder / PAGE).write_text(page, encoding="utf-8", errors="replace")


def save_pictures(
    folder: Path,
    number: int,
    file: str,
    photo: Image.Image,
    objects: Instances,
    stages: Panels | None = None,
) -> dict[str, Any]:
    """Save a prediction's overlay and any stages as `file`, and give what the page needs of it."""

    def save(picture: Image.Image, home: str) -> str:
        path = folder / home / file
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90)
        return quote(fsencode(f"{home}/{file}"))

    links = {"overlay": save(draw_overlay(photo, objects), OVERLAYS)}
    if stages:
        marked(folder / STAGES)
        links["stages"] = save(draw_panels(photo, stages), STAGES)
    figures = write_sheet(marked(folder / PAGE_FILES), number, photo, None, [objects])
    return {"number": number, "links": links} | figures
