"""Noticing when the consistency loss is met by calling everything foreground, or nothing."""

from collections.abc import Mapping

import torch

from owseg.core.errors import OwsegError

ANNOTATED, PREDICTED = "annotated_share", "unlabelled_share"
DECAY = 0.95
MIN_STEPS = 20
MIN_RATIO = 0.05


class CollapseMonitor:
    """Compares the predicted foreground share of unlabelled images with the annotated share.

    A fixed limit would stop every run on photos of tiny objects.
    """

    def __init__(self) -> None:
        # Running sums of the two shares and of their weights, then the count of steps.
        self.state = torch.zeros(4)

    def update(self, metrics: Mapping[str, float]) -> None:
        if PREDICTED not in metrics:
            return
        self.state[:3] *= DECAY
        self.state += torch.tensor([metrics[ANNOTATED], metrics[PREDICTED], 1, 1])
        annotated, predicted = (self.state[:2] / self.state[2]).tolist()
        is_none = predicted < MIN_RATIO * annotated
        is_all = 1 - predicted < MIN_RATIO * (1 - annotated)
        if self.state[3] >= MIN_STEPS and (is_none or is_all):
            raise OwsegError(
                f"Training has collapsed to {'no' if is_none else 'all'} foreground: it covers "
                f"{predicted:.1%} of the unlabelled images, and annotations {annotated:.1%} of "
                "theirs.\nStart a new run with a lower consistency_weight, a later "
                "unlabelled_after, or unlabelled images that are more like the labelled ones."
            )
