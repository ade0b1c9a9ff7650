"""Running a model's graphs: the shipped ones with its weights, or those of an export."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from owseg.core.errors import UsageError
from owseg.core.masks import Masks
from owseg.core.regions import Candidates, GridOutputs, RegionOutputs, Stage
from owseg.core.types import Size
from owseg.inference.descriptors import describe_masks
from owseg.inference.graphs.decoding import decode_in_groups, decode_singly
from owseg.inference.graphs.session import Arrays, Graph
from owseg.inference.runner import Runner
from owseg.postprocess.regrowing import Decode, masks_for_boxes, worth_decoding

Encoded = list[Arrays]
"""For each image, its `pixels` and the encoders' (1, h, w, C) maps."""


@dataclass(frozen=True)
class OnnxRunner:
    """docs/deploying.md describes the graphs.

    Attributes:
        settings: the model's settings, of which each graph reads those that it has inputs for.
        network: from an image's pixels and maps to its masks, or to boxes for `masks` to decode.
        encoders: from pixels to maps. An export has none, since they are a part of its `network`.
        prompts: SAM's decoder for clicks and boxes.
        with_torch: opens the same model in torch, which alone can show its stages.
    """

    batch_size: ClassVar[int] = 1

    settings: Mapping[str, Any]
    threads: int
    network: Graph
    masks: Graph | None = None
    encoders: Sequence[Graph] = ()
    prompts: Graph | None = None
    with_torch: Callable[[], Runner] | None = field(default=None, repr=False)

    def with_threads(self, threads: int) -> "OnnxRunner":
        return replace(self, threads=usable_threads(threads))

    def encode(self, pixels: NDArray[np.uint8]) -> Encoded:
        encoded: Encoded = [{"pixels": image} for image in pixels]
        for features in encoded:
            for graph in self.encoders:
                features |= self._run(graph, **features)
        return encoded

    def propose(self, encoded: Encoded, count: int, min_score: float = 0) -> list[Candidates]:
        return [self._candidates(features, count, min_score) for features in encoded]

    def stages(self, encoded: Encoded, count: int) -> Sequence[Mapping[str, Stage]]:
        if not self.with_torch:
            raise UsageError(
                "An exported model has no stages to show. Use its original for `stages`."
            )
        runner = self.with_torch().with_threads(self.threads)
        return runner.stages(runner.encode(np.stack([each["pixels"] for each in encoded])), count)

    def describe(self, encoded: Encoded, masks: Masks) -> NDArray[np.float32]:
        if not self.encoders:
            raise UsageError(
                "An exported model has no features to describe with. Use its original."
            )
        return describe_masks(encoded[0], lambda maps: maps[0], masks)

    def prompt(
        self, encoded: Encoded, points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        if not self.prompts:
            raise UsageError("An exported model takes no clicks or boxes. Use its original.")
        each = [
            self._run(self.prompts, **encoded[0], points=own[None], labels=marks[None])
            for own, marks in zip(points, labels, strict=True)
        ]
        return GridOutputs(
            *(np.concatenate([e[name] for e in each]) for name in GridOutputs._fields)
        )

    def _run(self, graph: Graph, **inputs: Any) -> Arrays:
        return graph.run({**self.settings, **inputs}, self.threads)

    def _candidates(self, features: Arrays, count: int, min_score: float) -> Candidates:
        outputs = self._run(self.network, **features, count=count)
        size = features["pixels"].shape[:2]
        if "regions" in outputs:
            return Candidates.from_rois(*RegionOutputs(**outputs)).best(count)
        if "logits" in outputs:
            logits, scores = GridOutputs(**outputs)
            return Candidates.from_grids(logits, size[0] // logits.shape[1], scores).best(count)
        boxes, scores = outputs.pop("boxes"), outputs.pop("scores")
        wanted = max(worth_decoding(scores, min_score), 1)
        decode, rounds = self._decoder(outputs, size), self.settings["regrow_rounds"]
        return masks_for_boxes(decode, boxes[:wanted], scores[:wanted], [wanted], size, rounds)[0]

    def _decoder(self, maps: Arrays, size: Size) -> Decode:
        assert self.masks
        uploaded = {name: self.masks.upload(values) for name, values in maps.items()}
        run = partial(self._run, self.masks, **uploaded)
        if self.masks.session(self.threads).get_inputs()[0].name == "box":
            return lambda boxes, _: decode_singly(run, boxes)
        return lambda boxes, _: decode_in_groups(run, self.settings["window_margin"], size, boxes)


def usable_threads(threads: int | None) -> int:
    """ONNX Runtime's own default ignores both OMP_NUM_THREADS and the CPU affinity."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    threads = threads or (int(stated) if stated.isdecimal() else 0)
    return min(threads or cpu_count(only_physical_cores=True), cpu_count())
