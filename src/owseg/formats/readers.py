"""The formats that owseg reads, and telling which of them a file or folder is in."""

import re
from collections.abc import Callable
from pathlib import Path

from owseg.core.errors import InputError, check_links
from owseg.core.images import SUFFIXES
from owseg.formats.benchmarks.ade20k import read_ade20k
from owseg.formats.benchmarks.cityscapes import read_cityscapes
from owseg.formats.benchmarks.davis import read_davis
from owseg.formats.benchmarks.mapillary import read_mapillary
from owseg.formats.benchmarks.mots import read_mots
from owseg.formats.benchmarks.open_images import read_open_images
from owseg.formats.benchmarks.sa1b import read_sa1b
from owseg.formats.benchmarks.voc import read_voc
from owseg.formats.coco.dataset import Packed, is_dataset, read_coco
from owseg.formats.coco.panoptic import read_panoptic
from owseg.formats.coco.uvo import read_uvo
from owseg.formats.listing import Listing, above, absolute, split_folders, split_named
from owseg.formats.project import read_project
from owseg.formats.records import Problems
from owseg.formats.source import Source
from owseg.formats.split_files import NoDataset, join_splits, split_of_file
from owseg.formats.tools.cvat import read_cvat
from owseg.formats.tools.id_maps import read_id_maps
from owseg.formats.tools.label_studio import read_label_studio
from owseg.formats.tools.labelme import read_labelme
from owseg.formats.tools.yolo import read_yolo
from owseg.formats.tools.yolo_config import NoConfig


def _coco(source: Source) -> Listing | None:
    return read_coco(source.path, source.json) if is_dataset(source.json) else None


READERS: dict[str, Callable[[Source], Listing | None]] = {
    "projects of owseg label": read_project,
    "COCO panoptic": read_panoptic,
    "UVO": read_uvo,
    "COCO, LVIS": _coco,
    "Label Studio (JSON, not JSON-MIN)": read_label_studio,
    "CVAT": read_cvat,
    "Cityscapes": read_cityscapes,
    "Mapillary Vistas": read_mapillary,
    "Pascal VOC": read_voc,
    "DAVIS, YouTube-VOS": read_davis,
    "MOTS": read_mots,
    "ADE20K": read_ade20k,
    "Open Images": read_open_images,
    "YOLO-seg": read_yolo,
    "LabelMe": read_labelme,
    "SA-1B": read_sa1b,
    "id maps": read_id_maps,
}
"""A reader returns `None` for a source in another format. The first that accepts it reads it."""

FILE_FOR_EACH_PHOTO = ("labelme", "sa-1b")
PREDICTION_FOLDER = re.compile(r"/(pred(s|ict|icted|ictions?)?\d*|runs/(segment|detect))/", re.I)
ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
OTHER_COCO_TASKS = (
    "captions_",
    "image_info_",
    "labels_",
    "panoptic_",
    "person_keypoints_",
    "stuff_",
)


def list_dataset(path: Path, images: Path | None = None) -> Listing:
    """Read a dataset's list of images, without opening a photo.

    Args:
        images: the photos' folder, if the user named one.
    """
    check_links(path)
    source = Source(path, images)
    if source.suffix in ARCHIVES:
        raise InputError(f"{path} is an archive. Unpack it, and name its folder.")
    if not path.exists():
        raise InputError(f"{path} cannot be read: No such file or directory.")
    known = f"owseg reads {', '.join(READERS)}."
    try:
        if listing := _from_folder(source) if source.is_folder else _read(source):
            _report_broken_links(path, listing)
            return listing
    except NoConfig as error:
        raise InputError(f"{error}\n{known}") from error
    if source.is_folder:
        for file in source.files:
            if file.suffix.lower() not in SUFFIXES:  # A missing photo hides no annotations.
                check_links(file)
        raise NoDataset(
            f"{path} holds no annotations in a known format. "
            f"Name their file, or for a folder of id maps, pass `images`.\n{known}"
        )
    if isinstance(source.json, list) and any(isinstance(each, Packed) for each in source.json[:1]):
        raise InputError(
            f"{path} is a results list, which has no images. Pass it as `predictions`."
        )
    raise InputError(f"{path} is not a COCO dataset, nor in another known format.\n{known}")


def _report_broken_links(folder: Path, listing: Listing) -> None:
    """Report broken links, by which a split or a list of classes would silently be missing."""
    reported = {problem.file for problem in listing.problems}
    for each in (*folder.glob("[!.]*"), *folder.glob("[!.]*/[tvTV]*")):
        if each.suffix.lower() not in SUFFIXES and each.is_symlink() and str(each) not in reported:
            try:
                check_links(each)
            except InputError as error:
                tell = listing.problems.error if split_named(each.name) else listing.problems.warn
                tell(each, "", str(error).replace(f"{each} ", "it ", 1).rstrip("."))


def _read(source: Source) -> Listing | None:
    """Try each reader. A subfolder of predictions is read only if there is no other dataset."""
    fallback = None
    for listing in filter(None, (read(source) for read in READERS.values())):
        own = [each for each in listing.entries if not _is_among_predictions(each.file, source)]
        if listing.entries and not own:
            fallback = fallback or listing
            continue
        if listing.format in FILE_FOR_EACH_PHOTO and (count := len(listing.entries) - len(own)):
            listing.notes.append(f"{count} files in folders of predictions are passed over.")
            listing.entries = own
        return listing
    return fallback


def _is_among_predictions(file: Path, source: Source) -> bool:
    if not source.is_folder or not PREDICTION_FOLDER.search(f"/{file.as_posix()}"):
        return False
    path, folder = absolute(file), absolute(source.path)
    inside = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else ""
    return bool(PREDICTION_FOLDER.search(f"/{inside}"))


def _from_folder(source: Source) -> Listing | None:
    """Find a folder's own dataset. Predictions count only where it holds nothing else."""
    if project := read_project(source):
        return project
    folder, broken = source.path, dict[Path, InputError]()
    files, predictions = _annotation_files([folder], source.images, broken)
    if len(files) == 1 and not broken:
        return files[0]
    # `images` makes any folder of pictures count as id maps, so it is not passed on if there are
    # annotation files.
    whole = _read(Source(folder) if files or predictions or broken else source)
    if whole and whole.format != "id-maps" and not (files and _is_predicted(whole)):
        return _labelme_behind(whole, source) or whole
    if not files:
        files, more = _annotation_files(split_folders(folder), source.images, broken)
        predictions += more
    # Annotation files outrank id maps, since COCO panoptic's PNGs look like id maps.
    if whole and not files:
        return whole
    if broken and not files:
        raise next(iter(broken.values()))
    if files or predictions:
        listing = join_splits(folder, files or predictions)
        for file, error in broken.items():
            tell = listing.problems.error if split_of_file(file, folder) else listing.problems.warn
            tell(file, "", str(error).replace(f"{file} ", "it ", 1).rstrip("."))
        return listing
    # An archive or an output folder often wraps the dataset in one more folder.
    inside = [each for each in folder.glob("[!.]*") if each.name != "__MACOSX"]
    if len(inside) == 1 and inside[0].is_dir():
        return _from_folder(Source(inside[0], source.images))
    return None


def _labelme_behind(listing: Listing, source: Source) -> Listing | None:
    """Return a folder's own LabelMe files, if `listing` is a converter's copy in a subfolder."""
    if listing.format not in ("yolo", "voc") or not listing.entries:
        return None
    folder, parents = absolute(source.path), above(listing.entries[0].file, 99)
    subfolder = next((each for each in parents if each.parent == folder), None)
    if not subfolder or split_named(subfolder.name):
        return None
    if not any((subfolder / name).is_dir() for name in ("labels", "SegmentationObject")):
        return None
    own = read_labelme(source)
    if not own or all(entry.file.parent != source.path for entry in own.entries):
        return None
    own.notes.append(f"The dataset in {subfolder} is passed over. Name it to read it.")
    return own


def _annotation_files(
    folders: list[Path], images: Path | None, broken: dict[Path, InputError]
) -> tuple[list[Listing], list[Listing]]:
    """Read the files that hold a whole dataset or split, and return labels and predictions apart.

    Args:
        broken: receives the error of each file that cannot be read.
    """
    folders = [each for folder in folders for each in (folder, folder / "annotations")]
    paths = [file for folder in folders for file in sorted(folder.glob("[!.]*.[jJxX]*"))]
    paths = [each for each in paths if each.suffix.lower() in (".json", ".xml")]
    paths = [each for each in paths if not each.is_dir()]
    if any(file.name.startswith("instances_") for file in paths):
        paths = [file for file in paths if not file.name.startswith(OTHER_COCO_TASKS)]
    labels, predictions = list[Listing](), list[Listing]()
    for file in paths:
        try:
            listing = _read(Source(file, images))
        except InputError as error:
            broken[file] = error
            continue
        if listing and listing.format in FILE_FOR_EACH_PHOTO:
            return [], []
        if listing:
            (predictions if _is_predicted(listing) else labels).append(listing)
    return labels, predictions


def _is_predicted(listing: Listing) -> bool:
    """Tell from the first images whether all objects have scores, and nobody has checked them."""
    ignored, has_objects = Problems(), False
    for entry in listing.entries[:100]:
        with ignored.reading(entry.file):
            objects = entry.load(entry.size, ignored) if entry.size else []
            if entry.is_finished or any(each.score is None for each in objects):
                return False
            has_objects |= bool(objects)
    return has_objects
