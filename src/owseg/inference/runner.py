"""What a model needs of torch or ONNX Runtime, and how a photo becomes their input."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.images import box_scale, network_input, size_of
from owseg.core.masks import Masks
from owseg.core.regions import Candidates, GridOutputs, Stage
from owseg.postprocess.answers import Answer
from owseg.postprocess.settings import ImageSettings
from owseg.postprocess.tiles import Window


class Runner(Protocol):
    """A network on a device. Several threads may call it at once."""

    @property
    def batch_size(self) -> int:
        """How many inputs are worth encoding at once."""

    @property
    def threads(self) -> int:
        """How many CPU threads one call may use."""

    def with_threads(self, threads: int) -> "Runner":
        """Return a runner of the same network under another limit."""

    def encode(self, pixels: NDArray[np.uint8]) -> Any:
        """Turn (B, H, W, 3) inputs into what the methods below take."""

    def propose(self, encoded: Any, count: int, min_score: float = 0) -> list[Candidates]:
        """Find up to `count` masks in each input. Those below `min_score` may be left out."""

    def stages(self, encoded: Any, count: int) -> Sequence[Mapping[str, Stage]]:
        """Return the intermediate results of `propose` for each input."""

    def describe(self, encoded: Any, masks: Masks) -> NDArray[np.float32]:
        """Average a single input's features under masks that span it."""

    def prompt(
        self, encoded: Any, points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        """Decode N prompts on a single input. `PromptDecoder.forward` gives the shapes."""


@dataclass(frozen=True)
class View:
    """A window of a photo, resized to an (H, W, 3) input of the network."""

    window: Window
    pixels: NDArray[np.uint8]

    def in_photo(self, found: Candidates) -> Candidates:
        """Take masks from the frame of the input to that of the photo."""
        left, top, right, bottom = self.window
        size = (self.pixels.shape[0], self.pixels.shape[1])
        scale = box_scale(size, (bottom - top, right - left))
        shift = (left, top, left, top)
        boxes = None if found.head_boxes is None else found.head_boxes * scale + shift
        return replace(found, regions=found.regions * scale + shift, head_boxes=boxes)


def views_of(photo: Image.Image, settings: ImageSettings, tile: Window | None = None) -> list[View]:
    """Resize a photo, or one tile of it, to each of the scales that the settings ask for."""
    crop, window = (photo.crop(tile), tile) if tile else (photo, (0, 0, *photo.size))
    sides = settings.predicting_sides(size_of(crop))
    return [View(window, network_input(crop, side)) for side in sides]


def propose_enough(runner: Runner, encoded: Any, answer: Answer, count: int) -> list[Candidates]:
    """Find `count` masks in each encoded input, and more in those that are too crowded for that."""
    found = runner.propose(encoded, count, answer.least_candidate_score)
    asked = [answer.larger_count(own, count) for own in found]
    if larger := max(filter(None, asked), default=None):
        again = propose_enough(runner, encoded, answer, larger)
        return [new if more else old for old, new, more in zip(found, again, asked, strict=True)]
    return found


def propose_in_batches(
    runner: Runner, windows: Sequence[Sequence[View]], answer: Answer, count: int
) -> list[list[Candidates]]:
    """Find the masks of each view of each window, in its photo's frame.

    Views of equal size share a batch, so nothing is padded.
    """
    by_shape: dict[tuple[int, ...], list[View]] = defaultdict(list)
    for views in windows:
        for view in views:
            by_shape[view.pixels.shape].append(view)
    found: dict[int, Candidates] = {}
    for views in by_shape.values():
        for start in range(0, len(views), runner.batch_size):
            batch = views[start : start + runner.batch_size]
            encoded = runner.encode(np.stack([view.pixels for view in batch]))
            results = propose_enough(runner, encoded, answer, count)
            found |= {id(v): v.in_photo(own) for v, own in zip(batch, results, strict=True)}
    return [[found[id(view)] for view in views] for views in windows]
