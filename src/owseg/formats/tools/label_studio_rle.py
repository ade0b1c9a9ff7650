"""Label Studio's brush code: runs over an RGBA image's bytes, row by row, packed as bits.

It starts with the count of values (32 bits), their width less one (5), and four widths for run
lengths, each less one (4 x 4). A run then has a bit for "one repeated value", two that pick a
width, its length less one in that width, and its one value or all its values.
"""

import numpy as np
from numpy.typing import NDArray

from owseg.core import rle
from owseg.core.types import Size

CHANNELS = 4
LENGTH_BITS = (3, 4, 8, 16)
LONGEST = 2 ** LENGTH_BITS[-1]


def encode(top: int, left: int, crop: NDArray[np.bool_], size: Size) -> list[int]:
    """Encode a cropped mask, with 255 in all four channels."""
    by_rows = rle.expand(rle.encode_crop(crop.T, left, top, size[::-1])) * CHANNELS
    bits = [f"{size[0] * size[1] * CHANNELS:032b}{7:05b}", *(f"{n - 1:04b}" for n in LENGTH_BITS)]
    for position, run in enumerate(by_rows.tolist()):
        for start in range(0, run, LONGEST):
            less_one = min(run - start, LONGEST) - 1
            choice = next(i for i, width in enumerate(LENGTH_BITS) if less_one < 2**width)
            bits.append(
                f"1{choice:02b}{less_one:0{LENGTH_BITS[choice]}b}{255 * (position % 2):08b}"
            )
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist()


def decode(packed: object, size: Size) -> NDArray[np.bool_]:
    """Return the pixels whose alpha is over half of the highest, since a brush has a soft edge."""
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
        repeats, length = take(1), take(widths[take(2)]) + 1
        values += [take(word) for _ in range(1 if repeats else length)]
        ends += [ends[-1] + length] if repeats else range(ends[-1] + 1, ends[-1] + length + 1)
    # Alpha is a pixel's last value, so a run has it for each pixel that ends within the run.
    pixels, alphas = np.diff(np.minimum(ends, total) // CHANNELS), np.array(values)
    return np.repeat(2 * alphas > alphas[pixels > 0].max(), pixels).reshape(size)
