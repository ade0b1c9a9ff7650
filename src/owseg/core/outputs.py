"""The forms in which networks return masks. The fields are named as a graph's outputs are."""

from typing import Generic, NamedTuple, TypeVar

Array = TypeVar("Array")


class GridOutputs(NamedTuple, Generic[Array]):
    """An image's masks as (N, h, w) logits that each span the whole input, with (N,) scores."""

    logits: Array
    scores: Array


class RegionOutputs(NamedTuple, Generic[Array]):
    """An image's masks as (N, h, w) logits that span (N, 4) xyxy regions, with (N,) scores."""

    logits: Array
    regions: Array
    scores: Array


class CellOutputs(NamedTuple, Generic[Array]):
    """N masks that are each a grid of square cells, whose grids differ in shape.

    Attributes:
        cells: (M, S, S) logits. A mask's cells follow each other, row by row.
        layout: (N, 3) each mask's first cell, and its rows and columns of cells.
        regions: (N, 4) the xyxy pixels that it spans.
        scores: (N,) estimates of its IoU.
    """

    cells: Array
    layout: Array
    regions: Array
    scores: Array


Outputs = GridOutputs[Array] | RegionOutputs[Array]
