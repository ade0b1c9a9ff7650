"""From the addresses in a Label Studio task to the names of its photos."""

import base64
import re
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from owseg.core.images import SUFFIXES
from owseg.formats.listing import tails

UPLOAD = re.compile(r"(?:.*/)?upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)")
"""An upload gets eight hex digits in front of its name, and underscores for its spaces."""


def photos_in(data: dict[str, Any]) -> dict[str, list[str]]:
    """Return the paths of a task's photos by their key. An <Image valueList> has several."""
    found = {}
    for key, value in data.items():
        addresses = value if isinstance(value, list) else [value]
        paths = [path_of(each) if isinstance(each, str) else "" for each in addresses]
        if key != "file_name" and paths and all(map(_is_photo, paths)):
            found[key] = paths
    if not found and isinstance(data.get("file_name"), str):
        return {"file_name": [data["file_name"]]}
    return found


def original_name(path: str) -> str:
    """Return the name that an upload had on its owner's disk, or "" for any other path."""
    return match[1] if (match := UPLOAD.fullmatch(path)) else ""


def names_for(path: str, has_namesake: bool) -> tuple[str, ...]:
    """Return the names to look for a photo under.

    Args:
        has_namesake: whether another upload had the same original name, which is then not used.
    """
    original = "" if has_namesake else original_name(path)
    names = (original, *tails(path), original.replace("_", " "))
    return tuple(dict.fromkeys(filter(None, names)))


def _is_photo(path: str) -> bool:
    return PurePosixPath(path).suffix.lower() in SUFFIXES


def path_of(address: str) -> str:
    """Return the path within an upload, a local file's address, a URL or a cloud storage key."""
    if match := re.search(r"[?&]fileuri=([^&]+)", address):
        # The server's proxy for cloud storage holds the real address in base64.
        return path_of(base64.urlsafe_b64decode(unquote(match[1]) + "==").decode())
    if match := re.search(r"[?&](?:d|filepath)=(.+)", address):
        path = unquote(match[1])
    elif re.match(r"https?://[^[]|/data/", address):
        path = unquote(urlsplit(address).path)
    elif match := re.match(r"(?:s3|gs|azure-blob)://[^/]*(.*)", address):
        path = match[1]  # An object's key is not quoted.
    else:
        path = unquote(address)
    return path.replace("\\", "/").lstrip("/")
