"""How large a pixel is."""

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import UsageError

UNITS = ("nm", "um", "mm", "cm", "m", "km", "in", "ft")
LENGTH = re.compile(r"\s*([\d.]+(?:e[+-]?\d+)?)\s*([a-z]+)(?:/px)?\s*")


@dataclass(frozen=True, eq=False)
class PixelScale:
    """A unit of length, and the size of a pixel in it.

    Attributes:
        unit: `px`, one of `UNITS`, or empty if the user did not name it.
        steps: (2, 2) whose columns are the steps of one pixel to the right and one down. A map's
            pixels need not be square on the ground.
    """

    unit: str
    steps: NDArray[np.float64]

    @classmethod
    def of(cls, pixel_size: "PixelSize") -> "PixelScale":
        """Read a pixel's side, as a number or as text such as "0.5um". Without one it is 1 px."""
        if pixel_size is None:
            return PIXELS
        if isinstance(pixel_size, PixelScale):
            return pixel_size
        side, unit = pixel_size, ""
        if isinstance(side, str) and (match := LENGTH.fullmatch(re.sub("[µμ]", "u", side))):
            side, unit = match.groups()
        try:
            if 0 < float(side) < math.inf and unit in (*UNITS, ""):
                return cls(unit, float(side) * np.eye(2))
        except (TypeError, ValueError):
            pass
        raise UsageError(
            f"`pixel_size` must be the side of one pixel, such as 0.5um, not {pixel_size!r}. "
            f"The units are {', '.join(UNITS)}."
        )

    @property
    def area(self) -> float:
        (a, b), (c, d) = self.steps.tolist()
        return abs(a * d - b * c)

    def length_name(self, name: str) -> str:
        return f"{name}_{self.unit}" if self.unit else name

    def area_name(self, name: str) -> str:
        return self.length_name(name) + ("" if self.unit in ("px", "") else "2")


PIXELS = PixelScale("px", np.eye(2))
PixelSize = float | str | PixelScale | None
