"""Writing YOLO-seg, with list files that keep the training and validation photos apart."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass
from os import fsencode
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import yaml

from owseg.core.progress import log
from owseg.core.storage.files import sha256_of
from owseg.core.storage.layout import FreeNames
from owseg.formats.listing import SPLITS
from owseg.formats.polygons import one_polygon
from owseg.formats.tools.yolo import UNUSED
from owseg.formats.writing import Export, Picture, placed

MOST_UNUSED = 1000


def yolo_ids(ids: dict[str, int]) -> dict[str, int]:
    """Count from 0 where COCO counts from 1. Ids that lie too far apart are closed up."""
    first = min(1, *ids.values())
    if max(ids.values()) - first >= len(ids) + MOST_UNUSED:
        return {label: i for i, label in enumerate(sorted(ids, key=ids.__getitem__))}
    return {label: class_id - first for label, class_id in ids.items()}


@dataclass(frozen=True)
class _Photo:
    """A photo to list.

    Attributes:
        split: the source's, or empty.
        draw: from 0 to 1, by a hash of its name, or of its video's.
        content: the same for copies of one photo.
        video: the same for the frames of one video.
    """

    line: str
    split: str
    draw: float
    content: str
    video: tuple[str, str] | None


class YoloWriter:
    """An object is one ring, with pieces and holes bridged. A score would break YOLO's readers."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._export, self._names = folder, export, FreeNames()
        self._ids = yolo_ids(export.ids)
        if len({export.ids[label] - i for label, i in self._ids.items()}) > 1:
            log.warning("The class ids lie too far apart for YOLO, and are closed up in data.yaml.")
        self._photos: list[_Photo] = []

    def add(self, picture: Picture) -> None:
        masks, lines = picture.objects.masks, []
        for label, crop in zip(picture.labels, masks.crops(), strict=True):
            ring = one_polygon(*crop, self._export.tolerance) / masks.size[::-1]
            line = "%d" + " %.6f" * ring.size + "\n"
            lines.append(line % (self._ids[label], *ring.ravel().tolist()))
        name = self._names.take(_listable(picture.file_name))
        placed(self._folder / "labels" / name.with_suffix(".txt")).write_text("".join(lines))
        picture.copy_photo(copy := self._folder / "images" / name)
        content = sha256_of(copy) if picture.photo else str(name)
        draw = _draw(picture.frame.video if picture.frame else picture.name)
        self._photos.append(_Photo(f"./images/{name}", picture.split, draw, content, picture.video))

    def finish(self) -> None:
        splits = _split(self._photos, self._export.val_share)
        _warn_of_leaks(self._photos, splits)
        config: dict[str, object] = {}
        has_video = any(photo.video for photo in self._photos)
        why = " A video stays in one split, so add another." if has_video else ""
        for split in SPLITS:
            lines = [photo.line for photo in self._photos if splits[photo] == split]
            if lines or split != "test":
                config[split] = f"{split}.txt"
                text = "".join(f"{line}\n" for line in lines)
                (self._folder / f"{split}.txt").write_bytes(fsencode(text))
            if not lines and split != "test":
                log.warning(
                    f"YOLO's {split}.txt is empty, and ultralytics needs a photo in it.{why}"
                )
        names = {i: self._export.stated_name(label) for label, i in self._ids.items()}
        config["names"] = {i: names.get(i, UNUSED.format(i)) for i in range(max(names) + 1)}
        (self._folder / "data.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def _listable(name: str) -> str:
    """Make a path that ultralytics reads back from a list.

    It looks for the labels at the path's last images/, and replaces every "./" in it.
    """
    *folders, file = re.split(r"[/\\]", " ".join(name.splitlines()).strip())
    return "/".join([*(each.rstrip(".") for each in folders if each.rstrip(".") != "images"), file])


def _draw(name: str) -> float:
    """Hash a photo's name without folders or suffix, which differ from one batch to the next."""
    stem = normalize("NFC", PurePosixPath(name).stem).casefold()
    return int.from_bytes(hashlib.sha256(fsencode(stem)).digest()[:6]) / 2**48


def _split(photos: list[_Photo], val_share: float) -> dict[_Photo, str]:
    """Keep the source's splits, and divide the other photos by their draws."""
    has_val = any(photo.split == "val" for photo in photos)
    kept = SPLITS if has_val else ("test",)
    splits = {photo: photo.split for photo in photos if photo.split in kept}
    free: list[list[_Photo]] = []
    for copies in _groups(photos):
        if stated := [splits[photo] for photo in copies if photo in splits]:
            splits |= {photo: stated[0] for photo in copies if photo not in splits}
        else:
            free.append(sorted(copies, key=lambda photo: photo.draw))
    free.sort(key=lambda copies: (copies[0].draw, copies[0].content))
    held_out = by_hash = sum(copies[0].draw < val_share for copies in free)
    if val_share and not has_val:
        # Photos that are all named alike, each in its own folder, have one draw.
        is_one_draw = bool(free) and free[0][0].draw == free[-1][0].draw
        held_out = max(1, round(val_share * len(free)) if is_one_draw else held_out)
    if "train" not in splits.values():
        held_out = min(held_out, len(free) - 1)
    if free and held_out != by_hash:
        log.warning(
            "A hash of the names would leave one of YOLO's splits empty, so a photo is moved. "
            "A larger batch may put it in the other split."
        )
    for position, copies in enumerate(free):
        splits |= dict.fromkeys(copies, "val" if position < held_out else "train")
    return splits


def _groups(photos: list[_Photo]) -> list[list[_Photo]]:
    """Group the photos that must share a split: the frames of a video, and copies of a photo.

    If all files are one picture, only names can divide them.
    """
    is_one_picture = len({photo.content for photo in photos}) == 1
    # Videos are not joined by a frame that they share, since many begin with a black one.
    videos = {photo.content: photo.video for photo in photos if photo.video}
    groups = defaultdict(list)
    for photo in photos:
        own = photo.draw if is_one_picture else videos.get(photo.content, photo.content)
        groups[photo.video or own].append(photo)
    return list(groups.values())


def _warn_of_leaks(photos: list[_Photo], splits: dict[_Photo, str]) -> None:
    trained = {photo.content for photo in photos if splits[photo] == "train"}
    if leaks := [
        photo for photo in photos if splits[photo] != "train" and photo.content in trained
    ]:
        log.warning(
            f"{len(leaks)} held-out photos, such as {leaks[0].line}, are copies of training photos."
        )
