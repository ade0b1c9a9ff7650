"""Model-labelled boxes, and the masks that SAM makes of them."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from skimage.morphology import convex_hull_image

from owseg.core.images import box_scale, input_size
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.regions import Candidates
from owseg.core.sample import Sample
from owseg.evaluation.matching import box_iou
from owseg.inference.model_folder import find_model, read_record
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.postprocess.prompt_scores import BOX_LABELS
from owseg.training.data.feature_cache import FeatureCache
from owseg.training.data.int8_encoder import Int8Encoder

NamedBoxes = list[tuple[str, list[int]]]

LONG_SIDE = 1000
"""The boxes are stated for a photo that is scaled to this long side."""

LEAST_ESTIMATED_IOU = 0.6
LEAST_BOX_IOU = 0.6

CONVEX = ("mirror", "picture")
"""SAM takes what these show for other objects, and leaves holes in them."""


def read_boxes(path: Path) -> dict[str, NamedBoxes]:
    """Read rows of a photo's name, and then a `name left top right bottom` for each object."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = {photo: [each.rsplit(" ", 4) for each in own] for photo, *own in csv.reader(file)}
    return {
        photo: [(name, list(map(int, box))) for name, *box in own] for photo, own in rows.items()
    }


def behind_smaller(objects: Instances) -> Instances:
    """Take what stands before a mirror or a picture out of its convex hull again."""
    is_convex, own = np.isin(objects.categories, CONVEX), objects.masks.exclusive().counts
    counts = (own[i] if is_convex[i] else each for i, each in enumerate(objects.masks.counts))
    masks = Masks(tuple(counts), objects.masks.size)
    return replace(objects, masks=masks)[masks.areas() > 0]


class BoxMasks:
    """Prompts SAM with boxes. The features stay in a cache, from which training reads them too."""

    def __init__(self, cache: Path) -> None:
        self.config = OwsegNetConfig()
        encoder = self.config.frozen_encoder()
        in_int8 = Int8Encoder(encoder, read_record(find_model("default")))
        self.cache = FeatureCache(cache, 30, in_int8, self.config, torch.device("cpu"))
        self.decoder = PromptDecoder(encoder)

    def __call__(self, sample: Sample, named: NamedBoxes, is_mirrored: bool = False) -> Instances:
        """Return a mask for each box. One that SAM doubts, or that misfits its box, is a crowd."""
        if not named:
            return Instances.from_masks(Masks((), sample.size), categories=[])
        boxes = np.array([box for _, box in named]) * max(sample.size) / LONG_SIDE
        if is_mirrored:
            boxes[:, 0::2] = sample.size[1] - boxes[:, 2::-2]
        names = np.array([name for name, _ in named])
        masks, estimates = self._prompt(sample, boxes)
        is_convex = np.isin(names, CONVEX) & (masks.areas() > 0)
        pixels = masks.dense()
        for i in np.flatnonzero(is_convex):
            pixels[i] = convex_hull_image(pixels[i])
        masks = Masks.from_dense(pixels)
        is_sure = is_convex | (estimates >= LEAST_ESTIMATED_IOU)
        fits = box_iou(masks.boxes(), boxes).diagonal() >= LEAST_BOX_IOU
        found = Instances.from_masks(masks, categories=names, crowd=~(is_sure & fits))
        return behind_smaller(found[masks.areas() > 0])

    @torch.no_grad()
    def _prompt(self, sample: Sample, boxes: np.ndarray) -> tuple[Masks, np.ndarray]:
        """Return SAM's single mask for each box, and its estimate of that mask's IoU."""
        size = input_size(sample.size, self.config.training_side(sample.size))
        corners = (boxes * box_scale(sample.size, size) / max(size)).reshape(-1, 1, 2, 2)
        features, labels = self.cache.features(sample), np.array([BOX_LABELS])
        outputs = [self.decoder(features, each, labels) for each in corners]
        logits, estimates = (np.concatenate(each)[:, 0] for each in zip(*outputs, strict=True))
        return Candidates.from_grids(logits, 4, estimates).masks(size, sample.size), estimates
