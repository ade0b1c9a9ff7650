"""The static page that `predict` and `view` write."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from os import fsencode
from pathlib import Path, PurePosixPath
from string import Template
from typing import Any
from urllib.parse import quote

from PIL import Image

from owseg.core.instances import Instances
from owseg.core.layout import OVERLAYS, PAGE, PAGE_FILES, STAGES, FreeNames, marked
from owseg.viewer.overlay import draw_overlay
from owseg.viewer.panels import draw_panels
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


class Gallery:
    """Saves each prediction's pictures as it comes, and the page at the end."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._names = folder, FreeNames()
        self.images: list[dict[str, Any]] = []

    def add(
        self,
        name: str,
        photo: Image.Image,
        objects: Instances,
        stages: Mapping[str, Instances] | None = None,
    ) -> None:
        """Draw the objects of the image with the relative path `name`, and any stages."""
        file, number = self._names.take(name).with_suffix(".jpg"), len(self.images)
        links = {"overlay": self._save(draw_overlay(photo, objects), OVERLAYS, file)}
        if stages:
            marked(self._folder / STAGES)
            links["stages"] = self._save(draw_panels(photo, stages), STAGES, file)
        figures = write_sheet(marked(self._folder / PAGE_FILES), number, photo, None, [objects])
        self.images.append({"name": name, "number": number, "links": links} | figures)

    def write(self, failures: Sequence[str]) -> None:
        write_page(self._folder, "Model-labelled by owseg", ["predictions"], self.images, failures)

    def _save(self, picture: Image.Image, home: str, file: PurePosixPath) -> str:
        path = self._folder / home / file
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90)
        return quote(fsencode(home / file))
