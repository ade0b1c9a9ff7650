"""What the tracker asks of the networks in each frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.masks import Masks
from owseg.inference.encoded_image import EncodedImage
from owseg.tracking.detections import Detections, detect

MAPS = ("conv.stage8", "sam.skip4")
"""The convolutional encoder's maps at strides of 8 and 4. Coarser ones add nothing to these."""

Encode = Callable[[Image.Image], EncodedImage]
Describe = Callable[[Masks], NDArray[np.float32]]


@dataclass(frozen=True)
class Observation:
    """What the quick encoder has made of a frame.

    Attributes:
        maps: finest last.
        describe: gives the descriptors of masks, from that encoder.
        detect: segments the frame, if it becomes a key frame.
    """

    maps: Sequence[NDArray[np.float32]]
    describe: Describe
    detect: Callable[[], Detections]


def observe(
    encode: Encode,
    encode_quickly: Encode | None,
    min_score: float | None,
    tile: bool | int,
    photo: Image.Image,
) -> Observation:
    """Encode a frame with `encode_quickly`, or if there is none, once for both uses."""
    image = (encode_quickly or encode)(photo)
    return Observation(
        [image.maps(name) for name in MAPS],
        partial(image.describe, tile=False),
        lambda: detect(encode(photo) if encode_quickly else image, min_score, tile),
    )
