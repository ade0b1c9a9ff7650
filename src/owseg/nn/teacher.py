"""Pseudo-labels from a moving average of the student (TOIS, algorithm 1)."""

import torch

from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.nn.example import Example
from owseg.nn.network import Network

CANDIDATES = 100


def novel(guesses: Instances, annotations: Masks, most_iou: float) -> Instances:
    """Keep, best first, the masks that overlap no annotation, and no mask that was kept."""
    ranked = guesses[guesses.masks.areas() > 0].ranked()
    ranked = ranked[ranked.masks.iou(annotations).max(axis=1, initial=0) <= most_iou]
    repeats = ranked.masks.iou(ranked.masks) > most_iou
    kept: list[int] = []
    for i in range(len(ranked)):
        if not repeats[i, kept].any():
            kept.append(i)
    return ranked[kept]


@torch.no_grad()
def pseudo_labels(
    teacher: Network, example: Example, least_score: float, most_iou: float
) -> Instances:
    """Segment the intact image, and filter by confidence and then by IoU (lines 5 to 7)."""
    found = teacher.propose(example.intact(), example.size, CANDIDATES)
    sure = found.where(found.scores >= least_score)
    sure = sure.mirrored(example.size[1]) if example.is_flipped else sure
    masks = sure.masks(example.size, example.masks.size)
    return novel(Instances.from_masks(masks, scores=sure.scores), example.masks, most_iou)
