"""Annotated images."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from owseg.core.images import read_image
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.storage.files import sha256_of
from owseg.core.types import Size


@dataclass(frozen=True, slots=True)
class FramePosition:
    """Where an image stands in a video.

    Attributes:
        video: the video's name, which no other video of the dataset has.
        number: the frame's place in the video, counted from 0. Numbers may have gaps.
        seconds: its time since the first frame, if that is known.
    """

    video: str
    number: int
    seconds: float | None = None


@dataclass(frozen=True)
class Sample:
    """One image of a dataset.

    Attributes:
        id: its id in the annotation file, as text.
        names: the relative paths that the file knows it by, the stated file name first.
        size: the (height, width) that its masks were drawn at.
        objects: its annotations, which may be empty.
        path: where the image lies, if it was looked for.
        is_upright: whether it was annotated with its EXIF rotation applied.
        split: `train`, `val` or `test`, or empty if the dataset does not say.
        is_finished: whether a person submitted its annotations, if the dataset says.
        frame: its place in a video, if it is a frame. Track ids hold within that video.
        void: one mask of the pixels that the dataset leaves undecided, if it has any.
    """

    id: str
    names: tuple[str, ...]
    size: Size
    objects: Instances
    path: Path | None = None
    is_upright: bool = True
    split: str = ""
    is_finished: bool | None = None
    frame: FramePosition | None = None
    void: Masks | None = None

    @property
    def ground_truth(self) -> Instances:
        """Its objects and any void, as a crowd. Its box is empty, so that it excuses only masks."""
        if self.void is None:
            return self.objects
        objects = self.objects
        assert objects.categories is not None and objects.stated_areas is not None  # noqa: PT018
        return Instances(
            objects.masks + self.void,
            np.vstack([objects.boxes, np.zeros(4)]),
            categories=np.append(objects.categories, ""),
            crowd=np.append(objects.is_crowd, True),
            stated_areas=np.append(objects.stated_areas, 0),
        )

    @property
    def is_scored(self) -> bool:
        """Whether every object has a score, as predictions do."""
        return self.objects.scores is not None and not np.isnan(self.objects.scores).any()

    def photo(self) -> Image.Image:
        assert self.path is not None
        return read_image(self.path, self.is_upright, tell=None)

    def photo_key(self) -> str:
        """Identify the pixels that `photo` returns, wherever the file lies."""
        assert self.path is not None
        return sha256_of(self.path) + ("" if self.is_upright else "-unturned")


@dataclass(frozen=True)
class Dataset:
    """The content of an annotation file or folder.

    Attributes:
        source: that file or folder.
        samples: its images, in its order.
        categories: the names of its classes.
        class_ids: the ids of those classes that have one, numbered as in COCO.
        is_project: whether it is a project of `label`. Its samples are then the finished photos,
            in which every wanted object is labelled.
    """

    source: Path
    samples: list[Sample]
    categories: tuple[str, ...]
    class_ids: dict[str, int] = field(default_factory=dict)
    is_project: bool = False
