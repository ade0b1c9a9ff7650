"""SA-1B: beside each photo, a JSON file with its `image` and its `annotations`."""

from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from owseg.core.types import Size
from owseg.formats.annotations import Annotation
from owseg.formats.coco.objects import read_outline
from owseg.formats.listing import Entry, Listing, split_of, stated_names
from owseg.formats.records import Problems, id_text, image_size, optional_score, read_json
from owseg.formats.source import Source, contents_that_fit


def read_sa1b(source: Source) -> Listing | None:
    if not (files := source.json_for_each_photo(_is_sa1b, "image", "predicted_iou")):
        return None
    folder = source.folder
    listing = Listing("sa-1b", source.path, [folder, folder / "images", folder / ".." / "images"])
    for file, content in contents_that_fit(files, _is_sa1b, listing):
        with listing.problems.reading(file, "image"):
            image, relative = content["image"], file.relative_to(folder)
            name = PurePosixPath(stated_names(image["file_name"])[0]).name
            names = tuple(dict.fromkeys([relative.with_name(name).as_posix(), name]))
            image_id = id_text(image.get("image_id", image.get("id", names[0])))
            size, load = image_size(image["height"], image["width"]), partial(_load, file)
            listing.entries.append(Entry(image_id, names, size, file, load, split_of(relative)))
    return listing


def _is_sa1b(content: Any) -> bool:
    return (
        isinstance(content, dict)
        and isinstance(content.get("image"), dict)
        and isinstance(content.get("annotations"), list)
        and "file_name" in content["image"]
    )


def _load(file: Path, size: Size, problems: Problems) -> list[Annotation]:
    """Parse the file again, since the masks of a whole shard take gigabytes."""
    annotations = []
    for position, record in enumerate(read_json(file)["annotations"]):
        with problems.reading(file, where := f"annotations[{position}]"):
            counts, box = read_outline(record, size)
            score = optional_score(record.get("score"))
            # SA-1B's boxes are one pixel smaller than their masks.
            annotations.append(
                Annotation(counts, record=where, box=None if counts else box, score=score)
            )
    return annotations
