"""GeoJSON: in longitude and latitude for a GeoTIFF, and otherwise in pixels, as QuPath reads it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owseg.core.components import label_pieces
from owseg.core.masks import Masks
from owseg.core.storage.layout import FreeNames
from owseg.formats.label_maps import regions
from owseg.formats.polygons import trace
from owseg.formats.simplification import Ring, signed_area, simplify
from owseg.formats.tables import object_table
from owseg.formats.writing import Export, JsonStream, Picture

Polygon = list[Ring]
"""An outer ring, and then its holes."""

OBJECTS_AT_ONCE = 1000
DECIMALS = 9
"""Of a degree. The last is a tenth of a millimetre."""


class GeoJsonWriter:
    """The objects of a/b.tif are a/b.geojson. Outlines are exact unless a tolerance is given."""

    def __init__(self, folder: Path, export: Export) -> None:
        self._folder, self._tolerance, self._names = folder, export.tolerance or 0, FreeNames()

    def add(self, picture: Picture) -> None:
        path = self._folder / self._names.take(picture.file_name).with_suffix(".geojson")
        stream = JsonStream(path, '{"type": "FeatureCollection", "features": ')
        for start in range(0, len(picture.objects), OBJECTS_AT_ONCE):
            some = slice(start, start + OBJECTS_AT_ONCE)
            part = replace(
                picture, objects=picture.objects[some], object_ids=picture.object_ids[some]
            )
            features = zip(_properties(part), self._geometries(part), strict=True)
            stream.extend(
                [{"type": "Feature", "properties": p, "geometry": each} for p, each in features]
            )
        stream.close("}")

    def finish(self) -> None:
        pass

    def _geometries(self, picture: Picture) -> Iterator[dict[str, Any]]:
        shapes = [polygons(*crop, self._tolerance) for crop in picture.objects.masks.crops()]
        rings = [ring for shape in shapes for polygon in shape for ring in polygon]
        if picture.place:  # One call for all rings, since each call sets up the projection anew.
            points = picture.place.longitude_latitude(np.concatenate(rings).astype(float))
            rings = np.split(points.round(DECIMALS), np.cumsum([len(ring) for ring in rings])[:-1])
        placed = iter(rings)
        for shape in shapes:
            own = [[_closed(next(placed), i > 0) for i in range(len(each))] for each in shape]
            if len(own) == 1:
                yield {"type": "Polygon", "coordinates": own[0]}
            else:
                yield {"type": "MultiPolygon", "coordinates": own}


def _properties(picture: Picture) -> Iterator[dict[str, Any]]:
    table = object_table(picture)
    for values in zip(*(column.tolist() for column in table.values()), strict=True):
        # JSON has no NaN, which is the one value that differs from itself.
        row = {name: value for name, value in zip(table, values, strict=True) if value == value}
        if picture.place:
            yield row
        else:
            number, label = row.pop("id"), row.pop("class")
            yield {
                "id": number,
                "class": label,
                "objectType": "detection",
                "name": str(number),
                "classification": {"name": label},
                "measurements": row | {"touches_border": int(row["touches_border"])},
            }


def _closed(ring: Ring, is_hole: bool) -> list[list[float]]:
    """Repeat the first point, and wind the ring as RFC 7946 asks: a hole goes clockwise."""
    points = (ring[::-1] if (signed_area(ring - ring[0]) > 0) == is_hole else ring).tolist()
    return [*points, points[0]]


def polygons(top: int, left: int, crop: NDArray[np.bool_], tolerance: float = 0) -> list[Polygon]:
    """Outline a cropped mask with polygons that GIS programs accept as valid.

    No ring may touch itself, so pixels that meet only at a corner are separate polygons.
    """
    rings = _simple_rings(crop)
    if len(rings) > 1:
        labels, count = label_pieces(crop, diagonal=False)
        if count > 1:
            pieces = Masks(tuple(regions(labels).values()), (crop.shape[0], crop.shape[1]))
            return [
                polygons(top + y, left + x, each, tolerance)[0] for y, x, each in pieces.crops()
            ]
        rings.sort(key=signed_area, reverse=True)  # Only the outer ring's is positive.
    return [[ring + np.array([left, top]) for ring in simplify(rings, crop, tolerance).values()]]


def _simple_rings(mask: NDArray[np.bool_]) -> list[Ring]:
    """Trace a mask, and cut each ring apart wherever it passes through one corner twice."""
    rings = []
    for ring in trace(mask):
        path: dict[tuple[int, int], None] = {}
        for point in map(tuple, ring.tolist()):
            if point in path:
                loop = [path.popitem()[0]]
                while loop[-1] != point:
                    loop.append(path.popitem()[0])
                rings.append(np.array(loop[::-1]))
            path[point] = None
        rings.append(np.array(list(path)))
    return rings
