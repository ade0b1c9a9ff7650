"""DAVIS, YouTube-VOS and their like: Annotations/[SIZE/]VIDEO/*.png, beside JPEGImages/.

A map's values are track ids.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from owseg.core.images import naming
from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED, Annotation
from owseg.formats.label_maps import add_frames, read_labels, regions
from owseg.formats.listing import Listing, above, split_named
from owseg.formats.records import Problems, read_json, read_text, reading
from owseg.formats.source import Source

MAP_FOLDERS = ("Annotations", "Annotations_unsupervised")
PHOTOS = "JPEGImages"
VOID = 255
VOID_COLOURS = (0xFFFFFF, 0xC0E0E0)
"""What the palettes of DAVIS and Pascal VOC show for void, in maps that were saved as RGB."""


def read_davis(source: Source) -> Listing | None:
    # A video's folder of maps, by the folder that holds the dataset or split, and by its variant.
    videos: dict[tuple[Path, Path], list[Path]] = defaultdict(list)
    for folder in dict.fromkeys(file.parent for file in source.files if file.suffix == ".png"):
        video, *higher = above(folder, 2)
        for root in (each.parent for each in higher if each.name in MAP_FOLDERS):
            if source.images or (root / PHOTOS).is_dir():
                videos[root, video.parent.relative_to(root)].append(video)
    if not videos:
        return None
    listing = Listing("davis", source.path, [], any_suffix=True)
    # The same videos may be there in several sizes.
    variant, *others = sorted({each for _, each in videos}, key=_order)
    if others:
        listing.notes.append(f"Its {variant} is read. To read {others[0]}, name that folder.")
    roots = [root for root, each in videos if each == variant]
    classes = {root: _classes(root) for root in roots}
    for root in roots:
        splits, photos = _splits(root), root.joinpath(PHOTOS, *variant.parts[1:])
        for video in videos[root, variant]:
            split = splits.get(video.name, split_named(root.name))
            is_binary = cache(partial(_is_black_and_white, video))
            load = partial(_load, classes[root].get(video.name, {}), is_binary)
            add_frames(listing, video, (photos,), load, split)
    return listing


def _order(variant: Path) -> tuple[str, bool, Path]:
    """Put the usual maps, which are those of 480p, first."""
    return variant.parts[0], variant.name != "480p", variant


def _classes(root: Path) -> dict[str, dict[str, str]]:
    """Return each video's classes by track id, from either dataset's own file."""
    if (path := root / "meta.json").is_file():
        with reading(path, "videos"):
            return {
                name: {
                    i: str(each.get("category", UNNAMED)) for i, each in video["objects"].items()
                }
                for name, video in read_json(path)["videos"].items()
            }
    if (path := root / "davis_semantics.json").is_file():
        with reading(path, "videos"):
            videos = read_json(path).items()
            return {name: {i: str(label) for i, label in each.items()} for name, each in videos}
    return {}


def _splits(root: Path) -> dict[str, str]:
    """Read the lists in ImageSets/, whose lines name a video or, in DAVIS 2016, a frame's files."""
    splits = {}
    for file in sorted(root.glob("ImageSets/**/*.txt")):  # 2017 comes after 2016, and overrules it.
        if split := split_named(file.stem.partition("-")[0]):
            for line in filter(None, map(str.strip, read_text(file).splitlines())):
                splits[PurePosixPath(line).parent.name or line] = split
    return splits


def _is_black_and_white(video: Path) -> bool:
    """Tell whether white is a video's one object, as in DAVIS 2016, and not the void."""
    for file in video.glob("[!.]*.png"):
        with naming(file), Image.open(file) as image:
            if image.mode == "P" or _masks(file).keys() - {VOID}:
                return False
    return True


def _masks(file: Path, size: Size | None = None) -> dict[int, bytes]:
    labels = read_labels(file, size)
    return regions(np.where(np.isin(labels, VOID_COLOURS), VOID, labels))


def _load(
    classes: dict[str, str],
    is_black_and_white: Callable[[], bool],
    file: Path,
    size: Size,
    problems: Problems,
) -> list[Annotation]:
    masks = _masks(file, size)
    if masks.keys() == {VOID} and is_black_and_white():
        masks = {1: masks[VOID]}
    return [
        Annotation(
            counts,
            classes.get(str(value), UNNAMED),
            f"id {value}",
            track_id=value,
            is_void=value == VOID,
        )
        for value, counts in masks.items()
    ]
