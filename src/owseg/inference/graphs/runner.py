"""Running a model's graphs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from owseg.core.errors import UsageError
from owseg.core.masks import Masks
from owseg.core.outputs import GridOutputs
from owseg.core.regions import Candidates, Stage
from owseg.inference.descriptors import describe_masks
from owseg.inference.graphs.session import Arrays, Graph, usable_threads
from owseg.inference.runner import Encoded, Runner
from owseg.postprocess.regrowing import CPU_PIXELS_PER_PASS, Boxes, RankedBoxes, in_passes


@dataclass(frozen=True)
class OnnxRunner:
    """Takes one input at a time.

    Attributes:
        graphs: by role.
        settings: the model's, of which each graph reads those that it has inputs for.
        in_torch: opens the same model in torch, which alone can show its stages.
    """

    batch_size: ClassVar[int] = 1

    graphs: Mapping[str, Graph]
    settings: Mapping[str, Any]
    threads: int
    in_torch: Callable[[], Runner]

    def with_threads(self, threads: int) -> Self:
        return replace(self, threads=usable_threads(threads))

    @property
    def _encoders(self) -> list[str]:
        return [role for role in self.graphs if role.startswith("encoder")]

    def open_encoders(self) -> None:
        """Open them ahead of use, which briefly takes three times their weights' memory."""
        for role in self._encoders:
            self.graphs[role].session(self.threads)

    def encode(self, pixels: NDArray[np.uint8]) -> Encoded:
        features: Arrays = {"pixels": pixels.squeeze(0)}
        for role in self._encoders:
            features |= self._run(role, features)
        return Encoded(features, (pixels.shape[1], pixels.shape[2]))

    def propose(self, encoded: Encoded, count: int) -> Sequence[Candidates | RankedBoxes]:
        found = self._found(encoded, count)
        if "boxes" in found:
            rounds = self.settings["regrow_rounds"]
            return [RankedBoxes(found["boxes"], found["scores"], encoded.size, rounds)]
        if "regions" in found:
            return [Candidates.from_rois(**found).best(count)]
        stride = encoded.size[0] // found["logits"].shape[1]
        return [Candidates.from_grids(found["logits"], stride, found["scores"]).best(count)]

    def decode(self, encoded: Encoded, boxes: Boxes, images: NDArray[np.int64]) -> Candidates:
        def one_pass(some: Boxes, _: object) -> Candidates:
            return Candidates.from_cells(**self._run("masks", self._prepared(encoded), boxes=some))

        return in_passes(one_pass, boxes, images, CPU_PIXELS_PER_PASS)

    def stages(self, encoded: Encoded, count: int) -> Sequence[Mapping[str, Stage]]:
        runner = self.in_torch().with_threads(self.threads)
        return runner.stages(runner.encode(encoded.features["pixels"][None]), count)

    def describe(self, encoded: Encoded, masks: Masks) -> NDArray[np.float32]:
        return describe_masks(encoded.features, partial(self.maps, encoded), masks)

    def maps(self, encoded: Encoded, name: str) -> NDArray[np.float32]:
        return encoded.features[name][0]

    def prompt(
        self, encoded: Encoded, points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        if "prompts" not in self.graphs:
            raise UsageError("Clicks and boxes need SAM's decoder, and this model has none.")
        return GridOutputs(**self._run("prompts", encoded.features, points=points, labels=labels))

    def _found(self, encoded: Encoded, count: int) -> Arrays:
        maps = self._prepared(encoded) if "pyramid" in self.graphs else encoded.features
        return self._run("network", maps, count=count)

    def _prepared(self, encoded: Encoded) -> Arrays:
        encoded.prepared = encoded.prepared or self._run("pyramid", encoded.features)
        return encoded.prepared

    def _run(self, role: str, maps: Arrays, **inputs: Any) -> Arrays:
        return self.graphs[role].run({**self.settings, **maps, **inputs}, self.threads)
