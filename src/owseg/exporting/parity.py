"""Whether an exported model gives the masks of its original."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from owseg.core.errors import OwsegError
from owseg.core.instances import Instances
from owseg.core.progress import track
from owseg.model import Model

SIZES = ((480, 640), (700, 300), (200, 200), (40, 900))
COMPARED = 10
AMONG = 100
SAME_IOU = 0.9
SAME_SCORE = 0.02
LEAST_AGREEMENT = 0.8
"""Not all: rounding decides between boxes that tie, as most do on a plain background."""


@dataclass(frozen=True)
class Parity:
    """How many of the original's best masks of an image the export also has, and scores alike."""

    image: str
    masks: int
    matched: int

    @property
    def holds(self) -> bool:
        return self.matched >= LEAST_AGREEMENT * self.masks


def parities(original: Model, exported: Model) -> list[Parity]:
    """Compare two models on drawn images. It is an error if there is no mask to compare."""
    images = {f"{width}x{height}": _scene(height, width) for height, width in SIZES}
    images["blank"] = Image.new("RGB", (320, 240), "grey")
    checks = [
        Parity(name, *agreement(original.predict(image, AMONG), exported.predict(image, AMONG)))
        for name, image in track(list(images.items()), "Checking")
    ]
    if not any(check.masks for check in checks):
        raise OwsegError(
            f"{original.name} proposes no mask on any test image, so its export cannot be checked "
            "and was not kept. Train the model for longer."
        )
    return checks


def agreement(original: Instances, exported: Instances) -> tuple[int, int]:
    """Count the original's best masks, and those of them that are matched."""
    best = original[:COMPARED]
    assert best.scores is not None
    assert exported.scores is not None
    if not len(best):
        return len(exported[:COMPARED]), 0
    is_alike = np.abs(best.scores[:, None] - exported.scores) <= SAME_SCORE
    return len(best), int(
        (is_alike & (best.masks.iou(exported.masks) >= SAME_IOU)).any(axis=1).sum()
    )


def _scene(height: int, width: int) -> Image.Image:
    """Draw coloured shapes on noise."""
    random = np.random.default_rng(0)
    image = Image.fromarray(random.integers(0, 60, (height, width, 3), np.uint8))
    pen = ImageDraw.Draw(image)
    for draw in (pen.rectangle, pen.ellipse) * 6:
        extent = random.uniform(0.1, 0.3, 2) * (width, height)
        corner = random.uniform(0, (width, height) - extent)
        draw([*corner, *(corner + extent)], fill=tuple(random.integers(60, 256, 3).tolist()))
    return image
