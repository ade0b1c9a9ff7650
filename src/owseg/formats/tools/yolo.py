"""Reading YOLO: labels/a.txt for images/a.jpg, and a data.yaml with the classes and splits."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from owseg.core.errors import InputError
from owseg.formats.listing import Entry, Listing, absolute, split_named, split_of, tails
from owseg.formats.source import Source
from owseg.formats.tools.yolo_config import MOST_CLASSES, Config, read_config, read_names
from owseg.formats.tools.yolo_rows import load_rows, rows_in, survey
from owseg.formats.tools.yolo_splits import CLASS_LISTS, Description, Files, describe

USUAL_CONFIGS = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
UNUSED = "unused-{}"
"""The name that we write for an id without a class, since ultralytics allows no gaps."""

TASK_NOTES = {
    "pose": "Its rows are poses, so only their boxes are read. If they are outlines, add "
    "`task: segment` to its data.yaml.",
    "obb": "Its rows are turned boxes. If they are outlines, add `task: segment` to its data.yaml.",
}


def read_yolo(source: Source) -> Listing | None:
    if source.is_folder:
        return _read_folder(source.path, source.files)
    if source.suffix not in (".yaml", ".yml"):
        return None
    description = _describe(read_config(path := source.path))
    if not description.files.labels:
        raise InputError(f"{path} has no .txt label files beside it, or under its path.")
    return _read(path, description.files, description)


def _read_folder(folder: Path, files: list[Path]) -> Listing | None:
    """Read a dataset's folder, or a part of its images/ or labels/."""
    home = absolute(folder)
    near = next((each for each in (home, home.parent) if each.name in ("images", "labels")), None)
    if near and not (near.parent / "labels").is_dir():
        near = None
    if not near and not any(file.suffix.lower() == ".txt" for file in files):
        return None
    found = Files(near.parent if near else home)
    chosen = _unlisted(found)
    if near:
        chosen = found.under(found.root / "images" / home.relative_to(near)) & found.labels.keys()
    if not _has_rows({photo: found.labels[photo] for photo in chosen}):
        return None
    notes: list[str] = []
    description = _find_config(found, notes)
    is_whole = description and not near and description.files.root.is_relative_to(home)
    files_read = description.files if description and is_whole else found
    listing = _read(folder, files_read, description, None if is_whole else chosen)
    listing.notes += notes
    return listing


def _has_rows(labels: dict[Path, Path]) -> bool:
    """Return whether these are label files. A text beside a photo may be its caption."""
    if any(file.parent != photo.parent for photo, file in labels.items()):
        return True
    first = next(rows_in(sorted(labels.values())), [])
    return len(first) > 4 and all(re.fullmatch(r"[-+.e\d]+", word) for word in first)


def _describe(config: Config, known: Files | None = None) -> Description:
    """Find a config's dataset. Its stated path is often that of the machine which it came from."""
    home = absolute(config.file.parent)
    roots = [absolute(home / config.path), home]
    if known and known.root == home and not roots[0].is_relative_to(home):
        roots.reverse()  # The user's folder may be a copy of the one that `path` leads to.
    if config.path.strip("./"):
        # It may also start from the project's folder, if the config lies in a subfolder of that.
        roots.append(absolute(home.parent / config.path))
    for root in roots:
        files = known if known and known.root == root else Files(root)
        if files.labels:
            return describe(config, files)
    return describe(config, Files(home))


def _find_config(files: Files, notes: list[str]) -> Description | None:
    """Choose the config that describes these files, in their folder or the one above."""
    root = files.root
    if usual := next((root / name for name in USUAL_CONFIGS if (root / name).is_file()), None):
        return _describe(read_config(usual), files)
    for here in (root, root.parent):
        fitting, passed_over = [], []
        for file in sorted(here.glob("[!.]*.y*ml")):
            with suppress(InputError):  # Most YAML files are about something else.
                config = read_config(file)
                if description := _if_fitting(config, files):
                    fitting.append(description)
                elif here == root and config.names:
                    passed_over.append(file.name)
        for is_better in (lambda d: d.config.file.name in USUAL_CONFIGS, lambda d: d.is_found):
            fitting = list(filter(is_better, fitting)) or fitting
        if any(
            (d.config.names, d.members) != (fitting[0].config.names, fitting[0].members)
            for d in fitting
        ):
            names = ", ".join(each.config.file.name for each in fitting)
            raise InputError(f"{here} holds several YOLO configs ({names}). Name the one to read.")
        if fitting:
            return fitting[0]
        if passed_over and not _class_list(root):
            notes.append(f"{passed_over[0]} is passed over, since it names none of these photos.")
    return None


def _if_fitting(config: Config, files: Files) -> Description | None:
    is_inside = absolute(config.file.parent) == files.root
    if not config.places:
        is_meant = is_inside or config.file.name in USUAL_CONFIGS
        is_needed = config.names and not _class_list(files.root)
        return Description(config, files) if is_meant and is_needed else None
    description = _describe(config, files)
    if is_inside:
        return description if description.is_found else None
    is_about_these = description.splits().keys() & files.labels.keys()
    return description if is_about_these or split_named(files.root.name) else None


def _class_list(root: Path) -> Path | None:
    files = (
        here / name for here in (root, root / "labels", root / "images") for name in CLASS_LISTS
    )
    return next((file for file in files if file.is_file()), None)


def _unlisted(files: Files) -> set[Path]:
    """Choose the labelled photos of a dataset that no config lists, without any YOLO runs in it."""
    ranks = {}
    for photo, file in files.labels.items():
        if not file.is_relative_to(files.root):
            continue
        parts = file.relative_to(files.root).parts[:-1]
        if "labels" not in parts:
            ranks[photo] = 2
        elif parts[0] == "labels" or (parts[1] == "labels" and split_named(parts[0])):
            ranks[photo] = 0
        else:
            ranks[photo] = 1 if photo in files.photos else 3
    # A photo that is missing from a chosen folder must still be reported.
    best = min(ranks.values(), default=0)
    folders = {files.labels[photo].parent for photo, rank in ranks.items() if rank == best}
    return {photo for photo in ranks if files.labels[photo].parent in folders}


def _read(
    source: Path, files: Files, description: Description | None, part: set[Path] | None = None
) -> Listing:
    """List a whole dataset, or only the photos of `part`."""
    root = files.root
    listing = Listing("yolo", source, [root / "images", root], any_suffix=True)
    stated = description.splits() if description else {}
    if description and part is None:
        listing.problems += description.problems
        listing.notes += description.notes
    splits = _choose(files, stated, description.config if description else None, part, listing)
    photos = sorted(splits)
    label_files = [files.labels[photo] for photo in photos]
    config = description.config if description else None
    labels = _labels(listing, _names(config, root, label_files))
    dialect = survey(label_files, labels, config.task if config else "")
    if dialect.task in TASK_NOTES:
        listing.notes.append(TASK_NOTES[dialect.task])
    for photo, file in zip(photos, label_files, strict=True):
        path = photo.relative_to(root) if photo.is_relative_to(root) else photo
        name = f"{path.as_posix()}.jpg".removeprefix("images/")
        load = partial(load_rows, file, dialect)
        listing.entries.append(Entry(name, tails(name), None, file, load, splits[photo]))
    return listing


def _choose(
    files: Files,
    stated: dict[Path, str],
    config: Config | None,
    part: set[Path] | None,
    listing: Listing,
) -> dict[Path, str]:
    """Return the split of each photo to read, and note those that are left out."""
    usual = _unlisted(files) if part is None else part
    # A folder such as test/ gives its photos a split, unless the config defines that split.
    by_folder = {photo: split_of(photo.relative_to(files.root)) for photo in usual}
    if part is not None or not stated:
        own = split_named(files.root.name) if part is not None else ""
        splits = {photo: stated.get(photo, split or own) for photo, split in by_folder.items()}
    else:
        assert config is not None
        splits = {
            p: split for p, split in by_folder.items() if split and split not in config.places
        }
        splits |= {photo: split for photo, split in stated.items() if photo in files.labels}
    if unlisted := len(usual - splits.keys()):
        listing.notes.append(
            f"{unlisted} labelled images are in none of its splits, and are left out."
        )
    if outside := [photo for photo in splits if not photo.is_relative_to(files.root)]:
        listing.notes.append(
            f"{len(outside)} images are read from outside, as in {outside[0].parent}."
        )
    folders = {photo.parent for photo in splits}
    if bare := sum(each.parent in folders for each in files.photos - files.labels.keys()):
        listing.notes.append(
            f'{bare} images have no label file, and are left out. An empty file says "no objects".'
        )
    return splits


def _names(config: Config | None, root: Path, label_files: list[Path]) -> dict[int, str]:
    """Return the classes' names by id. Where the dataset has none, the ids serve as names."""
    if config and config.names:
        return config.names
    if (file := _class_list(root)) and (names := read_names(file)):
        return names
    if config and config.count:
        return {i: str(i) for i in range(config.count)}
    ids = set()
    for word in {words[0] for words in rows_in(label_files)}:
        with suppress(ValueError, OverflowError):  # The row is reported when it is loaded.
            ids.add(int(float(word)))
    return {i: str(i) for i in sorted(ids) if 0 <= i < MOST_CLASSES}


def _labels(listing: Listing, names: dict[int, str]) -> dict[int, str]:
    """Record the classes under COCO's numbering, and return the label of each YOLO id."""
    real = {str(i + 1): name or str(i) for i, name in names.items() if name != UNUSED.format(i)}
    labels = listing.set_classes(real)
    return {i: labels.get(str(i + 1), name) for i, name in names.items()}
