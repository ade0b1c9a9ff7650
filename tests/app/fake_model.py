"""A stand-in for the network that sees flat-coloured shapes on white, and photos for it."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from owseg.core.images import read_image
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.model import Model
from owseg.postprocess.settings import ImageSettings

COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220), "green": (30, 170, 30)}
SMALLEST_SUGGESTED = 0.01


def centres(index, size=(240, 320)):
    """Return the xy centres of photo `index`'s red disc, blue square and small green dot."""
    height, width = size
    shift = 0.02 * (index % 5)
    shares = {"red": (0.2 + shift, 0.3), "blue": (0.7, 0.3 + shift), "green": (0.4 + shift, 0.8)}
    return {name: (round(x * width), round(y * height)) for name, (x, y) in shares.items()}


def draw_photos(folder, count, size=(240, 320)):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index:03}.png" for index in range(count)]
    for index, path in enumerate(paths):
        photo = Image.new("RGB", size[::-1], "white")
        pen = ImageDraw.Draw(photo)
        for name, (x, y) in centres(index, size).items():
            radius = round(min(size) * (0.04 if name == "green" else 0.125))
            draw = pen.rectangle if name == "blue" else pen.ellipse
            draw((x - radius, y - radius, x + radius - 1, y + radius - 1), COLOURS[name])
        photo.save(path)
    return paths


class FakeImage:
    settings = ImageSettings()

    def __init__(self, photo):
        self.size = (photo.height, photo.width)
        self._pixels = np.asarray(photo)
        self._shapes, count = ndimage.label(self._pixels.min(axis=2) < 128)
        self._masks = Masks((), self.size)
        for shape in range(1, count + 1):
            self._masks += Masks.from_dense([self._shapes == shape])

    def objects(self):
        (found,) = self.candidates(None)
        return found[found.scores > 0.5]

    def candidates(self, *answers, tile=False):
        is_large = self._masks.areas() > SMALLEST_SUGGESTED * np.prod(self.size)
        found = Instances.from_masks(self._masks, scores=np.where(is_large, 0.9, 0.2))
        return [found.ranked()] * len(answers)

    def tiles(self, tile):
        return []

    def describe(self, objects, tile=None):
        colours = [
            self._pixels[top : top + len(crop), left : left + crop.shape[1]][crop].mean(axis=0)
            for top, left, crop in objects.masks.crops()
        ]
        colours = np.reshape(colours, (-1, 3)).astype(np.float32) - 100
        return colours / np.linalg.norm(colours, axis=1, keepdims=True)

    def prompt(self, *, box=None, points=None, labels=None):
        """Offer the shapes in the box or under the clicks, then their upper half, then their box.

        A click off the object cuts away all that lies to its right.
        """
        labels = labels or [1] * len(points or [])
        clicks = [(int(x), int(y), on) for (x, y), on in zip(points or [], labels, strict=True)]
        chosen = [self._shapes[y : y + 1, x : x + 1].sum() for x, y, on in clicks if on]
        if box is not None:
            left, top, right, bottom = (max(0, int(each)) for each in box)
            chosen += np.unique(self._shapes[top:bottom, left:right]).tolist()
        whole = np.isin(self._shapes, [each for each in chosen if each])
        for x, _, on in clicks:
            whole[:, x:] &= bool(on)
        if not whole.any():
            return Instances.empty(self.size)
        ((rows, columns),) = ndimage.find_objects(whole.view(np.uint8))
        half, around = whole.copy(), np.zeros_like(whole)
        half[(rows.start + rows.stop) // 2 :] = False
        around[max(rows.start - 2, 0) : rows.stop + 2, columns] = True
        return Instances.from_masks(Masks.from_dense([whole, half, around]), scores=[0.9, 0.5, 0.3])


class FakeModel(Model):
    """`encoded` lists the size of each photo that it has encoded."""

    threads, runner = 1, None

    def __init__(self):
        self.__dict__.update(name="fake", digest="fake", encoded=[])

    def with_threads(self, threads):
        return self

    def encode(self, image):
        photo = read_image(image)
        self.encoded.append(photo.size)
        return FakeImage(photo)
