"""COCO dataset files, which LVIS and UVO's frames share."""

import json
import marshal
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from owseg.core.instances import UNTRACKED
from owseg.core.sample import FramePosition
from owseg.core.storage.files import relative_path
from owseg.core.storage.layout import INSTANCES
from owseg.core.types import Size
from owseg.formats.annotations import Annotation, around_turned_box, read_track_id
from owseg.formats.coco.objects import coco_annotations, read_outline, track_id_of
from owseg.formats.listing import Entry, Listing, above, split_named, stated_names
from owseg.formats.records import Problems, id_text, image_size, number, optional_score, reading
from owseg.formats.writing import Export, JsonStream, Picture

NO_TRACK = (None, "", -1, "-1")
"""The ways in which files say that an object is in no track."""


class Packed(NamedTuple):
    """An annotation as bytes, in a fifth of the memory that its polygons take as lists."""

    image_id: Any
    id: Any
    category_id: Any
    record: bytes


def pack(record: dict[str, Any]) -> Any:
    """Pack each annotation as soon as it is parsed. It is an `object_hook` for `json`."""
    if "image_id" in record and "segmentation" in record:
        try:
            ids = record["image_id"], record.get("id"), record.get("category_id")
            return Packed(*ids, marshal.dumps(record))
        except ValueError:  # It holds a packed record, and so is no plain annotation.
            pass
    return record


def is_dataset(content: Any) -> bool:
    keys = ("images", "annotations")
    return isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)


def read_coco(path: Path, content: dict[str, Any]) -> Listing:
    listing = Listing("coco", path, usual_folders(path, content))
    names = listing.set_classes(*_class_table(content, path))
    images = read_images(content, path, listing.problems)
    found: dict[str, list[tuple[int, Any]]] = {image_id: [] for image_id in images}
    for position, record in enumerate(content["annotations"]):
        if isinstance(record, Packed) and (own := found.get(str(record.image_id))) is not None:
            own.append((position, record.record))
            continue
        with listing.problems.reading(path, f"annotations[{position}]"):
            record = marshal.loads(record.record) if isinstance(record, Packed) else record
            if (image_id := id_text(record["image_id"])) not in found:
                raise ValueError(f"its image {image_id} is not among the file's images")
            found[image_id].append((position, record))
    ids = Counter(
        str(each.id)
        for each in content["annotations"]
        if isinstance(each, Packed) and each.id is not None
    )
    if repeats := ids.total() - len(ids):
        cause = f"{repeats} repeat an id, such as {ids.most_common(1)[0][0]}. All are kept"
        listing.problems.warn(path, "annotations", cause)
    tool = _tool_that_flags_rle(content)
    states, frames = _image_states(content), _frame_positions(content)
    for image_id, image in images.items():
        load = partial(_load, path, found[image_id], names, tool)
        split, is_finished = states[image_id]
        if tool == "CVAT":  # Corrected masks come back from it with their scores.
            is_finished = True
        listing.entries.append(
            Entry(image_id, *image, path, load, split, is_finished, frame=frames.get(image_id))
        )
    return listing


def _class_table(content: dict[str, Any], path: Path) -> tuple[dict[str, str], set[str]]:
    """Return the classes' names by id, and the ids in use. Without categories, ids are names."""
    stated = (
        each.category_id if isinstance(each, Packed) else each.get("category_id")
        for each in content["annotations"]
        if isinstance(each, Packed | dict)
    )
    ids = {each for each in stated if isinstance(each, int | float | str)}
    used = {id_text(each) for each in ids if not isinstance(each, float) or each.is_integer()}
    return category_names(content, path) or {each: each for each in sorted(used - {""})}, used


def _image_states(content: dict[str, Any]) -> dict[str, tuple[str, bool | None]]:
    """Return what our own keys say of each image: its split, and whether it is finished."""
    states = {}
    for record in content["images"]:
        with suppress(LookupError, TypeError, ValueError):  # `read_images` reports a faulty one.
            image_id, finished = id_text(record["id"]), record.get("finished")
            split = split_named(str(record.get("split", "")))
            states[image_id] = split, finished if isinstance(finished, bool) else None
    return states


def _frame_positions(content: dict[str, Any]) -> dict[str, FramePosition]:
    """Read the places of frames, in the keys that TAO, MOTChallenge's converters and we write."""
    videos = content["videos"] if isinstance(content.get("videos"), list) else []
    stated = {}
    for each in videos:
        with suppress(LookupError, TypeError, ValueError):
            stated[id_text(each["id"])] = each
    positions, counts = {}, Counter[str]()
    owners: dict[str, str] = {}
    for record in content["images"]:
        with suppress(LookupError, TypeError, ValueError):  # Other images are no frames.
            image_id, video_id = id_text(record["id"]), id_text(record["video_id"])
            video = stated.get(video_id, {})
            name = str(video.get("name") or video.get("file_name") or video_id)
            if owners.setdefault(name, video_id) != video_id:
                name = f"{name} #{video_id}"
            index, seconds = counts[video_id], None
            with suppress(ValueError):
                index = int(id_text(record.get("frame_id", record.get("frame_index"))))
            with suppress(ValueError):
                seconds = number(record.get("time"), "time")
            positions[image_id] = FramePosition(name, index, seconds)
            counts[video_id] += 1
    return positions


def category_names(content: dict[str, Any], path: Path) -> dict[str, str]:
    with reading(path, "categories"):
        kinds = content.get("categories") or ()
        return {id_text(k["id"]): "" if k["name"] is None else str(k["name"]) for k in kinds}


def read_images(
    content: dict[str, Any], path: Path, problems: Problems
) -> dict[str, tuple[tuple[str, ...], Size | None]]:
    """Return each image's names and size, by its id."""
    images: dict[str, tuple[tuple[str, ...], Size | None]] = {}
    for position, record in enumerate(content["images"]):
        with problems.reading(path, f"images[{position}]"):
            image_id = id_text(record["id"])
            # Labelling tools write 0 or null for a size that they did not look up.
            stated = record.get("height"), record.get("width")
            image = _names(record), image_size(*stated) if any(stated) else None
            if images.setdefault(image_id, image) != image:
                raise ValueError(f"another image has its id, {image_id}")
    return images


def usual_folders(path: Path, content: dict[str, Any]) -> list[Path]:
    here, stem, higher = path.parent, path.stem, above(path.parent, 1)[-1]
    split = stem.rpartition("_")[2]  # instances_val2017.json belongs with val2017/.
    info = content["info"] if isinstance(content.get("info"), dict) else {}
    folders = (info.get("image_folder"), info.get("frame_folder"))
    stated = [here / folder for folder in folders if isinstance(folder, str)]
    beside = [here / stem, here / split, here / "images" / split, here / "images"]
    beside += [here / "data", here]  # FiftyOne keeps its photos in data/.
    return [*stated, *beside, higher / split, higher / "images" / split, higher / "images", higher]


def _names(record: dict[str, Any]) -> tuple[str, ...]:
    names = stated_names(record["file_name"]) if record.get("file_name") else ()
    if record.get("coco_url"):
        *folders, name = record["coco_url"].split("/")
        names += ("/".join([*folders[-1:], name]), name)
    return tuple(dict.fromkeys(names))


def _tool_that_flags_rle(content: dict[str, Any]) -> str:
    """Name the file's writer, if it is one that sets `iscrowd` on every RLE mask."""
    if content.get("licenses") == [{"name": "", "id": 0, "url": ""}]:
        return "CVAT"
    kinds = content.get("categories") or ()
    return (
        "supervision"
        if any(kind.get("supercategory") == "common-objects" for kind in kinds)
        else ""
    )


def _load(
    path: Path,
    records: list[tuple[int, Any]],
    names: dict[str, str],
    tool: str,
    size: Size,
    problems: Problems,
) -> list[Annotation]:
    annotations = []
    for position, stored in records:
        record = marshal.loads(stored) if isinstance(stored, bytes) else stored
        with problems.reading(path, where := f"annotations[{position}]"):
            if cause := _what_is_no_outline(record):
                problems.leave_out(path, where, cause)
                record = record | {"bbox": None} if _has_angle(record) else record
                if not record.get("segmentation") and not record.get("bbox"):
                    continue
            annotation = _annotation(record, names, tool, where, size)
            if annotation.counts and _has_short_polygon(record["segmentation"]):
                problems.leave_out(path, where, "a polygon of under three points has no area")
            if annotation.track_id == UNTRACKED and track_id_of(record) not in NO_TRACK:
                problems.leave_out(path, where, "a track id is no whole number under 10^18")
            annotations.append(annotation)
    return annotations


def _what_is_no_outline(record: dict[str, Any]) -> str:
    if _has_angle(record):
        return "a box with an angle is no outline"
    if isinstance(keypoints := record.get("keypoints"), list) and any(keypoints):
        return "a pose's set of keypoints is no outline"
    if "caption" in record and not record.get("segmentation"):
        return "a caption is no outline"
    return ""


def _has_angle(record: dict[str, Any]) -> bool:
    """Tools disagree on where such a box starts and which way it turns."""
    return isinstance(record.get("bbox"), list) and len(record["bbox"]) == 5


def _has_short_polygon(segmentation: Any) -> bool:
    rings = segmentation if isinstance(segmentation, list) else []
    return any(isinstance(ring, list) and len(ring) < 6 and np.size(ring) < 6 for ring in rings)


def _annotation(
    record: dict[str, Any], names: dict[str, str], tool: str, where: str, size: Size
) -> Annotation:
    kind = "" if record.get("category_id") is None else id_text(record["category_id"])
    if kind and kind not in names:
        raise ValueError(f"its category {kind} is not among the file's categories")
    counts, box = read_outline(record, size)
    is_crowd = number(record.get("iscrowd") or 0, "iscrowd") != 0
    attributes = record["attributes"] if isinstance(record.get("attributes"), dict) else {}
    if box and not counts and attributes.get("rotation"):  # This is how CVAT turns a box.
        box = around_turned_box(box, number(attributes["rotation"], "rotation"))
    writer = tool or ("CVAT" if "occluded" in attributes else "")
    is_confirmed = attributes.get("is_crowd") in (True, "true")
    return Annotation(
        counts,
        names.get(kind, ""),
        where,
        box,
        is_crowd=is_crowd or is_confirmed,
        area=number(record.get("area") or 0, "area"),
        score=optional_score(record.get("score", attributes.get("score"))),
        flagged_by=writer if is_crowd and not is_confirmed else "",
        track_id=read_track_id(track_id_of(record)),
    )


class CocoWriter:
    """Streams a dataset file. Masks are written as they come, and not kept."""

    def __init__(self, folder: Path, export: Export, polygons: bool = False) -> None:
        self._export, self._polygons = export, polygons
        self._images: list[dict[str, Any]] = []
        self._finished: list[bool] = []
        self._has_scores = False
        self._video_ids: dict[tuple[str, str], int] = {}
        info, home = dict(export.info), (export.output or folder).resolve()
        if export.photos:
            info["image_folder"] = relative_path(export.photos.resolve(), home)
        if export.frames and export.frames != export.photos:
            info["frame_folder"] = relative_path(export.frames.resolve(), home)
        kinds = [{"id": i, "name": export.stated_name(label)} for label, i in export.ids.items()]
        head = json.dumps({"info": info, "licenses": [], "categories": kinds})
        self._stream = JsonStream(folder / INSTANCES, head[:-1] + ', "annotations": ')

    def add(self, picture: Picture) -> None:
        records = coco_annotations(picture, self._export, self._polygons, self._stream.count + 1)
        height, width = picture.objects.masks.size
        image = {"id": picture.number, "file_name": picture.name, "height": height, "width": width}
        if picture.id != str(picture.number):
            image["source_id"] = picture.id
        if picture.split:
            image["split"] = picture.split
        if picture.frame and picture.video:
            image["video_id"] = self._video_ids.setdefault(picture.video, len(self._video_ids) + 1)
            image["frame_id"] = picture.frame.number
            if picture.frame.seconds is not None:
                image["time"] = picture.frame.seconds
        self._images.append(image)
        self._finished.append(picture.is_finished)
        self._has_scores |= any("score" in record for record in records)
        self._stream.extend(records)

    def finish(self) -> None:
        # Scores make a file look like predictions, so any that a person has checked must say so.
        if self._has_scores and any(self._finished):
            for image, is_finished in zip(self._images, self._finished, strict=True):
                image["finished"] = is_finished
        tail: dict[str, Any] = {"images": self._images}
        if self._video_ids:
            tail["videos"] = [{"id": i, "name": name} for (name, _), i in self._video_ids.items()]
        self._stream.close(", " + json.dumps(tail)[1:])
