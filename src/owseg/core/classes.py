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


def seen_classes(seen: str | Sequence[str] | None, dataset: Dataset) -> tuple[str, ...]:
    """Resolve `voc`, comma-separated names or a list of names against a dataset's classes.

    A name that the dataset lacks is an error, since that class would silently count as unseen.
    """
    if seen is None:
        return ()
    listed = seen.split(",") if isinstance(seen, str) else seen
    names = [name.strip() for name in listed if name.strip()]
    if not names:
        raise UsageError("--seen names no class. Give `voc`, or names with commas between them.")
    if [name.lower() for name in names] == ["voc"]:
        names = list(VOC)
    if missing := [name for name in names if name not in dataset.categories]:
        near = get_close_matches(missing[0], dataset.categories, n=3, cutoff=0)
        raise UsageError(
            f"{dataset.source} has no class named {', '.join(map(repr, missing))}.\n"
            f"Give --seen the file's own names, such as: {', '.join(near) or '(it has none)'}."
        )
    return tuple(dict.fromkeys(names))
