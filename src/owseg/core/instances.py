"""The objects of one image, whether predicted or annotated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.errors import UsageError
from owseg.core.images import ImageLike, read_image, size_of
from owseg.core.masks import Index, Masks, positions
from owseg.core.measuring import Table, mean_colours, measure_masks
from owseg.core.types import Size
from owseg.core.units import PixelScale, PixelSize

UNNAMED = "object"
"""The class of an object that has none."""

UNTRACKED = -1
"""The track id of an object that is in no track, in a dataset where others are."""


@dataclass(frozen=True, eq=False, repr=False)
class Instances:
    """N objects in the frame of their image. Indexing selects from every field at once.

    Attributes:
        masks: their masks.
        boxes: (N, 4) xyxy pixels.
        scores: (N,) confidence, for predictions.
        categories: (N,) class names, for annotations and from a model that has classes.
        crowd: (N,) true for a region that covers many objects, and counts as none of them.
        stated_areas: (N,) the areas in the annotation file, by which COCO sorts objects into sizes.
        head_boxes: (N, 4) the boxes that an R-CNN predicted its masks in, which may be looser
            than `boxes`. Box recall is scored on these, as in the papers.
        track_ids: (N,) the id that each object keeps from frame to frame of a video.
    """

    masks: Masks
    boxes: NDArray[np.float64]
    scores: NDArray[np.float64] | None = None
    categories: NDArray[np.str_] | None = None
    crowd: NDArray[np.bool_] | None = None
    stated_areas: NDArray[np.float64] | None = None
    head_boxes: NDArray[np.float64] | None = None
    track_ids: NDArray[np.int64] | None = None

    def __post_init__(self) -> None:
        for name, values in self._present().items():
            expected = (len(self), 4) if name.endswith("boxes") else (len(self),)
            if name != "masks" and values.shape != expected:
                raise ValueError(f"Expected {name} of shape {expected}, got {values.shape}.")

    @classmethod
    def from_masks(cls, masks: Masks, **optional_fields: Any) -> "Instances":
        """Take the boxes from the masks."""
        arrays = {name: np.asarray(values) for name, values in optional_fields.items()}
        return cls(masks, masks.boxes(), **arrays)

    @classmethod
    def empty(cls, size: Size) -> "Instances":
        """No objects, for an image of `size`."""
        return cls.from_masks(Masks((), size), scores=[])

    @property
    def is_crowd(self) -> NDArray[np.bool_]:
        """`crowd`, or all false where it is not given."""
        return np.zeros(len(self), bool) if self.crowd is None else self.crowd

    def ranked(self) -> "Instances":
        """Sort by falling score. Ties, and objects without scores, keep their order."""
        return self if self.scores is None else self[np.argsort(-self.scores, kind="stable")]

    def draw(self, photo: ImageLike) -> Image.Image:
        """Return a copy of the photo with the objects tinted, outlined and named.

        A tracked object has the same colour in every frame.
        """
        from owseg.core.overlay import draw_overlay  # It imports this module.

        return draw_overlay(self._own_photo(photo), self, max(self.masks.size))

    def measure(self, pixel_size: PixelSize = None, photo: ImageLike | None = None) -> Table:
        """Return a dict of columns with a row for each object, as `pandas.DataFrame` takes it.

        A column's name ends in its unit, as in `area_px` or `area_um2`.

        Args:
            pixel_size: the side of a pixel, such as "0.5um". With a bare number, the names of
                lengths and areas have no unit.
            photo: the objects' photo, to add their mean colours.
        """
        known = {"class": self.categories, "score": self.scores, "track_id": self.track_ids}
        table: Table = {name: values for name, values in known.items() if values is not None}
        table |= measure_masks(self.masks, PixelScale.of(pixel_size))
        return table if photo is None else table | mean_colours(self.masks, self._own_photo(photo))

    def to_supervision(self, classes: Mapping[str, int] | None = None) -> Any:
        """Convert to `supervision.Detections`, with dense masks. That package must be installed.

        Args:
            classes: the id of each name, such as `Model.classes`, so that all photos agree.
                Without it, ids number this photo's names alphabetically from 0.
        """
        names = np.full(len(self), "object") if self.categories is None else self.categories
        if classes:
            class_ids = np.array([classes[name] for name in names], int)
        else:
            class_ids = np.unique(names, return_inverse=True)[1]
        return import_module("supervision").Detections(
            xyxy=self.boxes.astype(np.float32),
            mask=self.masks.dense(),
            confidence=self.scores,
            class_id=class_ids,
            tracker_id=self.track_ids,
            data={"class_name": names},
        )

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, index: Index) -> "Instances":
        chosen = positions(index, len(self))
        return Instances(**{name: values[chosen] for name, values in self._present().items()})

    def __iter__(self) -> Iterator["Instances"]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Instances({len(self)}, size={self.masks.size}, fields={list(self._present())})"

    def _repr_html_(self) -> str:
        from owseg.core.notebook import as_html

        return as_html(self)

    def _own_photo(self, image: ImageLike) -> Image.Image:
        photo, (height, width) = read_image(image), self.masks.size
        if size_of(photo) != (height, width):
            raise UsageError(
                f"`photo` is {photo.width}x{photo.height}, but the masks are of a {width}x{height} "
                "image. Pass the photo that they were found in."
            )
        return photo

    def _present(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}
