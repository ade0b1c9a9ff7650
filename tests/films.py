"""Drawn videos with known masks, and a model that finds their objects by colour."""

from dataclasses import dataclass

import av
import numpy as np
from PIL import Image

from owseg import Masks, Model
from owseg.core.regions import Candidates
from owseg.postprocess.settings import ImageSettings
from runners import FakeRunner

SIZE = (128, 192)
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1)}


def texture(seed, side=512):
    """Return smooth noise from 0 to 1."""
    coarse = np.random.default_rng(seed).random((side // 8,) * 2, np.float32)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BILINEAR))


@dataclass
class Shot:
    """A frame, and the visible pixels of each object by its colour."""

    pixels: np.ndarray
    masks: dict


def shot(camera=(0, 0), scene=0, **squares):
    """Draw textured squares, each (left, top, side) in the scene, the later ones in front.

    A square named `grey` is no object to the model.
    """
    rows, columns = np.indices(SIZE) + np.array(camera[::-1])[:, None, None]
    pixels, masks = np.dstack([40 + 160 * texture(scene)[rows, columns]] * 3), {}
    for name, (left, top, side) in squares.items():
        y, x = rows - top, columns - left
        inside = (y >= 0) & (y < side) & (x >= 0) & (x < side)
        shades = 150 + 100 * texture(len(name) + 100)[y[inside], x[inside]]
        pixels[inside] = shades[:, None] * COLOURS.get(name, (1, 1, 1))
        masks = {other: mask & ~inside for other, mask in masks.items()} | {name: inside}
    return Shot(pixels.astype(np.uint8), masks)


def record(name, frames, codec="png", **options):
    """Store arrays as a video of 10 frames a second, by default without loss."""
    height, width, _ = frames[0].shape
    pixel_format = "rgb24" if codec == "png" else "yuv420p"
    with av.open(str(name), "w", options=options) as container:
        stream = container.add_stream(codec, 10, width=width, height=height, pix_fmt=pixel_format)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return name


def follow(results, shots, colour):
    """Return the id of the mask that best fits an object in each frame, or 0, and its IoU."""
    ids, ious = [], []
    for objects, each in zip(results, shots, strict=True):
        truth = Masks.from_dense([each.masks.get(colour, np.zeros(SIZE))])
        own = np.append(0, objects.masks.iou(truth))
        ids.append(int(np.append(0, objects.track_ids)[own.argmax()]))
        ious.append(own.max())
    return ids, np.array(ious)


class ColourRunner(FakeRunner):
    """Finds the pixels of each colour, with the score that `scores` has for it at the time.

    `segmented` counts the inputs that it has searched.
    """

    def __init__(self):
        super().__init__(self._find)
        self.segmented = 0
        self.scores = dict.fromkeys(COLOURS, 0.9)

    def _find(self, pixels, count):
        lead = np.moveaxis(pixels - np.median(pixels, axis=2, keepdims=True), 2, 0)
        logits = np.where(lead > 60, 4, -4).astype(np.float32)
        scores = np.array(list(self.scores.values()), np.float32)
        return Candidates.from_grids(logits, 1, scores).best(count)

    def maps(self, encoded, name):
        """Give each cell its colour, and how far each channel leads the others."""
        stride, image = 4 if name == "sam.skip4" else 8, Image.fromarray(encoded[0])
        cells = np.asarray(image.reduce(stride), np.float32) / 255
        return np.dstack([cells, (cells - np.median(cells, axis=2, keepdims=True)).clip(0)])

    def propose(self, encoded, count, min_score=0):
        self.segmented += 1
        return super().propose(encoded, count)

    def describe(self, encoded, masks):
        sums = np.einsum("nhw,hwc->nc", masks.coverage(encoded.shape[1:3]), encoded[0])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-6)


def colour_model():
    settings = ImageSettings(image_size=SIZE[1], min_score=0.5)
    return Model("colours", settings, ColourRunner(), digest="0123")
