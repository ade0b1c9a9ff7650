"""Calling a graph that turns boxes into masks."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from owseg.core.regions import Candidates, CellOutputs, joined_cells
from owseg.core.types import Size
from owseg.inference.graphs.session import Arrays
from owseg.postprocess.regrowing import Boxes

CELL = 16
"""Pixels along one side of the cells that SAM's decoder reads."""

MOST_CELLS = 2048
"""Keeps a call within a CPU's cache."""

MOST_PADDING = 128
"""Decoding this many cells costs about as much as starting another call."""


def decode_in_groups(
    run: Callable[..., Arrays], margin: float, size: Size, boxes: Boxes
) -> Candidates:
    """A call pads all of its boxes' windows to the largest, so boxes of like size share one."""
    start = np.floor((boxes[:, :2] - margin).clip(0) / CELL)
    stop = np.ceil(np.minimum(boxes[:, 2:] + margin, size[::-1]) / CELL)
    groups, found = list(like_sized((stop - start).prod(axis=1))), []
    for group in groups:
        cells, grids, regions, scores = CellOutputs(**run(boxes=boxes[group]))
        logits = [joined_cells(own, *grid) for own, grid in zip(cells, grids.tolist(), strict=True)]
        found.append(Candidates(logits, regions, scores))
    return Candidates.joined(found)[np.concatenate(groups).argsort().tolist()]


def like_sized(lengths: NDArray[np.floating]) -> Iterator[NDArray[np.int64]]:
    """Yield the positions of the windows of each call, given how many cells each window has."""
    rest = np.argsort(-lengths, kind="stable")
    while len(rest):
        padded = lengths[rest[0]] * np.arange(1, len(rest) + 1)
        fits = (padded <= MOST_CELLS) & (padded - lengths[rest].cumsum() <= MOST_PADDING)
        group, rest = np.split(rest, [max(fits.sum(), 1)])
        yield group


def decode_singly(run: Callable[..., Arrays], boxes: Boxes) -> Candidates:
    """The graph of an export in format version 1 takes one box."""
    each = (run(box=box) for box in boxes)
    return Candidates.joined(
        [Candidates(list(e["logits"]), e["regions"], e["scores"]) for e in each]
    )
