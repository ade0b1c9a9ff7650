"""A Label Studio project's labelling interface: where its photo is, and what regions it takes."""

import secrets
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import UsageError
from owseg.core.instances import Instances
from owseg.core.types import Size
from owseg.formats.annotations import UNNAMED
from owseg.formats.polygons import one_polygon
from owseg.formats.tools import label_studio_rle
from owseg.formats.tools.label_studio_writer import region_frame

OUTPUTS = ("brushlabels", "polygonlabels", "rectanglelabels")
"""The tags that can show an object, the most exact first."""

Region = dict[str, Any]


@dataclass(frozen=True)
class Interface:
    """The tag that gets the objects, and the image that it draws on.

    Attributes:
        field: the key of the photo's address in a task's data.
        labels: the tag's label for each name, in lower case, that stands for it.
    """

    kind: str
    name: str
    image: str
    field: str
    labels: dict[str, str]

    @classmethod
    def parse(cls, config: str) -> "Interface":
        try:
            tags = list(fromstring(config).iter())
        except (ParseError, ValueError) as error:
            raise UsageError(f"The labelling interface is not XML: {error}.") from error
        images = {
            tag.get("name"): tag.attrib["value"].removeprefix("$")
            for tag in tags
            if tag.tag.lower() == "image" and "value" in tag.attrib
        }
        for kind in OUTPUTS:
            for tag in tags:
                if tag.tag.lower() == kind and (image := tag.get("toName", "")) in images:
                    return cls(kind, tag.get("name", ""), image, images[image], _labels(tag))
        raise UsageError(
            "The labelling interface needs an Image with BrushLabels, PolygonLabels or "
            "RectangleLabels."
        )

    def label_for(self, name: str) -> list[str]:
        """Return an object's label. One that matches none is left for a person to name."""
        if label := self.labels.get(name.casefold()):
            return [label]
        offered = set(self.labels.values())
        return list(offered) if name == UNNAMED and len(offered) == 1 else []

    def regions(self, objects: Instances) -> list[Region]:
        assert objects.categories is not None
        assert objects.scores is not None
        size = objects.masks.size
        described = objects.categories.tolist(), objects.scores.tolist(), objects.masks.crops()
        return [
            {
                "id": secrets.token_hex(5),
                **region_frame(self.name, self.image, self.kind, size),
                "score": score,
                "value": self._shape(*crop, size) | {self.kind: self.label_for(name)},
            }
            for name, score, crop in zip(*described, strict=True)
        ]

    def _shape(self, top: int, left: int, crop: NDArray[np.bool_], size: Size) -> dict[str, Any]:
        if self.kind == "brushlabels":
            return {"format": "rle", "rle": label_studio_rle.encode(top, left, crop, size)}
        percent = 100 / np.array(size[::-1])
        if self.kind == "polygonlabels":
            points = (one_polygon(top, left, crop, None) * percent).clip(0, 100)
            return {"points": points.tolist(), "closed": True}
        box = (np.array([[left, top], crop.shape[::-1]]) * percent).clip(0, 100).ravel().tolist()
        return dict(zip(("x", "y", "width", "height"), box, strict=True)) | {"rotation": 0}


def _labels(tag: Element) -> dict[str, str]:
    labels = {}
    for label in tag.iter("Label"):
        value = label.get("value", "")
        for name in filter(None, [*label.get("predicted_values", "").split(","), value]):
            labels[name.strip().casefold()] = label.get("alias") or value
    return labels | {each.casefold(): each for each in labels.values()}
