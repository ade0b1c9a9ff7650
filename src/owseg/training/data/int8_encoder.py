"""The frozen encoders as a CPU runs them when it predicts."""

import torch
from torch import Tensor

from owseg.core.errors import UsageError
from owseg.inference.graphs.session import Graph
from owseg.inference.graphs.sets import SHIPPED_GRAPHS, GraphSet
from owseg.inference.model_folder import WEIGHTS, ModelRecord
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features


class Int8Encoder:
    """Stands in for a `FrozenEncoder`, and runs its int8 graphs."""

    def __init__(self, encoder: FrozenEncoder, record: ModelRecord) -> None:
        if not isinstance(record.graphs, str):
            raise UsageError("int8_features needs the encoders and structure of a shipped model.")
        files = GraphSet.shipped(record.graphs).int8
        weights = {f"encoder{i}": c.folder / WEIGHTS for i, c in enumerate(encoder.checkpoints)}
        self._graphs = [Graph(SHIPPED_GRAPHS / files[role], "cpu", weights) for role in weights]
        self._image_size = encoder.image_size
        self.hashes = {name: f"{sha256}-int8" for name, sha256 in encoder.hashes.items()}

    def __call__(self, images: Tensor) -> Features:
        encoded = [self._encode(pixels) for pixels in images.cpu()]
        return {name: torch.cat([each[name] for each in encoded]) for name in encoded[0]}

    def _encode(self, pixels: Tensor) -> Features:
        inputs = {"pixels": pixels.numpy(), "image_size": self._image_size}
        outputs = (graph.run(inputs, torch.get_num_threads()) for graph in self._graphs)
        return {
            name: torch.from_numpy(maps).permute(0, 3, 1, 2)
            for each in outputs
            for name, maps in each.items()
        }
