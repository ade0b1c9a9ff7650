"""Telling a dataset's format from its content."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from owseg.core.errors import InputError
from owseg.core.layout import MARKER
from owseg.formats.benchmarks.ade20k import read_ade20k
from owseg.formats.benchmarks.cityscapes import read_cityscapes
from owseg.formats.benchmarks.mapillary import read_mapillary
from owseg.formats.benchmarks.open_images import find_open_images, read_open_images
from owseg.formats.benchmarks.voc import read_voc
from owseg.formats.coco.dataset import Packed, is_dataset, pack, read_coco
from owseg.formats.coco.panoptic import is_panoptic, read_panoptic
from owseg.formats.coco.uvo import is_videos, read_videos
from owseg.formats.listing import Listing, files_under
from owseg.formats.records import read_json
from owseg.formats.tools.cvat import find_cvat, read_cvat
from owseg.formats.tools.id_maps import find_id_maps, read_id_maps
from owseg.formats.tools.label_studio import is_tasks, read_tasks
from owseg.formats.tools.labelme import find_labelme, is_labelme, read_labelme
from owseg.formats.tools.yolo import find_yolo, read_yolo

JSON_READERS: tuple[tuple[Callable[[Any], bool], Callable[[Path, Any], Listing]], ...] = (
    (is_panoptic, read_panoptic),
    (is_dataset, read_coco),
    (is_videos, read_videos),
    (is_tasks, read_tasks),
    (is_labelme, read_labelme),
)

FILE_READERS: dict[str, Callable[[Path], Listing]] = {
    ".xml": read_cvat,
    ".yaml": read_yolo,
    ".yml": read_yolo,
    ".csv": read_open_images,
}

FOLDER_READERS: tuple[Callable[[Path, list[Path]], Listing | None], ...] = (
    read_cityscapes,
    read_mapillary,
    read_voc,
    read_ade20k,
    find_open_images,
    find_cvat,
    find_yolo,
    find_labelme,
    find_id_maps,
)
"""Each is given a folder and all its files, and gives `None` for another format."""


class NoDataset(InputError):
    """A folder holds no annotations, or none that are clearly its own."""


def list_dataset(path: Path, has_images_elsewhere: bool = False) -> Listing:
    """Read a dataset's list of images. No mask is decoded, and no photo opened."""
    if path.is_dir():
        return _from_folder(path, has_images_elsewhere)
    if path.suffix.lower() in FILE_READERS:
        return FILE_READERS[path.suffix.lower()](path)
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is an archive. Unpack it, and name its folder.")
    content = read_json(path, pack)
    if listing := _from_json(path, content):
        return listing
    if isinstance(content, list) and any(isinstance(each, Packed) for each in content[:1]):
        raise InputError(
            f"{path} is a results list, which has no images. Pass it as --predictions."
        )
    raise InputError(
        f"{path} is not a COCO dataset, with lists of images and annotations, nor a file of UVO, "
        "LabelMe or Label Studio (export JSON, not JSON-MIN)."
    )


def _from_json(path: Path, content: Any) -> Listing | None:
    return next((read(path, content) for fits, read in JSON_READERS if fits(content)), None)


def _from_folder(folder: Path, has_images_elsewhere: bool) -> Listing:
    jsons = [*folder.glob("[!.]*.[jJ][sS][oO][nN]"), *folder.glob("annotations/[!.]*.json")]
    if len(jsons) == 1:
        listing = _from_json(jsons[0], read_json(jsons[0], pack))
        # One LabelMe file may have more in the folders beside it.
        if listing and listing.format != "labelme":
            return listing
    exports = [each.parent for each in folder.glob(f"*/{MARKER}")]
    if len(exports) == 1 and list(folder.glob("[!.]*")) == exports:
        return _from_folder(exports[0], has_images_elsewhere)
    files = files_under(folder)
    for read in (*FOLDER_READERS, *[read_id_maps] * (has_images_elsewhere and not jsons)):
        if listing := read(folder, files):
            return listing
    if len(jsons) > 1:
        names = ", ".join(sorted(file.name for file in jsons)[:5])
        raise NoDataset(f"{folder} holds {len(jsons)} JSON files ({names}). Name the one to read.")
    raise NoDataset(
        f"{folder} holds no annotations that owseg reads. "
        "Name their file, or for a folder of id maps, pass --images."
    )
