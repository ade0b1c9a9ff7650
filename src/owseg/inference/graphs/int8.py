"""How finely this CPU lets weights be quantised."""

from functools import cache

import numpy as np

from owseg.inference.graphs.session import Graph
from owseg.inference.model_folder import SHIPPED_GRAPHS

PROBE = SHIPPED_GRAPHS / "probe.onnx"
"""Multiplies (4, 4) uint8 `values` by int8 weights that are all 127."""

LEVELS = "levels"
"""The name under which an int8 graph is given the result of `weight_levels`."""


@cache
def weight_levels() -> int:
    """Return the largest quantised weight whose products with uint8 inputs add up exactly.

    Without VNNI, an x86 CPU adds pairs of them in 16 bits, which hold no more than 2 * 255 * 64.
    """
    sums = Graph(PROBE, "cpu").run({"values": np.full((4, 4), 255)}, threads=1)["sums"]
    return 127 if (sums == 4 * 255 * 127).all() else 64
