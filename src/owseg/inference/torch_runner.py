"""Running a network with torch."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial

import numpy as np
import torch
from joblib import cpu_count
from numpy.typing import NDArray

from owseg.core.masks import Masks
from owseg.core.outputs import GridOutputs
from owseg.core.regions import Candidates, Stage
from owseg.inference.descriptors import describe_masks
from owseg.inference.runner import Encoded
from owseg.methods.owsegnet.model import OwsegNet, Prepared
from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network
from owseg.nn.precision import reduced_precision, uses_bfloat16, without_tf32
from owseg.postprocess.regrowing import Boxes, RankedBoxes

GPU_BATCH_SIZE = 8


class TorchRunner:
    """An encoder and a network on one device. No call changes either."""

    def __init__(
        self,
        encoder: FrozenEncoder,
        network: Network,
        device: torch.device,
        precision: str,
        threads: int | None = None,
    ) -> None:
        self.encoder = encoder.to(device)
        self.network = network.to(device).eval()
        self.device, self._threads = device, threads
        # A CPU is fastest on one image, whose maps stay in its cache.
        self.batch_size = 1 if device.type == "cpu" else GPU_BATCH_SIZE
        self.bfloat16 = uses_bfloat16(precision, device)
        if self.bfloat16:
            encoder.round_weights()
        self._prompt_decoder = _LazyPromptDecoder(encoder, device)

    @property
    def threads(self) -> int:
        return _usable(self._threads)

    def with_threads(self, threads: int) -> "TorchRunner":
        other = copy(self)
        other._threads = threads
        return other

    def encode(self, pixels: NDArray[np.uint8]) -> Encoded:
        with self._running():
            features = self.encoder(torch.from_numpy(pixels).to(self.device))
        return Encoded(features, (pixels.shape[1], pixels.shape[2]))

    def propose(self, encoded: Encoded, count: int) -> Sequence[Candidates | RankedBoxes]:
        with self._running():
            if not isinstance(self.network, OwsegNet):
                return self.network.propose(encoded.features, encoded.size, count)
            return self.network.ranked_boxes(_prepared(self.network, encoded), count)

    def decode(self, encoded: Encoded, boxes: Boxes, images: NDArray[np.int64]) -> Candidates:
        assert isinstance(self.network, OwsegNet)
        with self._running():
            return self.network.decode(_prepared(self.network, encoded), boxes, images)

    def stages(self, encoded: Encoded, count: int) -> Sequence[Mapping[str, Stage]]:
        with self._running():
            return self.network.stages(encoded.features, encoded.size, count)

    def describe(self, encoded: Encoded, masks: Masks) -> NDArray[np.float32]:
        return describe_masks(encoded.features, partial(self.maps, encoded), masks)

    def maps(self, encoded: Encoded, name: str) -> NDArray[np.float32]:
        return encoded.features[name][0].permute(1, 2, 0).float().cpu().numpy()

    def prompt(
        self, encoded: Encoded, points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        with thread_limit(self._threads):
            decoder = self._prompt_decoder.get()
        with self._running():
            return decoder.forward(encoded.features, points, labels)

    @contextmanager
    def _running(self) -> Iterator[None]:
        precision = reduced_precision(self.device, self.bfloat16)
        is_exact = self.device.type == "cuda" and not self.bfloat16
        tf32 = without_tf32() if is_exact else nullcontext()
        with thread_limit(self._threads), torch.inference_mode(), precision, tf32:
            yield


def _prepared(network: OwsegNet, encoded: Encoded) -> Prepared:
    encoded.prepared = encoded.prepared or network.prepare(encoded.features, encoded.size)
    return encoded.prepared


class _LazyPromptDecoder:
    """Loads SAM's decoder at the first prompt, once for a runner and all of its copies."""

    _lock = threading.Lock()

    def __init__(self, encoder: FrozenEncoder, device: torch.device) -> None:
        self._encoder, self._device = encoder, device
        self._decoder: PromptDecoder | None = None

    def get(self) -> PromptDecoder:
        with self._lock:
            if self._decoder is None:
                self._decoder = PromptDecoder(self._encoder).to(self._device)
            return self._decoder


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Limit the threads of torch's operators within the block, and then restore the setting."""
    before, limit = torch.get_num_threads(), _usable(threads)
    if limit == before:
        yield
        return
    torch.set_num_threads(limit)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _usable(threads: int | None) -> int:
    """torch's own setting follows OMP_NUM_THREADS. joblib's count follows affinity and quotas."""
    return min(threads or torch.get_num_threads(), cpu_count())
