"""Annotated images."""

from dataclasses import dataclass
from pathlib import Path

from owseg.core.instances import Instances
from owseg.core.rle import Size


@dataclass(frozen=True)
class Sample:
    """One image of a dataset.

    Attributes:
        id: its id in the annotation file, as text.
        names: the relative paths that the file knows it by, the stated file name first.
        size: its (height, width) according to the file.
        objects: its annotations, which may be empty.
        path: where the image lies, once it has been looked for.
    """

    id: str
    names: tuple[str, ...]
    size: Size
    objects: Instances
    path: Path | None = None


@dataclass(frozen=True)
class Dataset:
    """The content of an annotation file.

    Attributes:
        source: that file.
        samples: its images, in the file's order.
        categories: the names of its classes.
        image_folder: where the file says that its images are, if it does.
    """

    source: Path
    samples: list[Sample]
    categories: tuple[str, ...]
    image_folder: Path | None = None
