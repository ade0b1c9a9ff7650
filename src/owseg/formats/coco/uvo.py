"""UVO: frames in COCO's format, or videos in YouTube-VIS's, of which each frame is an image."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from owseg.core.sample import FramePosition
from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED, Annotation, read_track_id
from owseg.formats.coco.dataset import category_names, is_dataset, read_coco, usual_folders
from owseg.formats.coco.objects import read_segmentation
from owseg.formats.listing import Entry, Listing, above, stated_names
from owseg.formats.records import Problems, id_text, image_size, is_set, optional_score
from owseg.formats.source import Source

FRAME_FOLDERS = ("uvo_videos_sparse_frames", "uvo_videos_dense_frames")
"""Where UVO's own script extracts the frames to."""

ListedVideo = tuple[list[tuple[str, ...]], Size]
"""The names of each frame, and the frames' size."""

Shape = tuple[Annotation, Any]
"""An object that has no mask yet, and its segmentation in one frame."""


def read_uvo(source: Source) -> Listing | None:
    path, content = source.path, source.json
    is_uvo = path.name.upper().startswith("UVO_")
    if _is_videos(content):
        listing = _read_videos(path, content)
    elif is_uvo and is_dataset(content):
        listing = read_coco(path, content)
    else:
        return None
    listing.folders += [home / name for home in above(path.parent, 1) for name in FRAME_FOLDERS]
    if is_uvo:  # The videos come from YouTube, where many are gone.
        listing.missing_photo = "a frame has not been downloaded"
    return listing


def _is_videos(content: Any) -> bool:
    return (
        isinstance(content, dict)
        and "images" not in content
        and all(isinstance(content.get(key), list) for key in ("videos", "annotations"))
    )


def _read_videos(path: Path, content: dict[str, Any]) -> Listing:
    folders = [path.with_suffix("") / "JPEGImages", path.parent / "JPEGImages"]
    listing = Listing("uvo-video", path, [*usual_folders(path, content), *folders])
    videos: dict[str, ListedVideo] = {}
    for position, video in enumerate(content["videos"]):
        with listing.problems.reading(path, f"videos[{position}]"):
            frames = [stated_names(name) for name in video["file_names"]]
            videos[id_text(video["id"])] = frames, image_size(video["height"], video["width"])
    shapes = _shapes_by_frame(content, videos, listing)
    for video_id, (frames, size) in videos.items():
        for frame, own in enumerate(frames):
            if (video_id, frame) in shapes:
                load = partial(_load, path, shapes[video_id, frame])
                place = FramePosition(frames[0][0].rpartition("/")[0] or video_id, frame)
                entry = Entry(f"{video_id}/{frame}", own, size, path, load, frame=place)
                listing.entries.append(entry)
    if bare := sum(len(frames) for frames, _ in videos.values()) - len(listing.entries):
        listing.notes.append(f"{bare} frames have no mask, and are left out as not annotated.")
    return listing


def _shapes_by_frame(
    content: dict[str, Any], videos: dict[str, ListedVideo], listing: Listing
) -> dict[tuple[str, int], list[Shape]]:
    labels = listing.set_classes(category_names(content, listing.source))
    shapes: dict[tuple[str, int], list[Shape]] = defaultdict(list)
    for position, record in enumerate(content["annotations"]):
        with listing.problems.reading(listing.source, where := f"annotations[{position}]"):
            if (video_id := id_text(record["video_id"])) not in videos:
                raise ValueError(f"its video {video_id} is not among the file's videos")
            masks, count = record["segmentations"], len(videos[video_id][0])
            if len(masks) != count:
                raise ValueError(f"it has {len(masks)} segmentations, but its video {count} frames")
            kind = UNNAMED if record.get("category_id") is None else id_text(record["category_id"])
            track = Annotation(
                None,
                labels.get(kind, kind),
                is_crowd=is_set(record.get("iscrowd")),
                score=optional_score(record.get("score")),
                track_id=read_track_id(record.get("id", position)),
            )
            for frame, mask in enumerate(masks):
                if mask:
                    own = replace(track, record=f"{where}, frame {frame}")
                    shapes[video_id, frame].append((own, mask))
    return shapes


def _load(path: Path, shapes: list[Shape], size: Size, problems: Problems) -> list[Annotation]:
    annotations = []
    for annotation, mask in shapes:
        with problems.reading(path, annotation.record):
            annotations.append(replace(annotation, counts=read_segmentation(mask, size)))
    return annotations
