"""What a model needs of torch or ONNX Runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.core.outputs import GridOutputs
from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.postprocess.regrowing import Boxes, RankedBoxes


@dataclass
class Encoded:
    """A batch of inputs of one (H, W) `size`, as both runners keep it.

    Attributes:
        features: the encoders' maps.
        prepared: the network's work that is the same for any number of masks, once it is done.
    """

    features: dict[str, Any]
    size: Size
    prepared: Any = None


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

    def propose(self, encoded: Any, count: int) -> Sequence[Candidates | RankedBoxes]:
        """Find up to `count` masks in each input, or boxes for `decode`."""

    def decode(self, encoded: Any, boxes: Boxes, images: NDArray[np.int64]) -> Candidates:
        """Make a mask for each box in the input that `images` gives, if `propose` gives boxes."""

    def stages(self, encoded: Any, count: int) -> Sequence[Mapping[str, Stage]]:
        """Return the intermediate results of `propose` for each input."""

    def describe(self, encoded: Any, masks: Masks) -> NDArray[np.float32]:
        """Average a single input's features under masks that span it."""

    def maps(self, encoded: Any, name: str) -> NDArray[np.float32]:
        """Return one of a single input's `features` as an (h, w, C) array."""

    def prompt(
        self, encoded: Any, points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        """Decode N prompts on a single input. `PromptDecoder.forward` gives the shapes."""
