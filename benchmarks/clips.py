"""Seeded clips with true masks, made from annotated photos, for benchmarks/tracking.py.

A shaky camera pans, zooms and turns over a photo. Objects that were cut out of other photos move
and spin in front of it, and all of them cross near one point. Every frame gets new noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from owseg import Masks
from owseg.core import rle
from owseg.core.sample import Sample

FRAMES = 24
LONG_SIDE = 640
CUTOUTS = 3
NOISE = 4
"""The standard deviation, in grey levels."""


@dataclass(frozen=True)
class Clip:
    """T frames that show N objects, of which the last `CUTOUTS` move.

    Attributes:
        masks: the visible pixels of all N objects, for each frame.
        visible: (T, N) the share of each object that is neither covered nor out of the frame.
    """

    frames: list[np.ndarray]
    masks: list[Masks]
    visible: np.ndarray


@dataclass(frozen=True)
class Layer:
    """An image, a map of its objects numbered from 1, and its 2x3 matrix for each frame."""

    pixels: np.ndarray
    ids: np.ndarray
    matrices: list[np.ndarray]


def make_clip(sample: Sample, others: Sequence[Sample], random: np.random.Generator) -> Clip:
    size = tuple(round(side * LONG_SIDE / max(sample.size)) for side in sample.size)
    crossing = complex(*(random.uniform(0.35, 0.65, 2) * size[::-1]))
    when, heading = random.uniform(0.3, 0.7) * FRAMES, random.uniform(0, 2 * np.pi)
    layers = [_filmed(sample, size, random)]
    for i in range(CUTOUTS):
        direction = np.exp(1j * (heading + 2 * np.pi * i / CUTOUTS))
        layers.append(_moving(*_cut_out(others, random), crossing, when, direction, random))
    counts = [np.bincount(layer.ids.ravel())[1:] for layer in layers]
    frames, masks, visible = [], [], []
    for t in range(FRAMES):
        pixels, ids = _composed(layers, t, size)
        noise = NOISE * random.standard_normal(pixels.shape, np.float32)
        frames.append(np.rint(pixels + noise).clip(0, 255).astype(np.uint8))
        zooms = [np.linalg.det(layer.matrices[t][:, :2]) for layer in layers]
        whole = np.concatenate([own * zoom for own, zoom in zip(counts, zooms, strict=True)])
        masks.append(_masks(ids, len(whole)))
        visible.append(masks[-1].areas() / whole.clip(1))
    return Clip(frames, masks, np.array(visible))


def _filmed(sample: Sample, size: tuple[int, int], random: np.random.Generator) -> Layer:
    """In a frame, pan by 3 to 5 px and zoom by up to 0.5%, turn by up to 0.25°, shake by 1 px."""
    ids = np.zeros(sample.size, np.uint16)
    objects = sample.objects[~sample.objects.is_crowd].masks.exclusive()
    for number, (top, left, crop) in enumerate(objects.crops(), start=1):
        ids[top : top + crop.shape[0], left : left + crop.shape[1]][crop] = number
    pan = random.uniform(3, 5) * np.exp(2j * np.pi * random.random())
    change = complex(random.uniform(-0.005, 0.005), np.radians(random.uniform(-0.25, 0.25)))
    matrices = []
    for t in np.arange(FRAMES) - FRAMES / 2:
        scale = 1.3 * LONG_SIDE / max(sample.size) * np.exp(change * t)
        centre = complex(*size[::-1]) / 2 + pan * t + complex(*random.normal(size=2))
        matrices.append(_matrix(scale, ids, centre))
    return Layer(np.asarray(sample.photo()), ids, matrices)


def _cut_out(samples: Sequence[Sample], random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Choose an object of at least 2,000 pixels that its photo's sides do not cut off."""
    for i in random.permutation(len(samples)):
        objects, (height, width) = samples[i].objects, samples[i].size
        is_inside = (objects.boxes[:, :2] > 2) & (objects.boxes[:, 2:] < (width - 2, height - 2))
        fitting = objects[is_inside.all(axis=1) & (objects.masks.areas() >= 2000)]
        if len(fitting):
            ((top, left, mask),) = fitting.masks[int(random.integers(len(fitting)))].crops()
            box = (left, top, left + mask.shape[1], top + mask.shape[0])
            return np.asarray(samples[i].photo().crop(box)), mask.astype(np.uint16)
    raise SystemExit("No photo has an object that is large enough to cut out.")


def _moving(
    pixels: np.ndarray,
    ids: np.ndarray,
    crossing: complex,
    when: float,
    direction: complex,
    random: np.random.Generator,
) -> Layer:
    """Make a cut-out 80 to 140 px long. In a frame, move it 8 to 14 px and turn it up to 2°."""
    scale, speed = random.uniform(80, 140) / max(ids.shape), random.uniform(8, 14)
    spin, offset = np.radians(random.uniform(-2, 2)), complex(*random.uniform(-25, 25, 2))
    matrices = [
        _matrix(scale * np.exp(1j * spin * t), ids, crossing + offset + speed * direction * t)
        for t in np.arange(FRAMES) - when
    ]
    if scale < 1:
        pixels = cv2.GaussianBlur(pixels, (0, 0), 0.4 / scale)
    return Layer(pixels, ids, matrices)


def _matrix(scale: complex, image: np.ndarray, centre: complex) -> np.ndarray:
    """Scale and turn an image about its centre, and put that at `centre`."""
    shift = centre - scale * complex(image.shape[1], image.shape[0]) / 2
    return np.array([[scale.real, -scale.imag, shift.real], [scale.imag, scale.real, shift.imag]])


def _composed(layers: Sequence[Layer], t: int, size: tuple[int, int]) -> tuple[np.ndarray, ...]:
    def warped(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
        matrix, shape = layer.matrices[t], size[::-1]
        pixels = cv2.warpAffine(layer.pixels, matrix, shape, borderMode=cv2.BORDER_REPLICATE)
        return pixels, cv2.warpAffine(layer.ids, matrix, shape, flags=cv2.INTER_NEAREST)

    pixels, ids = warped(layers[0])
    for number, layer in enumerate(layers[1:], start=int(layers[0].ids.max()) + 1):
        own, inside = warped(layer)
        pixels[inside > 0], ids[inside > 0] = own[inside > 0], number
    return pixels, ids


def _masks(ids: np.ndarray, count: int) -> Masks:
    counts = []
    for number, box in enumerate(ndimage.find_objects(ids, count), start=1):
        rows, columns = box or np.s_[0:0, 0:0]
        crop = ids[rows, columns] == number
        counts.append(rle.encode_crop(crop, rows.start, columns.start, ids.shape))
    return Masks(tuple(counts), ids.shape)
