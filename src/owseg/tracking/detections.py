"""What the model finds in a key frame."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.inference.encoded_image import EncodedImage
from owseg.naming.image import NamedImage
from owseg.postprocess.answers import Objects, answer_for

LEAVING_SHARE = 0.6
"""An object enters at the score threshold, and leaves below this share of it."""

SAME_MASK_IOU = 0.85
KEY_FRAME_CANDIDATES = 48


@dataclass(frozen=True, eq=False)
class Detections:
    """N masks with their scores, any names, and (N, D) descriptors.

    Attributes:
        object_count: the first so many are the frame's objects, which may start a track. The others
            are doubtful masks and other versions of an object, which may only continue one.
    """

    instances: Instances
    descriptors: NDArray[np.float32]
    object_count: int


class _FewerCandidates(Objects):
    """At the lower threshold nearly every box would be decoded, which doubles a key frame's time.

    A crowded frame still asks for more, so that only doubtful masks are left out.
    """

    def candidate_count(self, windows: int) -> int:
        return KEY_FRAME_CANDIDATES


def detect(image: EncodedImage, min_score: float | None, tile: bool | int) -> Detections:
    objects, candidates = _objects_and_candidates(image, min_score, tile)
    found = without_repeats(objects, candidates)
    descriptors = image.describe(found, tile=False)
    if isinstance(image, NamedImage) and found.categories is None:
        found = replace(found, categories=image.chooser.name_masks(image, found, tile))
    return Detections(found, descriptors, len(objects))


def _objects_and_candidates(
    image: EncodedImage, min_score: float | None, tile: bool | int
) -> tuple[Instances, Instances]:
    """Return the objects, and every mask that scores `LEAVING_SHARE` of their threshold."""
    if isinstance(image, NamedImage) and image.chooser.selects:
        return image.objects_and_candidates(min_score, LEAVING_SHARE, tile)
    answer = answer_for(None, min_score, image.settings)
    lower = LEAVING_SHARE * answer.min_score
    (candidates,) = image.candidates(_FewerCandidates(lower, image.settings), tile=tile)
    assert candidates.scores is not None
    return answer.select(candidates), candidates[candidates.scores >= lower]


def without_repeats(objects: Instances, candidates: Instances) -> Instances:
    """List the objects, and then the candidates that differ from all masks before them."""
    others = candidates[candidates.masks.areas() > 0].ranked()
    assert objects.scores is not None
    assert others.scores is not None
    masks = objects.masks + others.masks
    repeats = np.tril(masks.iou(masks), -1).max(axis=1, initial=0) > SAME_MASK_IOU
    joined = Instances.from_masks(masks, scores=np.append(objects.scores, others.scores))
    if objects.categories is not None and others.categories is not None:
        joined = replace(joined, categories=np.append(objects.categories, others.categories))
    return joined[~repeats]
