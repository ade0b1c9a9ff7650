"""Reading Label Studio's JSON: a list of tasks, each with images and annotations or predictions."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from owseg.core.errors import InputError
from owseg.core.types import Size
from owseg.formats.annotations import class_name
from owseg.formats.listing import Entry, Listing, split_named
from owseg.formats.records import image_size, number, read_xml
from owseg.formats.source import Source
from owseg.formats.tools.label_studio_addresses import names_for, original_name, photos_in
from owseg.formats.tools.label_studio_regions import ANSWERS, Result, load_regions, type_of

CONFIG = "config.xml"


@dataclass(frozen=True)
class _Task:
    """A task, with the results of the annotation or prediction that is read.

    Attributes:
        photos: their paths, by their key in `data`.
        results: those on each photo, by its key and its position under that key.
    """

    number: int
    data: dict[str, Any]
    photos: dict[str, list[str]]
    results: dict[tuple[str, int], list[Result]]


def read_label_studio(source: Source) -> Listing | None:
    """Read what people submitted. Only from a file without any of that are predictions read."""
    path, content = source.path, source.json
    first = content[0] if isinstance(content, list) and content else None
    if not (isinstance(first, dict) and isinstance(first.get("data"), dict)):
        return None
    here = path.parent
    listing = Listing("label-studio", path, [here / "images", here, here / ".." / "images"])
    config = _read_config(here / CONFIG)
    _add_classes(listing, config)
    keys = {
        tag.get("name", ""): tag.get("valueList", tag.get("value", "")).lstrip("$")
        for tag in config.iter("Image")
    }
    is_annotated = any(isinstance(task, dict) and _annotations(task) for task in content)
    if not is_annotated:
        listing.notes.append("No task has an annotation, so its predictions are read.")
    tasks = _read_results(listing, content, is_annotated, keys)
    _add_entries(listing, tasks, is_annotated)
    return listing


def _read_config(file: Path) -> Element:
    """Read the labelling interface, if it lies beside the tasks. An export does not hold it."""
    with suppress(InputError):
        return read_xml(file)
    return Element("View")


def _add_classes(listing: Listing, config: Element) -> None:
    """List the interface's labels. Even without ids, they number every batch's classes alike."""
    tags = [each for each in config.iter("Label") if each.get("value")]
    labels = {each.get("category"): each.attrib["value"] for each in tags}
    if None in labels:
        names = (class_name(each.get("alias") or each.attrib["value"]) for each in tags)
        listing.categories = tuple(dict.fromkeys(names))
    else:
        listing.set_classes({str(class_id): name for class_id, name in labels.items()})


def _annotations(task: dict[str, Any]) -> Any:
    """Before version 1.0, annotations were named completions."""
    return task.get("annotations") or task.get("completions")


def _read_results(
    listing: Listing, content: list[Any], is_annotated: bool, keys: dict[str, str]
) -> list[_Task]:
    tasks, unfinished, answers = [], 0, Counter[str]()
    for position, task in enumerate(content, start=1):
        with listing.problems.reading(listing.source, where := f"task {position}"):
            versions = (_annotations(task) if is_annotated else task.get("predictions")) or []
            if versions and all(isinstance(each, int) for each in versions):
                cause = "a task holds only the ids of its predictions or annotations"
                listing.problems.leave_out(listing.source, where, cause)
            elif (results := _best_results(listing, where, versions)) is None:
                unfinished += 1
            else:
                tasks.append(_task(position, task["data"], results, keys))
                answers.update(kind for kind in map(type_of, results) if kind in ANSWERS)
    if unfinished:
        listing.notes.append(f"{unfinished} tasks were skipped or not submitted, and are left out.")
    if answers:
        listing.notes.append(
            f"{answers.total()} results ({', '.join(answers)}) draw nothing, and are left out."
        )
    return tasks


def _best_results(listing: Listing, where: str, versions: list[Any]) -> list[Result] | None:
    """Return the results of the ground truth or else the latest version, if any was submitted."""
    submitted = [
        each
        for each in versions
        if not isinstance(each, int) and not each.get("was_cancelled") and not each.get("skipped")
    ]
    if not submitted:
        return None
    if len(submitted) > 1:
        cause = f"of its {len(submitted)} versions, the ground truth or else the latest is read"
        listing.problems.warn(listing.source, where, cause)
    best = max(
        reversed(submitted),
        key=lambda each: (bool(each.get("ground_truth")), str(each.get("updated_at") or "")),
    )
    return list(best["result"] or ())


def _task(number: int, data: dict[str, Any], results: list[Result], keys: dict[str, str]) -> _Task:
    if not (photos := photos_in(data)):
        raise ValueError("its data names no image")
    regions = {each.get("id") for each in results if type_of(each) not in ANSWERS} - {None}
    by_photo: dict[tuple[str, int], list[Result]] = {}
    for result in results:
        if type_of(result) in ANSWERS and result.get("id") not in regions:
            continue
        tag, index = str(result.get("to_name")), result.get("item_index") or 0
        key = _key_of(keys.get(tag, tag), list(photos))
        if index not in range(len(photos[key])):
            raise ValueError(f"a region is on item {index} of {key}, which has {len(photos[key])}")
        by_photo.setdefault((key, int(index)), []).append(result)
    return _Task(number, data, photos, by_photo)


def _key_of(tag: str, keys: list[str]) -> str:
    """Find the key in a task's data that an <Image> tag shows, as img-2 shows image_2."""

    def last_word(name: str) -> list[str]:
        return re.findall(r"[a-z]+|\d+", name.lower())[-1:]

    if tag in keys or len(keys) == 1:
        return tag if tag in keys else keys[0]
    if len(alike := [key for key in keys if last_word(key) == last_word(tag)]) == 1:
        return alike[0]
    raise ValueError(
        f"a region is on {tag!r}, which may show {' or '.join(keys)}. "
        f"Save the project's labelling interface as {CONFIG} beside this file"
    )


def _add_entries(listing: Listing, tasks: list[_Task], is_annotated: bool) -> None:
    # Only the keys that have regions hold the dataset's photos. Others may be thumbnails.
    drawn_on = {key for task in tasks for key, _ in task.results}
    paths = {path for task in tasks for each in task.photos.values() for path in each}
    uploads = Counter(map(original_name, paths))
    for task in tasks:
        keys = [key for key in task.photos if key in drawn_on] or list(task.photos)[:1]
        shown = [(key, i, path) for key in keys for i, path in enumerate(task.photos[key])]
        split = split_named(str(task.data.get("split", "")))
        for position, (key, index, path) in enumerate(shown, start=1):
            with listing.problems.reading(listing.source, where := f"task {task.number}"):
                names = names_for(path, uploads[original_name(path)] > 1)
                if len(shown) == 1 and isinstance(own := task.data.get("file_name"), str) and own:
                    names = tuple(dict.fromkeys([own, *names]))
                results = task.results.get((key, index), [])
                load = partial(load_regions, listing.source, where, results)
                image_id = f"{task.number}-{position}" if len(shown) > 1 else str(task.number)
                listing.entries.append(
                    Entry(
                        image_id, names, _size(results), listing.source, load, split, is_annotated
                    )
                )


def _size(results: list[Result]) -> Size | None:
    """Return the size that a region states. It is 1x1 if it was saved before the image loaded."""
    for result in results:
        sides = [result.get(key) or 0 for key in ("original_height", "original_width")]
        if min(number(side, "original size") for side in sides) > 1:
            return image_size(*sides)
    return None
