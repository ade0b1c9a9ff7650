"""Label Studio's brush code: runs over an RGBA image's bytes, row by row, packed as bits.

It starts with the count of values (32 bits), their width less one (5), and four widths for run
lengths, each less one (4 x 4). A run then has a bit for "one repeated value", two that pick a
width, its length less one in that width, and its one value or all its values.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from owseg.core import rle
from owseg.core.masks import Masks
from owseg.core.types import Size

CHANNELS = 4
LENGTH_BITS = (3, 4, 8, 16)
LONGEST = 2 ** LENGTH_BITS[-1]


def encode(top: int, left: int, crop: NDArray[np.bool_], size: Size) -> list[int]:
    """Encode a cropped mask, with 255 in all four channels."""
    by_rows = rle.expand(rle.encode_crop(crop.T, left, top, size[::-1])) * CHANNELS
    bits = [f"{size[0] * size[1] * CHANNELS:032b}{7:05b}", *(f"{n - 1:04b}" for n in LENGTH_BITS)]
    for position, run in enumerate(by_rows.tolist()):
        (full, rest), value = divmod(run, LONGEST), 255 * (position % 2)
        bits += [_run_bits(LONGEST, value) * full, _run_bits(rest, value) if rest else ""]
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist()


@lru_cache(4096)
def _run_bits(length: int, value: int) -> str:
    choice = next(i for i, width in enumerate(LENGTH_BITS) if length <= 2**width)
    return f"1{choice:02b}{length - 1:0{LENGTH_BITS[choice]}b}{value:08b}"


def decode(packed: object, size: Size) -> bytes:
    """Return COCO's RLE of the pixels with over half of the highest alpha, as a brush is soft."""
    ends, values = _runs(packed, size)
    # Alpha is a pixel's last value, so a run has it for each pixel that ends within the run.
    edges = np.minimum(ends // CHANNELS, size[0] * size[1])
    inside = np.flatnonzero(2 * values > values[edges[1:] > edges[:-1]].max())
    by_rows = rle.encode_edges(np.concatenate([edges[inside], edges[inside + 1]]), size[::-1])
    ((left, top, transposed),) = Masks((by_rows,), size[::-1]).crops()
    return rle.encode_crop(transposed.T, top, left, size)


def _runs(packed: object, size: Size) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return 0 and the end of each run, and each run's value."""
    if not isinstance(packed, list):
        raise ValueError("its RLE is not a list of bytes")
    bits = (np.unpackbits(np.frombuffer(bytes(packed), np.uint8)) + ord("0")).tobytes()
    at = 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        if at > len(bits):
            raise ValueError("its RLE ends before the image does")
        return int(bits[at - count : at], 2)

    total, word = take(32), take(5) + 1
    if total != size[0] * size[1] * CHANNELS:
        raise ValueError(
            f"its RLE covers {total // CHANNELS} pixels, but the image has {size[0] * size[1]}"
        )
    widths = [take(4) + 1 for _ in LENGTH_BITS]
    values: list[int] = []
    ends = [0]
    while ends[-1] < total:
        start = at
        repeats, choice = divmod(take(3), 4)
        length = take(widths[choice]) + 1
        if repeats:
            values.append(take(word))
            ends.append(ends[-1] + length)
            # The background of a large photo is the longest run, thousands of times over.
            code = bits[start:at]
            while bits.startswith(code, at):
                at, ends[-1] = at + len(code), ends[-1] + length
        else:
            values += [take(word) for _ in range(length)]
            ends += range(ends[-1] + 1, ends[-1] + length + 1)
    return np.array(ends), np.array(values)
