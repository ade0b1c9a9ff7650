"""A folder of overlays, and a static page to browse them."""

from collections.abc import Sequence
from html import escape
from os import fsencode
from pathlib import Path, PurePosixPath
from string import Template
from urllib.parse import quote

from PIL import Image

from owseg.core.instances import Instances
from owseg.viewer.overlay import draw_overlay

PAGE = "index.html"
OVERLAYS = "overlays"

_TEMPLATE = Path(__file__).with_name("page.html")


class Gallery:
    """Saves each overlay as it comes, and the page at the end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._figures: list[str] = []
        self._files: set[str] = set()
        self._masks = 0

    def add(self, name: str, photo: Image.Image, objects: Instances) -> None:
        """Draw the objects of the image with the relative path `name`."""
        file = self._free_name(PurePosixPath(OVERLAYS, name))
        path = self._folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        draw_overlay(photo, objects).save(path, quality=90)
        link = quote(fsencode(file))
        self._figures.append(
            f'<figure><a href="{link}"><img src="{link}" loading="lazy" alt="{escape(name)}"></a>'
            f"<figcaption>{escape(name)} <span>{counted(len(objects), 'mask')}</span>"
            "</figcaption></figure>"
        )
        self._masks += len(objects)

    def write(self, failures: Sequence[str]) -> None:
        """Write the page, with a message for each file that was skipped."""
        page = Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
            summary=f"{counted(self._masks, 'mask')} in {counted(len(self._figures), 'image')}",
            failures="".join(f"<li>Skipped: {escape(message)}</li>" for message in failures),
            figures="\n".join(self._figures),
        )
        (self._folder / PAGE).write_text(page, encoding="utf-8", errors="replace")

    def _free_name(self, path: PurePosixPath) -> PurePosixPath:
        """Name the overlay after its photo, and a.png's differently from a.jpg's or A.jpg's."""
        file, copy = path.with_suffix(".jpg"), 1
        while str(file).casefold() in self._files:
            copy += 1
            file = path.with_name(f"{path.stem}-{copy}.jpg")
        self._files.add(str(file).casefold())
        return file


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
