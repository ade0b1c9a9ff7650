"""CVAT 1.1 for video, whose shapes name their frame only by its number."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from owseg.core.errors import InputError
from owseg.core.images import SUFFIXES
from owseg.core.storage.walk import files_under, naturally_sorted
from owseg.formats.listing import Listing
from owseg.formats.records import is_set, reading

EXPORT_AGAIN = 'Export it again as "CVAT for images".'


def tracks_to_images(root: Element, listing: Listing, images: Path | None) -> None:
    """Move each track's shapes to the image elements of their frames.

    Args:
        images: the photos' folder, if the user named one.
    """
    tracks, frames = root.findall("track"), defaultdict[int, list[Element]](list)
    if len({track.get("task_id") for track in tracks}) > 1:
        raise InputError(f"{listing.source} has tracks of several tasks. {EXPORT_AGAIN}")
    for track in tracks:
        with listing.problems.reading(listing.source, f"track {track.get('id')}"):
            for shape in track.iterfind("*[@frame]"):
                if not is_set(shape.get("outside")):  # Such a shape marks where the track ends.
                    shape.attrib = track.attrib | shape.attrib | {"track_id": track.get("id", "")}
                    frames[int(shape.attrib["frame"])].append(shape)
    elements = {image.get("id"): image for image in root.iterfind("image")}
    unnamed = sorted(frame for frame in frames if str(frame) not in elements)
    stated = {side.tag: side.text or "" for side in root.iterfind("meta//original_size/*")}
    if subset := tracks[0].get("subset"):
        stated["subset"] = subset
    folders = [images] if images else listing.folders
    for frame, name in _names(root, unnamed, folders, listing.source).items():
        elements[str(frame)] = SubElement(root, "image", stated, id=str(frame), name=name)
    for frame, shapes in frames.items():
        elements[str(frame)].extend(shapes)
    listing.notes.append(
        f"Its {len(tracks)} tracks are read as objects on {len(frames)} frames. "
        "Frames without a shape are left out."
    )


def _names(root: Element, frames: list[int], folders: list[Path], path: Path) -> dict[int, str]:
    """Return the photo of each frame number.

    A number is a place among the task's frames. Only the files that CVAT itself extracts from a
    video are sure to be named after it.
    """
    task = root.find("meta//mode/..")
    extracted = {frame: f"frame_{frame:06}" for frame in frames}
    if task is None or not frames:
        return extracted
    with reading(path, "meta"):
        step = re.search(r"step\s*=\s*(\d+)", task.findtext("frame_filter") or "")
        start, stride = int(task.findtext("start_frame") or 0), int(step[1]) if step else 1
        numbers = range(start, start + stride * int(task.findtext("size") or 0), stride)
        count = len(numbers)
    photos = next(filter(None, map(_photos, folders)), [])
    is_video = task.findtext("mode") != "annotation"
    if len(photos) != count or not all(frame in numbers for frame in frames):
        if is_video:
            return extracted
        raise InputError(
            f"{path} knows its {count} photos only by number, and {len(photos)} are found. "
            'Pass a folder of exactly those as `images`, or export it as "CVAT for images".'
        )
    if not is_video and photos != sorted(photos):
        raise InputError(
            f"{path} knows its photos only by number, and does not say whether they were sorted "
            f"as text or as numbers. {EXPORT_AGAIN}"
        )
    return {frame: photos[numbers.index(frame)] for frame in frames}


def _photos(folder: Path) -> list[str]:
    files = (file for file in files_under(folder) if file.suffix.lower() in SUFFIXES)
    return naturally_sorted([file.relative_to(folder).as_posix() for file in files])
