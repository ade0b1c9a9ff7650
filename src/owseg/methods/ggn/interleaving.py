"""UDOS with `regions = true`: its masks are interleaved with those of GGN's affinity network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NoReturn, Self

import numpy as np

from owseg.core.errors import UsageError
from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.methods.ggn.affinity import Affinity, AffinityConfig, affinity_loss
from owseg.methods.udos.config import UdosConfig
from owseg.methods.udos.model import Udos
from owseg.methods.udos.objective import UdosObjective
from owseg.nn.batch import Batch
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.mean import Losses
from owseg.nn.network import Network
from owseg.nn.objective import Objective


def interleaved(masks: Candidates, regions: Candidates) -> Candidates:
    """Merge two lists, each best first, whose scores do not compare.

    The n-th region follows the n-th mask, and takes its score. Any beyond the masks get 0.
    """
    scores = np.pad(masks.scores, (0, len(regions.scores)))[: len(regions.scores)]
    ranks = np.concatenate([np.arange(len(each.scores)) for each in (masks, regions)])
    both = Candidates.joined([masks, replace(regions, scores=scores)])
    return both[np.argsort(ranks, kind="stable").tolist()]


class WithRegions(Network):
    """Adopts the detector's layers under their own names, so its weights also load without it."""

    detector: Udos

    def __init__(self, detector: Udos, affinity: Affinity) -> None:
        super().__init__(detector.config)
        object.__setattr__(self, "detector", detector)  # This does not make it a submodule.
        for name, layers in detector.named_children():
            self.add_module(name, layers)
        self.affinity = affinity

    def train(self, mode: bool = True) -> Self:
        self.detector.train(mode)
        return super().train(mode)

    def propose(self, features: Features, size: Size, count: int) -> list[Candidates]:
        both = (each.propose(features, size, count) for each in (self.detector, self.affinity))
        return [
            interleaved(masks.best(count), regions).best(count)
            for masks, regions in zip(*both, strict=True)
        ]

    def stages(self, features: Features, size: Size, count: int) -> Sequence[Mapping[str, Stage]]:
        both = (each.stages(features, size, count) for each in (self.detector, self.affinity))
        return [{**top_down, **bottom_up} for top_down, bottom_up in zip(*both, strict=True)]

    def outputs(self, features: Features, size: Size, count: int) -> NoReturn:
        raise UsageError("GGN's regions cannot be exported. Set regions=false.")

    def unused_weights(self) -> tuple[str, ...]:
        return self.detector.unused_weights()


class WithRegionsObjective(Objective[WithRegions]):
    """The detector's losses, and the affinity's on the annotations of the intact images."""

    def __init__(self, network: WithRegions) -> None:
        super().__init__(network)
        self.detector_objective = UdosObjective(network.detector)
        self.detector_objective.teacher = self.teacher

    def forward(self, batch: Batch) -> Losses:
        logits = self.network.affinity(batch.intact_features(), batch.size)
        return self.detector_objective(batch) | {"affinity": affinity_loss(logits, batch)}


def build_udos(config: UdosConfig, encoder: FrozenEncoder) -> Udos | WithRegions:
    detector = Udos(config, encoder)
    if not config.regions:
        return detector
    affinity = AffinityConfig.model_validate({"width": config.affinity_width})
    return WithRegions(detector, Affinity(affinity, encoder))


def udos_objective(network: Udos | WithRegions) -> UdosObjective | WithRegionsObjective:
    return UdosObjective(network) if isinstance(network, Udos) else WithRegionsObjective(network)
