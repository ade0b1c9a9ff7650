"""The static page that `predict` and `view` write."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from PIL import Image

from owseg.core.instances import Instances
from owseg.core.overlay import draw_overlay
from owseg.core.storage.layout import MARKER, OVERLAYS, PAGE, STAGES
from owseg.core.units import PixelScale
from owseg.viewer.panels import Panels, draw_panels
from owseg.viewer.sheets import as_jpeg, draw_sheet

_HERE = Path(__file__).parent

MODULES = ("dom.js", "stage.js", "modes.js", "sizes.js", "page.js")
"""The page's scripts, each after those that it imports."""
MOST_FAILURES_SHOWN = 20

WORD_START = r"""(?<![^\s'"(])"""
FOLDER_NAME = r"""(?:(?![,:]\s)[^/\\\n])*[^/\\\s'"(]"""
FOLDERS_OF_A_PATH = re.compile(rf"{WORD_START}(?:\w:)?[/\\]+(?=\S)(?:{FOLDER_NAME}[/\\]+)*")
"""The start of an absolute path in a sentence, up to its last name. Folders may contain spaces."""


def write_page(
    folder: Path,
    title: str,
    results: Sequence[str],
    images: Sequence[dict[str, Any]],
    failures: Sequence[str],
    root: Path | None = None,
    skipped: int | None = None,
) -> None:
    """Write the page. People pass it on, so it shows no absolute path.

    Args:
        results: a name for each set of predictions.
        images: each one's `name`, `number`, any `links`, and the figures from `draw_sheet`.
        failures: a message for each file that was skipped.
        root: the absolute folder from which the messages' paths are shown.
        skipped: how many images were left out, if that is not one for each message.
    """
    index = {
        "results": [_shown_name(name) for name in results],
        "images": [image | {"name": _shown_name(image["name"])} for image in images],
        "failures": [_without_folders(each, root) for each in failures[:MOST_FAILURES_SHOWN]],
        "unlisted": max(len(failures) - MOST_FAILURES_SHOWN, 0),
        "skipped": len(failures) if skipped is None else skipped,
    }
    page = Template(_joined("page.html")).substitute(
        title=escape(title),
        # With no "<" left, no name can end the script that holds it.
        index=json.dumps(index, separators=(",", ":")).replace("<", "\\u003c"),
        style=_joined("shared.css", "page.css"),
        # A page that is opened from disk cannot import, so its modules are joined into one.
        script=re.sub(r"(?m)^import [^;]*;\n", "", _joined(*MODULES)),
    )
    (folder / PAGE).write_text(page, encoding="utf-8", errors="replace")


def _joined(*names: str) -> str:
    return "\n".join((_HERE / name).read_text(encoding="utf-8") for name in names)


def _shown_name(name: str) -> str:
    if re.match(r"[/\\]|\w+:[/\\]", name):
        return re.split(r"[/\\]", name)[-1]
    return re.sub(r"^(\.\./)+", "", name)


def _without_folders(message: str, root: Path | None) -> str:
    """Make the paths in a message relative to `root`, and cut other absolute ones to a name."""
    for level, folder in enumerate([root, *root.parents][:-1] if root else ()):
        start = WORD_START + re.escape(str(folder))
        message = re.sub(start + re.escape(os.sep), "", message)
        message = re.sub(start + r"(?=[,.:]?(\s|$))", "/".join([".."] * level) or ".", message)
    return FOLDERS_OF_A_PATH.sub("", message)


def draw_pictures(
    number: int, name: str, photo: Image.Image, objects: Instances, stages: Panels | None = None
) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Draw a prediction's sheet, and its overlay and any stages under `name`.

    Returns:
        The files by their names in the output, and what the page says of the image.
    """
    files, figures = draw_sheet(number, photo, None, [objects])
    paths = {"overlay": f"{OVERLAYS}/{name}"}
    files[paths["overlay"]] = as_jpeg(draw_overlay(photo, objects), 90)
    if stages:
        paths["stages"] = f"{STAGES}/{name}"
        files[paths["stages"]] = as_jpeg(draw_panels(photo, stages), 90)
        files[f"{STAGES}/{MARKER}"] = b""
    links = {text: quote(os.fsencode(path)) for text, path in paths.items()}
    return files, {"number": number, "links": links} | figures


def ids_and_unit(ids: Sequence[int], scale: PixelScale) -> dict[str, Any]:
    """Return what the page needs to number and size an image's objects as the tables do."""
    about = {"firstId": ids[0]} if ids else {}
    return about | ({} if scale.unit == "px" else {"unit": scale.unit, "pixelArea": scale.area})


def save_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
