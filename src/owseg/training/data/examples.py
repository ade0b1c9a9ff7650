"""From the schedule's draws to the objective's examples, with threads that read ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from owseg.bottom_up.store import PartStore
from owseg.core.images import input_size
from owseg.core.instances import Instances
from owseg.core.sample import Sample
from owseg.core.types import Size
from owseg.nn.example import Example, input_boxes
from owseg.nn.features import Features
from owseg.training.data.feature_cache import FeatureCache
from owseg.training.data.transforms import Cutout, Jitter, without_background
from owseg.training.recipe import LoopSettings
from owseg.training.schedule import Draw

Boxes = NDArray[np.float64]

NOVEL_IOU = 0.5


@dataclass(frozen=True)
class Examples:
    """Makes the example for any draw.

    Attributes:
        spared: for each labelled sample, the boxes of its known but unlabelled objects, or none.
    """

    labelled: Sequence[Sample]
    unlabelled: Sequence[Sample]
    parts: PartStore | None
    spared: Sequence[Boxes]
    cache: FeatureCache
    settings: LoopSettings

    def stream(self, draws: Iterable[Draw]) -> Iterator[Example]:
        """Yield each draw's example. Threads share the annotations, and hold two images each."""
        workers = self.settings.workers
        if not workers:
            yield from (self._read(draw)() for draw in draws)
            return
        with ThreadPoolExecutor(workers) as pool:
            waiting: deque[Future[Callable[[], Example]]] = deque()
            for draw in draws:
                waiting.append(pool.submit(self._read, draw))
                if len(waiting) > 2 * workers:
                    yield waiting.popleft().result()()
            while waiting:
                yield waiting.popleft().result()()

    def _read(self, draw: Draw) -> Callable[[], Example]:
        """Do all that needs no encoder, and give the rest to call."""
        settings, random = self.settings, np.random.default_rng(draw.seed)
        sample = (self.labelled if draw.is_labelled else self.unlabelled)[draw.index]
        objects = sample.objects
        parts = self._parts(sample) if draw.is_labelled else None
        spared = self.spared[draw.index] if self.spared and draw.is_labelled else np.zeros((0, 4))
        if settings.crop:
            jitter = Jitter.drawn(sample.size, settings.crop, settings.scale_range, random)
            objects, spared = jitter.objects(objects), jitter.boxes(spared)
            parts = None if parts is None else jitter.objects(parts)
            square = jitter.pixels(sample.photo())
            pixels = square[:, ::-1].copy() if draw.is_flipped else square
            intact: Callable[[], Features] = partial(self.cache.encode, pixels)
            size = (settings.crop, settings.crop)
        else:
            size = input_size(sample.size, self.cache.config.training_side(sample.size))
            intact, pixels = self._whole(sample, draw.is_flipped)
        intact, cutout = cache(intact), Cutout.drawn(random)
        if settings.cutout == "image":
            pixels = cutout.from_pixels(pixels)
        elif settings.cutout == "background" and draw.is_labelled:
            pixels = without_background(pixels, _foreground(objects, parts, size, draw), random)

        def finish() -> Example:
            if settings.erases_pixels:
                features = self.cache.encode(pixels)
            else:
                features = cutout.from_features(intact()) if settings.cutout != "none" else intact()
            example = make_example(objects, spared, features, size, draw.is_flipped)
            return replace(
                example,
                parts=parts,
                is_labelled=draw.is_labelled,
                is_complete=settings.labels == "complete",
                unerased=intact,
            )

        return finish

    def _parts(self, sample: Sample) -> Instances | None:
        parts = self.parts.read(sample) if self.parts else None
        if parts is None or not self.settings.novel_parts:
            return parts
        is_novel = parts.masks.iou(sample.objects.masks).max(axis=1, initial=0) < NOVEL_IOU
        return parts[is_novel][: self.settings.novel_parts]

    def _whole(
        self, sample: Sample, is_flipped: bool
    ) -> tuple[Callable[[], Features], NDArray[np.uint8]]:
        """Give a way to an uncropped photo's features, and its pixels if anything needs them."""
        stored = self.cache.stored(sample, is_flipped)
        if stored and not self.settings.erases_pixels:
            return lambda: stored, np.zeros((0, 0, 3), np.uint8)
        pixels = self.cache.pixels(sample, is_flipped)
        return lambda: stored or self.cache.add(sample, is_flipped, pixels), pixels


def _foreground(
    objects: Instances, parts: Instances | None, size: Size, draw: Draw
) -> NDArray[np.float32]:
    """Give the share of each pixel of the input that an object or a part covers."""
    union = (objects.masks if parts is None else objects.masks + parts.masks).union()
    shares = union.coverage(0, [0, 0, *union.size[::-1]], size)
    return shares[:, ::-1] if draw.is_flipped else shares


def make_example(
    objects: Instances, spared: Boxes, features: Features, size: Size, is_flipped: bool = False
) -> Example:
    """Take objects and boxes from the frame of their masks to that of an input of `size`."""
    device: torch.device = next(iter(features.values())).device
    # A box with no extent gives the losses nothing to divide by, and comes of a lazy export.
    stated, tight, crowd = objects.boxes, objects.masks.boxes(), objects.is_crowd
    boxes = np.where((stated[:, 2:] > stated[:, :2]).all(axis=1, keepdims=True), stated, tight)
    own, crowds, spared_boxes = (
        input_boxes(some, objects.masks.size, size, is_flipped).to(device)
        for some in (boxes[~crowd], boxes[crowd], spared)
    )
    masks = objects.masks[~crowd]
    return Example(
        features, size, own, masks, crowds, is_flipped=is_flipped, spared_boxes=spared_boxes
    )
