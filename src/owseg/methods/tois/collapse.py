"""Noticing when the consistency loss is met by calling everything foreground, or nothing."""

from collections.abc import Mapping

import torch

from owseg.core.errors import OwsegError

ANNOTATED, PREDICTED = "annotated_share", "unlabelled_share"
DECAY = 0.95
FEWEST_STEPS = 20
LEAST_RATIO = 0.05


class CollapseWatch:
    """Compares the foreground's share of unlabelled images with the annotations' share of theirs.

    A fixed limit would stop every run on photos of tiny objects.
    """

    def __init__(self) -> None:
        # Running sums of the two shares and of their weights, then the count of steps.
        self.state = torch.zeros(4)

    def note(self, gauges: Mapping[str, float]) -> None:
        if PREDICTED not in gauges:
            return
        self.state[:3] *= DECAY
        self.state += torch.tensor([gauges[ANNOTATED], gauges[PREDICTED], 1, 1])
        annotated, predicted = (self.state[:2] / self.state[2]).tolist()
        is_none = predicted < LEAST_RATIO * annotated
        is_all = 1 - predicted < LEAST_RATIO * (1 - annotated)
        if self.state[3] >= FEWEST_STEPS and (is_none or is_all):
            raise OwsegError(
                f"Training has collapsed to {'no' if is_none else 'all'} foreground: it covers "
                f"{predicted:.1%} of the unlabelled images, and annotations {annotated:.1%} of "
                "theirs.\nStart a new run with a lower consistency_weight, a later "
                "unlabelled_after, or unlabelled images that are more like the labelled ones."
            )
