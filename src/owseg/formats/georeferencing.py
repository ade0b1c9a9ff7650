"""Where a GeoTIFF's pixels lie on the Earth. rasterio, of the geo extra, reads and projects."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owseg.core.deep_images import TiffHeader, tiff_header
from owseg.core.errors import InputError
from owseg.core.extras import require
from owseg.core.images import naming
from owseg.core.units import PixelScale

Points = NDArray[np.float64]

LONGITUDE_LATITUDE, GEOCENTRIC = "EPSG:4326", "EPSG:4978"
MOST_DISTORTION = 0.01
"""A projection that is true to this, as UTM is, is taken at its word, as GIS programs do."""


@dataclass(frozen=True)
class Georeference:
    """A GeoTIFF's place.

    Attributes:
        transform: rasterio's affine map from the stored pixels to the coordinate system `crs`.
    """

    path: Path
    header: TiffHeader
    transform: Any
    crs: Any

    def longitude_latitude(self, points: Points) -> Points:
        """Return the degrees in WGS 84 of (N, 2) xy points on the upright image's pixel edges."""
        return self._project(points, LONGITUDE_LATITUDE)[:, :2]

    @cached_property
    def scale(self) -> PixelScale:
        """The size in metres of the pixel at the image's centre."""
        points = np.divide(self.header.size[::-1], 2) + np.array([[0, 0], [1, 0], [0, 1]])
        in_space = self._project(points, GEOCENTRIC)
        # QR turns the two steps from space into the plane that they span.
        ground = np.linalg.qr((in_space[1:] - in_space[0]).T)[1]
        if self.crs.is_projected:
            stated = np.reshape(self.transform, (3, 3))[:2, :2] * self.crs.linear_units_factor[1]
            stated = stated[:, ::-1] if self.header.orientation >= 5 else stated
            stretch = np.linalg.svd(stated @ np.linalg.inv(ground), compute_uv=False)
            if np.abs(stretch - 1).max() < MOST_DISTORTION:
                return PixelScale("m", stated)
        return PixelScale("m", ground)

    def _project(self, points: Points, crs: str) -> Points:
        from rasterio.warp import transform

        (x, y), (height, width), orientation = points.T, self.header.size, self.header.orientation
        x = width - x if orientation in (2, 3, 6, 7) else x
        y = height - y if orientation in (3, 4, 7, 8) else y
        stored = (y, x) if orientation >= 5 else (x, y)
        east, north, _ = np.reshape(self.transform, (3, 3)) @ [*stored, np.ones_like(x)]
        try:
            projected = np.array(transform(self.crs, crs, east, north, np.zeros_like(east))).T
        except Exception as error:  # rasterio does not export the classes of GDAL's errors.
            raise _misplaced(self.path, str(error)) from error
        if not np.isfinite(projected).all():
            raise _misplaced(self.path, "its pixels lie outside its coordinate system")
        return projected


def geotiff_header(path: Path) -> TiffHeader | None:
    """Return the header of a file that is a GeoTIFF, and refuse one without the geo extra."""
    with naming(path):
        header = tiff_header(path)
    if not header or not header.is_georeferenced:
        return None
    require("geo", f"Placing {path} on a map")
    return header


def read_georeference(photo: object) -> Georeference | None:
    """Return a photo's place, or `None` for a photo in memory or a file that is no GeoTIFF.

    Raises:
        UsageError: for a GeoTIFF, if the geo extra is missing.
        InputError: if its georeferencing does not lead to a place on the Earth.
    """
    if not isinstance(photo, Path) or not (header := geotiff_header(photo)):
        return None
    import rasterio

    quietly = warnings.catch_warnings(action="ignore")  # What it warns of is checked below.
    with naming(photo), quietly, rasterio.open(photo, driver="GTiff") as raster:
        transform, crs = raster.transform, raster.crs
    if transform.is_identity or transform.is_degenerate:
        raise _misplaced(photo, "it has no grid of pixels, and at most control points")
    if not crs or not (crs.is_projected or crs.is_geographic):
        raise _misplaced(photo, "it names no coordinate system of the Earth")
    place = Georeference(photo, header, transform, crs)
    _ = place.scale  # This fails now, and not later, if the image cannot be projected.
    return place


def _misplaced(path: Path, cause: str) -> InputError:
    return InputError(f"{path} cannot be placed on a map: {cause}.")
