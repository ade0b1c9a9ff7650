"""Loading a dataset: its annotations decoded, its photos found, and everything checked."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, TypedDict, Unpack

import numpy as np
from pydantic import BaseModel, ConfigDict

from owseg.core.errors import InputError, UsageError, validated
from owseg.core.parallel import in_parallel
from owseg.core.progress import log
from owseg.core.sample import Dataset, Sample
from owseg.core.types import PathLike
from owseg.datasets.photo_paths import SamplesByName
from owseg.datasets.sequences import with_frame_positions
from owseg.datasets.validation import examine, locate
from owseg.formats.listing import Entry, Listing
from owseg.formats.readers import list_dataset
from owseg.formats.records import LeftOut, Problem

USUAL_CROWD_SHARE = 0.05
"""In COCO, 1% of annotations are crowds."""

SAME_OBJECT_IOU = 0.5
MOST_WARNINGS_LOGGED = 5
FEWEST_TO_SHARE = 2000


class Reading(TypedDict, total=False):
    """How to read a dataset. Every verb that takes one takes these.

    Attributes:
        images: the images' folder, if it is not in a usual place.
        split: `train`, `val`, `test` or `all`, for a dataset that holds several.
        exif: `apply` if the photos were annotated upright, `ignore` if as they are stored.
        crowds: `ignore` them as regions, take them as `objects`, or by `auto` do the second only
            for files of tools that flag ordinary masks as crowds.
        without: another dataset of the same photos. Objects that it also has are left out.
    """

    images: PathLike | None
    split: str | None
    exif: str
    crowds: str
    without: PathLike | None


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    images: Path | None = None
    split: Literal["train", "val", "test", "all"] | None = None
    exif: Literal["apply", "ignore"] = "apply"
    crowds: Literal["auto", "ignore", "objects"] = "auto"
    without: Path | None = None


@dataclass(frozen=True)
class Inspection:
    """A dataset and all that is wrong with it.

    Attributes:
        dataset: every image whose size is known, with the annotations that could be read.
        images: how many it lists.
        failed: the ids of those that have an error.
    """

    format: str
    dataset: Dataset
    images: int
    failed: set[str]
    problems: list[Problem]
    notes: list[str]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def checked(self) -> Dataset:
        """Return the dataset, or raise its first error."""
        if errors := self.errors:
            more = f"\nThere are {len(errors) - 1} more errors, which `owseg check` lists."
            raise InputError(f"{errors[0]}{more if errors[1:] else ''}")
        return self.dataset

    def sound_part(self) -> Dataset:
        """Return the images that have no error."""
        return replace(
            self.dataset, samples=[s for s in self.dataset.samples if s.id not in self.failed]
        )

    def log_warnings(self) -> None:
        warnings = [problem for problem in self.problems if problem.severity == "warning"]
        warnings.sort(key=lambda problem: not isinstance(problem, LeftOut))
        for note in self.notes:
            log.warning(f"{self.dataset.source}: {note}")
        for warning in warnings[:MOST_WARNINGS_LOGGED]:
            log.warning(warning)
        if (more := len(warnings) - MOST_WARNINGS_LOGGED) > 0:
            log.warning(f"There are {more} more warnings, which `owseg check` lists.")


def read_dataset(
    data: PathLike, photos: bool = False, purpose: str = "all", **reading: Unpack[Reading]
) -> Dataset:
    """Load a dataset as `inspect` does. Its first error is raised, and its warnings are logged."""
    inspection = inspect(data, photos, purpose, **reading)
    dataset = inspection.checked()
    inspection.log_warnings()
    return dataset


def inspect(
    data: PathLike,
    photos: bool,
    purpose: str = "all",
    *,
    only: Container[str] | None = None,
    **reading: Unpack[Reading],
) -> Inspection:
    """Load a dataset, going on past every fault that leaves the rest readable.

    Args:
        data: an annotation file or dataset folder.
        photos: whether to find and read every photo, or only those that alone know their size.
        purpose: the split to take, if there are several and `reading` names none.
        only: the ids of the images to read, if not all.
    """
    options = validated(_Options, reading, "Options")
    listing = list_dataset(Path(data), options.images)
    listing.entries = _of_split(listing, options.split, purpose)
    if not listing.entries:
        listing.problems.warn(listing.source, "", "it has no annotated image")
    is_upright = options.exif == "apply" and not listing.ignores_exif
    work = partial(examine, photos=photos, is_upright=is_upright, crowds=options.crowds)
    cases = locate(listing, photos, options.images)
    cases = [case for case in cases if only is None or case.entry.id in only]
    workers = None if len(cases) >= FEWEST_TO_SHARE else 1
    samples, failed, freed = [], set(), Counter[str]()
    for case in in_parallel(work, cases, workers, "Checking" if photos else None):
        samples += [case.sample] if case.sample else []
        listing.problems += case.problems
        freed += case.freed
        if any(problem.severity == "error" for problem in case.problems):
            failed.add(case.entry.id)
    samples = with_frame_positions(samples)
    classes = tuple(dict.fromkeys([*listing.categories, *filter(None, labels_in(samples))]))
    if options.without:
        samples = _without(samples, read_dataset(options.without), listing)
    if options.crowds == "auto" and listing.format == "coco":
        _report_crowds(samples, freed, listing)
    is_project = listing.format == "project"
    dataset = Dataset(listing.source, samples, classes, listing.class_ids, is_project)
    problems = _with_counts(listing.problems)
    return Inspection(
        listing.format, dataset, len(listing.entries), failed, problems, listing.notes
    )


def _with_counts(problems: list[Problem]) -> list[Problem]:
    """Of the shapes that were left out for one cause, keep the first warning and add a count."""
    counts = Counter(problem.cause for problem in problems if isinstance(problem, LeftOut))
    kept = []
    for problem in problems:
        if not isinstance(problem, LeftOut):
            kept.append(problem)
        elif count := counts.pop(problem.cause, 0):
            total = f" ({count} in all)" if count > 1 else ""
            kept.append(replace(problem, cause=f"{problem.cause}, and is left out{total}"))
    return kept


def labels_in(samples: list[Sample]) -> list[str]:
    labels = (sample.objects.categories for sample in samples)
    return list(dict.fromkeys(label for own in labels if own is not None for label in own.tolist()))


def _of_split(listing: Listing, asked: str | None, purpose: str) -> list[Entry]:
    """Choose one split, so that training on a whole download leaves its validation images out."""
    splits, wanted = {entry.split for entry in listing.entries}, asked or purpose
    if wanted == "all" or (not asked and len(splits) < 2):
        return listing.entries
    # An image that is not held out is for training, unless VOC's lists leave it out on purpose.
    taken = {wanted, ""} if wanted == "train" and listing.format != "voc" else {wanted}
    if not taken & splits or splits == {""}:
        choices = ", ".join([*sorted(splits - {""}), "all"])
        raise UsageError(f"{listing.source} has no {wanted} split. Give `split` one of: {choices}.")
    chosen = [entry for entry in listing.entries if entry.split in taken]
    listing.notes.append(
        f"Its {wanted} split is read: {len(chosen)} of {len(listing.entries)} images."
    )
    return chosen


def _without(samples: list[Sample], other: Dataset, listing: Listing) -> list[Sample]:
    """Drop each object that overlaps one of `other` by half (UDOS, section 4.2)."""
    by_name, kept, shared = SamplesByName(other.samples), [], 0
    for sample in samples:
        matches = by_name.matching(sample.names[-1]) if sample.names else []
        if len(matches) > 1:
            matches = by_name.matching(sample.names[0])
        objects = sample.objects
        for match in matches:
            with listing.problems.reading(other.source, f"image {match.names[0]}"):
                iou = objects.masks.pairs(match.objects.masks[~match.objects.is_crowd])
                objects = objects[iou.best() <= SAME_OBJECT_IOU]
        shared += bool(matches)
        kept.append(replace(sample, objects=objects))
    if not shared:
        raise InputError(f"{other.source} has none of the images of {listing.source}.")
    dropped = sum(len(a.objects) - len(b.objects) for a, b in zip(samples, kept, strict=True))
    listing.notes.append(
        f"{other.source} has {shared} of its {len(samples)} images, "
        f"and {dropped} of its objects, which are left out."
    )
    return kept


def _report_crowds(samples: list[Sample], freed: Counter[str], listing: Listing) -> None:
    """Say how many crowds were read as objects or ignored, since either may be unwanted."""
    for tool, count in freed.items():
        listing.notes.append(
            f"{tool} flags ordinary RLE masks as crowds, so {count} are read as objects. "
            'If they are crowds, pass `crowds="ignore"`.'
        )
    flagged = (s.objects.masks[s.objects.is_crowd] for s in samples if s.objects.is_crowd.any())
    crowds = sum(np.count_nonzero(masks.areas()) for masks in flagged)
    total = sum(len(sample.objects) for sample in samples)
    cause = (
        f"{crowds} of {total} annotations are crowds, and are ignored. "
        'If they are single objects, pass `crowds="objects"`'
    )
    if crowds > USUAL_CROWD_SHARE * total:
        listing.problems.warn(listing.source, "", cause)
    elif crowds:
        listing.notes.append(f"{cause}.")
