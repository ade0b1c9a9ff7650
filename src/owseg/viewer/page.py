"""A folder of overlays, and a static page to browse them."""

from collections.abc import Mapping, Sequence
from html import escape
from os import fsencode
from pathlib import Path, PurePosixPath
from string import Template
from urllib.parse import quote

from PIL import Image

from owseg.core.instances import Instances
from owseg.core.layout import OVERLAYS, PAGE, STAGES
from owseg.viewer.overlay import draw_overlay
from owseg.viewer.panels import draw_panels

_TEMPLATE = Path(__file__).with_name("page.html")


class Gallery:
    """Saves each overlay as it comes, and the page at the end."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._figures: list[str] = []
        self._files: set[str] = set()
        self._masks = 0

    def add(
        self,
        name: str,
        photo: Image.Image,
        objects: Instances,
        stages: Mapping[str, Instances] | None = None,
    ) -> None:
        """Draw the objects of the image with the relative path `name`, and any stages."""
        file = self._free_name(PurePosixPath(name))
        link = self._save(draw_overlay(photo, objects), OVERLAYS / file)
        more = ""
        if stages:
            more = f' <a href="{self._save(draw_panels(photo, stages), STAGES / file)}">stages</a>'
        self._figures.append(
            f'<figure><a href="{link}"><img src="{link}" loading="lazy" alt="{escape(name)}"></a>'
            f"<figcaption>{escape(name)} <span>{counted(len(objects), 'mask')}</span>"
            f"{more}</figcaption></figure>"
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

    def _save(self, picture: Image.Image, file: PurePosixPath) -> str:
        path = self._folder / file
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90)
        return quote(fsencode(file))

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
