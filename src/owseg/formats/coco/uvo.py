"""UVO's video annotations, which are in YouTube-VIS's format. Each frame is an image."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED, Annotation
from owseg.formats.coco.dataset import category_names, usual_folders
from owseg.formats.coco.objects import read_segmentation
from owseg.formats.listing import Entry, Listing, stated_names
from owseg.formats.records import Problems, id_text, image_size

Shape = tuple[str, str, bool, Any]
"""A record, its label, whether it is a crowd, and its segmentation in one frame."""


def is_videos(content: Any) -> bool:
    keys = ("videos", "annotations")
    return (
        isinstance(content, dict)
        and "images" not in content
        and all(isinstance(content.get(key), list) for key in keys)
    )


def read_videos(path: Path, content: dict[str, Any]) -> Listing:
    names = category_names(content, path)
    listing = Listing(
        "uvo-video", path, usual_folders(path, content), categories=tuple(names.values())
    )
    videos: dict[str, tuple[list[tuple[str, ...]], Size]] = {}
    for position, video in enumerate(content["videos"]):
        with listing.problems.reading(path, f"videos[{position}]"):
            frames = [stated_names(name) for name in video["file_names"]]
            videos[id_text(video["id"])] = frames, image_size(video["height"], video["width"])
    shapes: dict[tuple[str, int], list[Shape]] = defaultdict(list)
    for position, record in enumerate(content["annotations"]):
        with listing.problems.reading(path, f"annotations[{position}]"):
            if (video_id := id_text(record["video_id"])) not in videos:
                raise ValueError(f"its video {video_id} is not among the file's videos")
            masks, count = record["segmentations"], len(videos[video_id][0])
            if len(masks) != count:
                raise ValueError(f"it has {len(masks)} segmentations, but its video {count} frames")
            label = names.get(str(record.get("category_id")), UNNAMED)
            for frame in (frame for frame, mask in enumerate(masks) if mask):
                where = f"annotations[{position}], frame {frame}"
                shapes[video_id, frame].append(
                    (where, label, bool(record.get("iscrowd")), masks[frame])
                )
    listing.entries = [
        Entry(f"{video_id}/{frame}", own, size, path, partial(_load, path, shapes[video_id, frame]))
        for video_id, (frames, size) in videos.items()
        for frame, own in enumerate(frames)
        if (video_id, frame) in shapes
    ]
    if bare := sum(len(frames) for frames, _ in videos.values()) - len(listing.entries):
        listing.notes.append(f"{bare} frames have no mask, and are left out as not annotated.")
    return listing


def _load(path: Path, shapes: list[Shape], size: Size, problems: Problems) -> list[Annotation]:
    annotations = []
    for where, label, is_crowd, mask in shapes:
        with problems.reading(path, where):
            annotations.append(
                Annotation(read_segmentation(mask, size), label, where, is_crowd=is_crowd)
            )
    return annotations
