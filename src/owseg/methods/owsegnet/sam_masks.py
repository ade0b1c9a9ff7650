"""SAM's masks of the objects that nobody labelled, as a source of parts."""

from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy.spatial import ConvexHull

from owseg.bottom_up.blobs import blob_centres
from owseg.core.images import network_input
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.regions import Candidates
from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.precision import has_fast_bfloat16, reduced_precision

REVISION = 1
"""Raise it when the masks change, so that stored ones are not taken for them."""

CHECKPOINT = "facebook/sam2.1-hiera-tiny"
IMAGE_SIZE = 640
MASK_STRIDE = 4
CLICKS_PER_PASS = 4
MOST_CLICKS = 40

LEAST_IOU = 0.7
LEAST_STABILITY = 0.8
SMALLEST_AREA = 4
"""In cells of the mask grid."""
LARGEST_SHARE = 0.5
LEAST_BOX_FILL = 0.15
INSIDE_SHARE = 0.6
LEAST_SOLIDITY = 0.75
"""Walls and floors wrap around the objects before them, and so are far from convex."""


class SamParts:
    """Clicks on a photo's blobs, and keeps the clear, whole masks outside its annotations."""

    def __init__(self, device: torch.device, name: str = CHECKPOINT) -> None:
        self.device = device
        self.encoder = FrozenEncoder([name], IMAGE_SIZE).to(device)
        self.decoder = PromptDecoder(self.encoder).to(device)

    @torch.inference_mode()
    def __call__(self, photo: Image.Image, annotations: Masks) -> Masks:
        """Return a photo's parts, best first."""
        pixels = network_input(photo, IMAGE_SIZE)
        with reduced_precision(self.device, has_fast_bfloat16(self.device)):
            features = self.encoder(torch.from_numpy(pixels)[None].to(self.device))
            return self._search(features, pixels, annotations)

    def _search(self, features: Features, pixels: NDArray[np.uint8], annotations: Masks) -> Masks:
        size, grid = pixels.shape[:2], (len(pixels) // MASK_STRIDE, pixels.shape[1] // MASK_STRIDE)
        labelled = annotations.union()
        is_covered = labelled.coverage(grid)[0] > 0.3
        # The generator reads `is_covered` as it grows, so no mask is clicked on twice.
        clicks = (
            point
            for point in blob_centres(Image.fromarray(pixels))
            if not is_covered[int(point[1] / MASK_STRIDE), int(point[0] / MASK_STRIDE)]
        )
        logits, scores = [np.zeros((0, *grid), np.float32)], [np.zeros(0, np.float32)]
        for _ in range(MOST_CLICKS // CLICKS_PER_PASS):
            if not (points := list(islice(clicks, CLICKS_PER_PASS))):
                break
            found, iou = self._decode(features, np.array(points) / max(size))
            quality = object_quality(found, iou)
            logits.append(found[quality > 0])
            scores.append(quality[quality > 0])
            is_covered |= (logits[-1] > 0).any(axis=0)
        candidates = Candidates.from_grids(
            np.concatenate(logits), MASK_STRIDE, np.concatenate(scores)
        )
        masks = candidates.masks(size, annotations.size)
        whole = outermost(Instances.from_masks(masks, scores=candidates.scores), labelled).masks
        return whole[solidity(whole) >= LEAST_SOLIDITY]

    def _decode(
        self, features: Features, points: NDArray[np.float64]
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return three masks' logits and IoUs for each of (N, 2) clicks, in long sides."""
        logits, iou = self.decoder(features, points[:, None], np.ones((len(points), 1), np.int64))
        return np.concatenate(logits[:, 1:]), iou[:, 1:].flatten()


def object_quality(logits: NDArray[np.float32], iou: NDArray[np.float32]) -> NDArray[np.float32]:
    """Score (N, h, w) masks by predicted IoU times stability, and what is no object by 0.

    A mask is taken for background if it is huge, straggles, or runs along the image's border.
    """
    masks = logits > 0
    areas = masks.sum(axis=(1, 2))
    stability = (logits > 1).sum(axis=(1, 2)) / (logits > -1).sum(axis=(1, 2)).clip(1)
    height, width = masks.any(axis=2).sum(axis=1), masks.any(axis=1).sum(axis=1)
    on_border = masks[:, [1, -2]].sum(axis=(1, 2)) + masks[:, :, [1, -2]].sum(axis=(1, 2))
    is_object = (
        (iou >= LEAST_IOU)
        & (stability >= LEAST_STABILITY)
        & (areas >= SMALLEST_AREA)
        & (areas <= LARGEST_SHARE * masks[0].size)
        & (areas >= LEAST_BOX_FILL * height * width)
        & (on_border <= 0.4 * (height + width))
    )
    return (iou * stability * is_object).astype(np.float32)


def outermost(found: Instances, labelled: Masks) -> Instances:
    """Drop masks that repeat a better one, or lie inside a larger one or the annotations."""
    masks = found.masks
    is_new = (masks.share_inside(labelled)[:, 0] < 0.3) & (masks.areas() > 0)
    is_new &= labelled.share_inside(masks)[0] < INSIDE_SHARE
    ranked = found[is_new].ranked()
    distinct = ranked[np.tril(ranked.masks.iou(ranked.masks), -1).max(axis=1, initial=0) <= 0.7]
    areas = distinct.masks.areas()
    is_inside = distinct.masks.share_inside(distinct.masks) > INSIDE_SHARE
    return distinct[(is_inside & (areas[:, None] < areas)).sum(axis=1) == 0]


def solidity(masks: Masks) -> NDArray[np.float64]:
    """Return the share of its convex hull that each mask fills. None may be empty."""
    hulls = []
    for _, _, mask in masks.crops():
        # The corners of the pixels at both ends of each run along a row.
        ends = np.argwhere(np.diff(mask, axis=1, prepend=False, append=False))
        hulls.append(ConvexHull(np.concatenate([ends, ends + np.array([1, 0])])).volume)
    return masks.areas() / np.array(hulls)
