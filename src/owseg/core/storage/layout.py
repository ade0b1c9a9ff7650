"""The names within a folder of results."""

import re
from pathlib import Path, PurePosixPath
from unicodedata import normalize

INSTANCES = "instances.json"
PAGE = "index.html"
PAGE_FILES = "viewer"
OVERLAYS = "overlays"
STAGES = "stages"
VIDEOS = "overlay-videos"
FRAMES = "video-frames"
PROGRESS = ".owseg-progress"
STATE = ".owseg"
STORE = "store"

MARKER = ".owseg-output"
"""A file that keeps a folder of our pictures from being taken for photos.

`OVERLAYS` holds nothing but overlays, and is known from the record of written files.
"""


def marked(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MARKER).touch()
    return folder


def shown_name(name: str, root: Path | None) -> str:
    """Shorten a name whose way from `root` leads through the top of the file system.

    It would spell out an absolute path, so only the photo's own folder is kept.
    """
    parts = PurePosixPath(name).parts
    if root is None or parts.count("..") < len(root.parents):
        return name
    return "/".join(part for part in parts[-2:] if part != "..")


class FreeNames:
    """Assigns each image a relative path that stays in a folder and collides on no file system.

    a.jpg and a.png collide too, since both become a.txt, and CVAT tells frames apart by stem.
    """

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, name: str) -> PurePosixPath:
        path = first = _contained(name)
        copy = 1
        while (key := normalize("NFC", str(path.parent / path.stem)).casefold()) in self._taken:
            copy += 1
            path = first.with_name(f"{first.stem}-{copy}{first.suffix}")
        self._taken.add(key)
        return path


def _contained(name: str) -> PurePosixPath:
    """Drop the root, drives and `..` from a path, on Windows as elsewhere."""
    pieces = re.split(r"[/\\]", name.replace("\0", ""))
    parts = (re.sub(r"^[A-Za-z]:|^\w+:$", "", part) for part in pieces)
    path = PurePosixPath(*(part for part in parts if part.strip(". ")))
    if not path.stem.strip(". "):  # Without its suffix, "...jpg" would name the parent folder.
        return path.parent / f"image{path.suffix}"
    return path
