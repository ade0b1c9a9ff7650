"""From a listed image to a sample: finding its photo, decoding its masks, and checking both."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path, PurePosixPath

from owseg.core.errors import check_links
from owseg.core.images import exif_orientation, read_image, size_of
from owseg.core.masks import Masks
from owseg.core.sample import Sample
from owseg.core.types import Size
from owseg.datasets.photo_paths import PhotoFinder, unpack, unpacked_folder
from owseg.formats.annotations import Annotation, gather
from owseg.formats.listing import Entry, Listing, split_named
from owseg.formats.records import Problems

NO_MASK = "it has no mask, and so is a region to ignore"


@dataclass
class Case:
    """All that is known of one image.

    Attributes:
        path: its photo, once found.
        sample: there is none if its size is unknown.
        freed: how many crowds became objects, by the tool that had flagged them.
        is_shortened: whether the photo was found only by the end of its stated path.
    """

    entry: Entry
    path: Path | None = None
    problems: Problems = field(default_factory=Problems)
    sample: Sample | None = None
    freed: Counter[str] = field(default_factory=Counter)
    is_shortened: bool = False

    @property
    def record(self) -> str:
        return f"image {self.entry.names[0] if self.entry.names else self.entry.id}"


def locate(listing: Listing, photos: bool, images: Path | None) -> list[Case]:
    """Find the photos, or without `photos` only those that alone know their size or suffix.

    The listing loses the images that it may leave out for lack of a photo.
    """
    finder, folders_for = PhotoFinder(listing.any_suffix), cache(partial(_folders, listing, images))
    cases, missing = [Case(entry) for entry in _with_unique_ids(listing.entries)], []
    for case in cases:
        is_needed = photos or case.entry.size is None
        if is_needed or listing.any_suffix or case.entry.identity:
            with case.problems.reading(case.entry.file, case.record):
                _find_photo(case, finder, folders_for(case.entry.folders), listing)
                if is_needed and not case.path:
                    missing.append(case)
    may_leave_out = listing.missing_photo and any(case.path for case in cases)
    for case in missing:
        if may_leave_out:
            listing.problems.leave_out(case.entry.file, case.record, listing.missing_photo)
        else:
            where = images or ", ".join(map(str, folders_for(case.entry.folders)))
            cause = f"its photo is not in {where}. Pass their folder as `images`"
            with case.problems.reading(case.entry.file, case.record):
                for folder in [images] if images else case.entry.folders or listing.folders:
                    check_links(folder.joinpath(*case.entry.names[:1]))
                raise ValueError(cause)
    if may_leave_out:
        left_out = {case.entry.id for case in missing}
        cases = [case for case in cases if case.entry.id not in left_out]
    cases = [case for case in cases if not _is_replaced(case, listing)]
    listing.entries = [case.entry for case in cases]
    _check_found(cases, listing)
    return cases


def _is_replaced(case: Case, listing: Listing) -> bool:
    """Tell whether another photo lies in the place of the labelled one, and report that."""
    if not case.path or not case.entry.identity or case.entry.identity.matches(case.path):
        return False
    cause = "its photo has changed since it was labelled"
    listing.problems.leave_out(case.entry.file, case.record, cause)
    return True


def _with_unique_ids(entries: list[Entry]) -> list[Entry]:
    """Number the images anew if their ids repeat, as they do from one split's file to the next."""
    if len({entry.id for entry in entries}) == len(entries):
        return entries
    # As text, so that no results list takes them for the stated ids.
    return [replace(each, id=f"{each.split or 'image'}-{i}") for i, each in enumerate(entries, 1)]


def _folders(listing: Listing, images: Path | None, own: tuple[Path, ...]) -> list[Path]:
    """List the folders to look in, given an entry's own. `images` may have one for each split."""
    wanted = list(own or listing.folders)
    if images:
        wanted = [*(images / folder.name for folder in own if split_named(folder.name)), images]
    return [folder for folder in dict.fromkeys(wanted) if folder.is_dir()] or wanted[:1]


def _find_photo(case: Case, finder: PhotoFinder, folders: list[Path], listing: Listing) -> None:
    entry = case.entry
    found = finder.find(entry.names, folders, entry.file)
    if entry.embedded and (not found or found.is_shortened):
        name = entry.id + PurePosixPath(entry.names[0]).suffix
        case.path, names = unpack(entry.embedded(), name, listing.source), [name]
    elif found:
        name, case.path, case.is_shortened = found
        names = [name, *entry.names] if listing.any_suffix else [*entry.names, name]
    else:
        return
    case.entry = replace(entry, names=tuple(dict.fromkeys(names)))


def _check_found(cases: list[Case], listing: Listing) -> None:
    """Report two images that have one photo, and the photos that were not where they should be."""
    owners: dict[Path, Case] = {}
    for case in cases:
        owner = owners.setdefault(case.path, case) if case.path else case
        file, other = case.entry.file, owner.entry.file
        if owner.record != case.record or (listing.any_suffix and file != other):
            cause = f"its photo, {case.path}, is also taken for {owner.entry.names[0]} of {other}"
            case.problems.error(file, case.record, cause)
            if owner.is_shortened and not owner.problems:  # The first match is just as doubtful.
                owner.problems.error(other, owner.record, f"{case.path} may be another's photo")
        elif file != other:
            case.problems.warn(file, case.record, f"its photo is also annotated in {other}")
    if shortened := [case for case in cases if case.is_shortened]:
        listing.notes.append(
            f"{len(shortened)} photos are found by the end of their path, "
            f"such as {shortened[0].entry.names[0]} at {shortened[0].path}."
        )
    cache_folder = unpacked_folder()
    if count := sum(path.is_relative_to(cache_folder) for path in owners):
        listing.notes.append(f"{count} embedded photos are unpacked under {cache_folder}.")


def examine(case: Case, photos: bool, is_upright: bool, crowds: str) -> Case:
    """Add the sample to a case. This may run in another process, and so returns the case."""
    entry, size, problems = case.entry, case.entry.size, case.problems
    if case.path and (photos or size is None):
        with problems.reading(entry.file, case.record):
            size = _photo_size(case, case.path, is_upright)
    if size is None:
        return case
    annotations: list[Annotation] = []
    with problems.reading(entry.file):
        annotations = entry.load(size, problems)
    void = Masks(tuple(each.counts for each in annotations if each.is_void and each.counts), size)
    annotations = [each for each in annotations if not each.is_void]
    for i, each in enumerate(annotations):
        if each.is_crowd and (crowds == "objects" or (crowds == "auto" and each.flagged_by)):
            annotations[i] = replace(each, is_crowd=False)
            case.freed[each.flagged_by] += 1
    objects = gather(annotations, size)
    for each, box in zip(annotations, objects.masks.boxes().tolist(), strict=True):
        if each.counts is None:
            problems.warn(entry.file, each.record, NO_MASK)
        elif not any(box):
            problems.warn(entry.file, each.record, "its mask covers no pixel of the image")
    case.sample = Sample(
        entry.id,
        entry.names,
        size,
        objects,
        case.path,
        is_upright,
        entry.split,
        entry.is_finished,
        entry.frame,
        void.union() if void else None,
    )
    return case


def _photo_size(case: Case, path: Path, is_upright: bool) -> Size:
    def tell(line: str) -> None:
        case.problems.warn(case.entry.file, case.record, line.rstrip("."))

    height, width = size = size_of(read_image(path, is_upright, tell))
    stated, orientation = case.entry.size, exif_orientation(path)
    is_sideways = orientation >= 5
    if stated is None or stated == size:
        # A half turn, a mirror or a square photo has the same size either way.
        if is_upright and orientation > 1 and (not is_sideways or height == width):
            tell(
                'its EXIF rotation is applied. If it was annotated unrotated, pass `exif="ignore"`'
            )
        return size
    turned, mend = "", "Use the copy that was annotated"
    if is_sideways and is_upright:
        turned = " once its EXIF rotation is applied"
        mend = 'If it was annotated unrotated, pass `exif="ignore"`'
    elif is_sideways:
        mend = 'If it was annotated upright, leave out `exif="ignore"`'
    raise ValueError(
        f"{path} is {width}x{height}{turned}, "
        f"but its annotations are for {stated[1]}x{stated[0]}. {mend}"
    )
