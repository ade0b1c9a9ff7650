"""Binary masks that stay run-length encoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

from owseg.core import rle
from owseg.core.pairs import Pairs, shared_area
from owseg.core.types import Size

Index = int | slice | Sequence[int] | NDArray[Any]
"""A position, a slice, positions or a boolean array."""


def positions(index: Index, length: int) -> NDArray[np.int64]:
    """Resolve an index to the positions that it selects. A single position selects one."""
    return np.atleast_1d(np.arange(length)[index])


def _tight_crop(mask: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], int, int]:
    """Return a mask's pixels within its box, and the box's top and left."""
    if not len(rows := np.flatnonzero(mask.any(axis=1))):
        return mask[:0, :0], 0, 0
    band = mask[rows[0] : rows[-1] + 1]
    columns = np.flatnonzero(band.any(axis=0))
    return band[:, columns[0] : columns[-1] + 1], rows[0], columns[0]


def _strips(counts: bytes, edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Measure a mask's area between the neighbours in each row of (W, K + 1) pixel positions."""
    runs = np.concatenate([[0], rle.expand(counts)])
    ends = runs.cumsum()
    runs[1::2] = 0
    before = np.interp(edges, ends, runs.cumsum())
    return before[:, 1:] - before[:, :-1]


def _rebinned(values: NDArray[np.float64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sum the rows of `values` between fractional edges, which may lie beyond either end."""
    edges = edges.clip(0, len(values))
    row = np.minimum(edges.astype(int), len(values) - 1)
    before = (values.cumsum(axis=0) - values)[row] + (edges - row)[:, None] * values[row]
    return before[1:] - before[:-1]


@dataclass(frozen=True, eq=False)
class Overlaps:
    """The P pairs among N masks that share pixels, in the order of their later mask.

    Attributes:
        later: (P,) the higher index of each pair.
        earlier: (P,) the lower one.
        iou: (P,)
        areas: (N,) of all the masks.
    """

    later: NDArray[np.int64]
    earlier: NDArray[np.int64]
    iou: NDArray[np.float64]
    areas: NDArray[np.int64]

    def shared(self) -> NDArray[np.float64]:
        """Count the pixels that both masks of each pair have."""
        return shared_area(self.iou, self.areas[self.later] + self.areas[self.earlier])

    def by_later(self) -> Iterator[slice]:
        """Yield, for each mask, the slice that holds its pairs with earlier ones."""
        bounds = self.later.searchsorted(np.arange(len(self.areas) + 1))
        return (slice(*each) for each in pairwise(bounds.tolist()))


@dataclass(frozen=True, repr=False)
class Masks:
    """N masks of one image. Only `dense` builds full-size arrays.

    Attributes:
        counts: one COCO compressed RLE string for each mask.
        size: the image's (height, width).
    """

    counts: tuple[bytes, ...]
    size: Size

    @classmethod
    def from_dense(cls, masks: ArrayLike) -> "Masks":
        """Encode an (N, H, W) array, in which any value but zero is foreground."""
        dense = np.asarray(masks, dtype=bool)
        if dense.ndim != 3:
            raise ValueError(f"Expected masks of shape (N, H, W), got {dense.shape}.")
        size = (dense.shape[1], dense.shape[2])
        return cls(tuple(rle.encode_crop(*_tight_crop(mask), size) for mask in dense), size)

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: Index) -> "Masks":
        return Masks(tuple(self.counts[i] for i in positions(index, len(self))), self.size)

    def __repr__(self) -> str:
        return f"Masks({len(self)}, size={self.size})"

    def __add__(self, other: "Masks") -> "Masks":
        """List these masks, then those of `other`."""
        if other.size != self.size:
            raise ValueError(f"Masks of size {self.size} and {other.size} cannot be joined.")
        return Masks(self.counts + other.counts, self.size)

    def to_coco(self) -> list[dict[str, Any]]:
        """Return each mask as a COCO RLE record, ready for JSON or pycocotools."""
        return [{"size": list(self.size), "counts": counts.decode()} for counts in self.counts]

    def dense(self) -> NDArray[np.bool_]:
        """Decode to an (N, H, W) array, which takes a byte for every pixel of every mask."""
        dense = np.zeros((len(self), *self.size), bool)
        for mask, (top, left, crop) in zip(dense, self.crops(), strict=True):
            mask[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
        return dense

    def crops(self) -> Iterator[tuple[int, int, NDArray[np.bool_]]]:
        """Yield (top, left, pixels) for each mask, decoded within its box only."""
        for counts, box in zip(self.counts, self.boxes().astype(int).tolist(), strict=True):
            yield box[1], box[0], rle.decode_crop(counts, box, self.size)

    def sampled(
        self, rows: NDArray[np.int64], columns: NDArray[np.int64]
    ) -> Iterator[tuple[int, int, NDArray[np.bool_]]]:
        """Yield `crops()` after resampling the image to these ascending rows and columns."""
        for top, left, crop in self.crops():
            y0, y1 = np.searchsorted(rows, [top, top + crop.shape[0]])
            x0, x1 = np.searchsorted(columns, [left, left + crop.shape[1]])
            yield y0, x0, crop[rows[y0:y1] - top][:, columns[x0:x1] - left]

    def areas(self) -> NDArray[np.int64]:
        """Count each mask's pixels."""
        # One call a mask: under NumPy 2, pycocotools' `area` fails on lists of over 255.
        return np.array([coco_mask.area(record) for record in self.to_coco()], np.int64)

    def boxes(self) -> NDArray[np.float64]:
        """Return the tight (N, 4) xyxy boxes, on pixel edges. An empty mask has zeros."""
        boxes = coco_mask.toBbox(self.to_coco()).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return boxes

    def iou(self, other: "Masks", crowd: ArrayLike = False) -> NDArray[np.float64]:
        """Return the (N, M) IoUs with `other`.

        Where `crowd` marks one of `other`, the union is replaced by the area of the row's mask.
        """
        self._check_size(other)
        if not len(self) or not len(other):
            return np.zeros((len(self), len(other)))
        flags = np.broadcast_to(np.asarray(crowd, np.uint8), len(other)).tolist()
        return coco_mask.iou(self.to_coco(), other.to_coco(), flags)

    def pairs(self, other: "Masks", crowd: ArrayLike = False) -> Pairs:
        """Return the entries of `iou` that are not zero. Unlike it, this suits 100,000 masks."""
        self._check_size(other)
        flags = np.broadcast_to(crowd, len(other))
        return Pairs.among(
            self.boxes(), other.boxes(), lambda i, j: self[i].iou(other[j], flags[j])
        )

    def overlaps(self) -> "Overlaps":
        """List the `pairs` among these masks, each once."""
        boxes = self.boxes()
        pairs = Pairs.among(boxes, boxes, lambda i, j: self[i].iou(self[j]), only_earlier=True)
        return Overlaps(pairs.rows, pairs.columns, pairs.iou, self.areas())

    def _check_size(self, other: "Masks") -> None:
        if other.size != self.size:
            raise ValueError(f"Masks of size {self.size} and {other.size} cannot be compared.")

    def share_inside(self, other: "Masks") -> NDArray[np.float64]:
        """Return the (N, M) share of each of these masks that lies inside each of `other`."""
        return self.iou(other, crowd=True)

    def union(self) -> "Masks":
        """Merge all masks into one."""
        if not len(self):
            return Masks((rle.encode_crop(np.zeros((0, 0), bool), 0, 0, self.size),), self.size)
        if len(self) == 1:
            return self
        return Masks((coco_mask.merge(self.to_coco())["counts"],), self.size)

    def within(self, region: "Masks") -> "Masks":
        """Keep of each mask only the pixels in the single mask `region`."""
        (inside,) = region.to_coco()
        shared = (coco_mask.merge([each, inside], intersect=True) for each in self.to_coco())
        return Masks(tuple(each["counts"] for each in shared), self.size)

    def exclusive(self) -> "Masks":
        """Assign each pixel to the smallest mask that has it, or of equal ones to the last."""
        counts, order = list(self.counts), np.argsort(-self.areas(), kind="stable")[::-1]
        pairs = self[order].overlaps()
        for i, own in zip(order, pairs.by_later(), strict=True):
            if len(smaller := order[pairs.earlier[own]]):
                counts[i] = rle.subtract(counts[i], self[smaller].union().counts[0], self.size)
        return Masks(tuple(counts), self.size)

    def coverage(self, shape: Size) -> NDArray[np.float32]:
        """Lay a grid over the image, and return the exact (N, *shape) share of each cell filled."""
        (height, width), (rows, columns) = self.size, shape
        row_edges = np.linspace(0, height, rows + 1)
        column_edges = np.linspace(0, width, columns + 1)
        areas = np.zeros((len(self), rows, columns), np.float32)
        for cells, counts, box in zip(areas, self.counts, self.boxes().astype(int), strict=True):
            if box.any():
                first = row_edges.searchsorted(box[1], "right") - 1
                edges = row_edges[first : row_edges.searchsorted(box[3]) + 1]
                strips = _strips(counts, np.arange(box[0], box[2])[:, None] * height + edges)
                cells[first : first + len(edges) - 1] = _rebinned(strips, column_edges - box[0]).T
        return areas * np.float32(rows * columns / (height * width))
