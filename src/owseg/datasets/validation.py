"""From a listed image to a sample: finding its photo, decoding its masks, and checking both."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from owseg.core.images import exif_orientation, read_image, size_of
from owseg.core.sample import Sample
from owseg.core.types import Size
from owseg.datasets.photo_paths import PhotoFinder
from owseg.formats.annotations import Annotation, gather
from owseg.formats.listing import Entry, Listing
from owseg.formats.records import Problems


@dataclass
class Case:
    """All that is known of one image.

    Attributes:
        path: its photo, once found.
        sample: there is none if its size is unknown.
        freed: how many crowds became objects, by the tool that had flagged them.
    """

    entry: Entry
    path: Path | None = None
    problems: Problems = field(default_factory=Problems)
    sample: Sample | None = None
    freed: Counter[str] = field(default_factory=Counter)

    @property
    def record(self) -> str:
        return f"image {self.entry.names[0] if self.entry.names else self.entry.id}"


def locate(listing: Listing, photos: bool, images: Path | None) -> list[Case]:
    """Find the photos, or without `photos` only those that alone know their size or suffix."""
    finder = PhotoFinder([images] if images else listing.folders, listing.any_suffix)
    where = images or ", ".join(map(str, finder.folders or listing.folders[:1]))
    cases = [Case(entry) for entry in listing.entries]
    owners: dict[Path, str] = {}
    for case, entry in zip(cases, listing.entries, strict=True):
        is_needed = photos or entry.size is None
        if not (is_needed or listing.any_suffix):
            continue
        with case.problems.reading(entry.file, case.record):
            if found := finder.find(entry.names, entry.file):
                name, case.path = found
                if (other := owners.setdefault(case.path, entry.names[0])) != entry.names[0]:
                    raise ValueError(f"its photo, {case.path}, is also taken for {other}")
                names = (name, *entry.names) if listing.any_suffix else (*entry.names, name)
                case.entry = replace(entry, names=tuple(dict.fromkeys(names)))
            elif is_needed:
                raise ValueError(f"its photo is not in {where}. Pass their folder as --images")
    return cases


def examine(case: Case, photos: bool, is_upright: bool, crowds: str) -> Case:
    """Give the case its sample. It may run in another process, and so returns it."""
    entry, size, problems = case.entry, case.entry.size, case.problems
    if case.path and (photos or size is None):
        with problems.reading(entry.file, case.record):
            size = _photo_size(case, case.path, is_upright)
    if size is None:
        return case
    annotations: list[Annotation] = []
    with problems.reading(entry.file):
        annotations = entry.load(size, problems)
    for i, each in enumerate(annotations):
        if each.is_crowd and (crowds == "objects" or (crowds == "auto" and each.flagged_by)):
            annotations[i] = replace(each, is_crowd=False)
            case.freed[each.flagged_by] += 1
    objects = gather(annotations, size)
    for each, box in zip(annotations, objects.masks.boxes(), strict=True):
        if each.counts is None:
            problems.warn(entry.file, each.record, "it has no mask, and so is a region to ignore")
        elif not box.any():
            problems.warn(entry.file, each.record, "its mask covers no pixel of the image")
    case.sample = Sample(
        entry.id, entry.names, size, objects, case.path, is_upright, entry.split, entry.is_finished
    )
    return case


def _photo_size(case: Case, path: Path, is_upright: bool) -> Size:
    height, width = size = size_of(read_image(path, is_upright))
    stated, orientation = case.entry.size, exif_orientation(path)
    is_sideways = orientation >= 5
    if stated is None or stated == size:
        # A half turn, a mirror or a square photo has the same size either way.
        if is_upright and orientation > 1 and (not is_sideways or height == width):
            cause = (
                "its EXIF rotation is applied. If it was annotated unrotated, pass --exif ignore"
            )
            case.problems.warn(case.entry.file, case.record, cause)
        return size
    turned, mend = "", "Use the copy that was annotated"
    if is_sideways and is_upright:
        turned = " once its EXIF rotation is applied"
        mend = "If it was annotated unrotated, pass --exif ignore"
    elif is_sideways:
        mend = "If it was annotated upright, leave out --exif ignore"
    raise ValueError(
        f"{path} is {width}x{height}{turned}, "
        f"but its annotations are for {stated[1]}x{stated[0]}. {mend}"
    )
