"""What is kept of a photo, so that examples can be fitted and applied without encoding it again."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from owseg.core.instances import Instances
from owseg.core.masks import Index, Masks, positions
from owseg.formats.annotations import UNNAMED
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.tiling import Tile
from owseg.postprocess.answers import MOST_PROPOSALS, USUAL_PROPOSALS, answer_for

PROPOSALS = 300
"""How many of a photo's proposals the examples choose from, besides the network's own objects."""

MOST_FROM_TILES = 30_000
"""A tiled photo has more, in proportion to its tiles. Their descriptors take memory."""

REPEAT_IOU = 0.8
IGNORED_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class DescribedMasks:
    """N masks of one photo.

    Attributes:
        descriptors: (N, D), from `EncodedImage.describe`.
        is_object: (N,) true for a proposal that the network returns when it has no examples.
    """

    instances: Instances
    descriptors: NDArray[np.float32]
    is_object: NDArray[np.bool_]

    @property
    def names(self) -> NDArray[np.str_]:
        """`categories`, with "object" for a mask that has none."""
        names = self.instances.categories
        return (
            np.full(len(self), UNNAMED) if names is None else np.where(names == "", UNNAMED, names)
        )

    def __len__(self) -> int:
        return len(self.instances)

    def __getitem__(self, index: Index) -> "DescribedMasks":
        chosen = positions(index, len(self))
        return DescribedMasks(
            self.instances[chosen], self.descriptors[chosen], self.is_object[chosen]
        )

    def outside(self, regions: Masks) -> "DescribedMasks":
        """Leave out the masks that lie mostly within regions to ignore, such as crowds."""
        return self[self.instances.masks.share_inside(regions.union())[:, 0] <= IGNORED_SHARE]

    def to_bytes(self) -> bytes:
        """Pack the masks with their scores, names and flags, and descriptors in half precision."""
        masks = self.instances.masks
        optional: dict[str, Any] = {
            "scores": self.instances.scores,
            "categories": self.instances.categories,
        }
        buffer = io.BytesIO()
        np.savez(
            buffer,
            size=masks.size,
            counts=np.frombuffer(b" ".join(masks.counts), np.uint8),
            descriptors=self.descriptors.astype(np.float16),
            is_object=self.is_object,
            **{name: values for name, values in optional.items() if values is not None},
        )
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, packed: bytes) -> "DescribedMasks":
        arrays = dict(np.load(io.BytesIO(packed)))
        height, width = arrays.pop("size").tolist()
        masks = Masks(tuple(arrays.pop("counts").tobytes().split()), (height, width))
        descriptors = arrays.pop("descriptors").astype(np.float32)
        is_object = arrays.pop("is_object")
        return cls(Instances.from_masks(masks, **arrays), descriptors, is_object)


def described(image: EncodedImage, objects: Instances) -> DescribedMasks:
    """Pair masks of a photo with their descriptors."""
    return DescribedMasks(objects, image.describe(objects), np.zeros(len(objects), bool))


def described_proposals(
    image: EncodedImage, count: int = PROPOSALS, tile: Tile = None
) -> DescribedMasks:
    """Describe the network's own objects, and the others among its best `count` proposals.

    Examples learn from these, and choose among them. Tiles raise `count`, which then leaves out
    the repeats of objects, since overlapping tiles give so many.
    """
    if tiles := image.tiles(tile):
        count = max(count, MOST_PROPOSALS, min(USUAL_PROPOSALS * len(tiles), MOST_FROM_TILES))
    ranking, own = (answer_for(each, None, image.settings) for each in (count, None))
    proposals, objects = image.candidates(ranking, own, tile=tile)
    if tiles:
        ranking = answer_for(len(proposals), None, image.settings)
    joined, is_object = objects_then_proposals(own.select(objects), ranking.select(proposals))
    most = is_object.sum() + count
    joined, is_object = joined[:most], is_object[:most]
    return DescribedMasks(joined, image.describe(joined, tile=tile), is_object)


def objects_then_proposals(
    objects: Instances, proposals: Instances
) -> tuple[Instances, NDArray[np.bool_]]:
    """Join a network's objects and the proposals that repeat none of them, and flag the objects."""
    pairs, first = (objects.masks + proposals.masks).overlaps(), len(objects)
    repeats = pairs.later[(pairs.earlier < first) & (pairs.iou >= REPEAT_IOU)] - first
    others = proposals[~np.isin(np.arange(len(proposals)), repeats)]
    assert objects.scores is not None
    assert others.scores is not None
    scores = np.concatenate([objects.scores, others.scores])
    joined = Instances.from_masks(objects.masks + others.masks, scores=scores)
    return joined, np.arange(len(joined)) < len(objects)


@dataclass(frozen=True)
class ExamplePhoto:
    """A labelled photo.

    Attributes:
        proposals: from `described_proposals`.
        labels: the user's masks, with their names as `categories`. There may be none.
        is_complete: whether every wanted object is known to be labelled.
    """

    proposals: DescribedMasks
    labels: DescribedMasks
    is_complete: bool = False
