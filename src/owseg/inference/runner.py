"""What a model needs of torch or ONNX Runtime."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.core.regions import Candidates, GridOutputs, Stage


class Runner(Protocol):
    """A network on a device. Several threads may call it at once."""

    @property
    def batch_size(self) -> int:
        """How many inputs are worth encoding at once."""

    @property
    def threads(self) -> int:
        """How many CPU threads one call may use."""

    def with_threads(self, threads: int) -> "Runner":
        """Return a runner of the same network under another limit."""

    def encode(self, pixels: NDArray[np.uint8]) -> Any:
        """Turn (B, H, W, 3) inputs into what the methods below take."""

    def propose(self, encoded: Any, count: int, min_score: float = 0) -> list[Candidates]:
        """Find up to `count` masks in each input. Those below `min_score` may be left out."""

    def stages(self, encoded: Any, count: int) -> Sequence[Mapping[str, Stage]]:
        """Return the intermediate results of `propose` for each input."""

    def describe(self, encoded: Any, masks: Masks) -> NDArray[np.float32]:
        """Average a single input's features under masks that span it."""

    def prompt(
        self, encoded: Any, points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        """Decode N prompts on a single input. `PromptDecoder.forward` gives the shapes."""
