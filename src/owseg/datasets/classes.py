"""Splitting a dataset's classes into seen and unseen ones."""

from collections.abc import Sequence
from difflib import get_close_matches

from owseg.core.errors import UsageError
from owseg.core.sample import Dataset

VOC = (
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "boat", "bird", "cat",
    "dog", "horse", "sheep", "cow", "bottle", "chair", "couch", "potted plant", "dining table",
    "tv",
)  # fmt: skip
"""Pascal VOC's twenty classes, by their names in COCO."""

CITYSCAPES = ("person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")

SPLITS = {"voc": VOC, "non-voc": VOC, "cityscapes": CITYSCAPES}

OTHER_NAMES = {
    "airplane": ("aeroplane",),
    "couch": ("sofa",),
    "dining table": ("diningtable",),
    "potted plant": ("pottedplant",),
    "tv": ("tvmonitor",),
    "motorcycle": ("motorbike", "object--vehicle--motorcycle"),
    "person": ("human--person", "human--person--individual"),
    "rider": tuple(
        f"human--rider--{kind}" for kind in ("bicyclist", "motorcyclist", "other-rider")
    ),
    "train": ("object--vehicle--on-rails",),
    **{name: (f"object--vehicle--{name}",) for name in ("car", "truck", "bus", "bicycle")},
}
"""What Pascal VOC and Mapillary Vistas call those classes."""


def seen_classes(seen: str | Sequence[str] | None, dataset: Dataset) -> tuple[str, ...]:
    """Resolve a split's name, comma-separated names or a list of names against a dataset's classes.

    A name that the dataset lacks is an error, since that class would silently count as unseen.
    """
    if seen is None:
        return ()
    known = dataset.categories
    # A class may have commas in its name, as ADE20K's do.
    listed = seen.split(",") if isinstance(seen, str) and seen not in known else seen
    names = [
        name.strip() for name in ([listed] if isinstance(listed, str) else listed) if name.strip()
    ]
    if not names:
        raise UsageError('`seen` names no class. Give "voc", or names with commas between them.')
    split = names[0].lower() if len(names) == 1 and names[0] not in known else ""
    if split in SPLITS:
        names = [own for name in SPLITS[split] for own in _spellings(name, known)]
    if missing := [name for name in names if name not in known]:
        near = get_close_matches(missing[0], known, n=3, cutoff=0)
        raise UsageError(
            f"{dataset.source} has no class named {', '.join(map(repr, missing))}.\n"
            f"Give `seen` the file's own names, such as: {', '.join(near) or '(it has none)'}."
        )
    if split == "non-voc" and not (names := [name for name in known if name not in names]):
        raise UsageError(f"{dataset.source} has no class besides Pascal VOC's.")
    return tuple(dict.fromkeys(names))


def _spellings(name: str, known: Sequence[str]) -> list[str]:
    return [each for each in (name, *OTHER_NAMES.get(name, ())) if each in known] or [name]
