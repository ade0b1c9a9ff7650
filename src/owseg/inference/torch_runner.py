"""Running a network with torch."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from owseg.core.errors import InputError, UsageError, validated
from owseg.core.regions import Candidates, Stage
from owseg.core.types import Size
from owseg.inference.memory import trim_heap
from owseg.inference.model_folder import WEIGHTS, ModelRecord
from owseg.inference.weights import read_tensors
from owseg.methods import METHODS
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.network import Network, NetworkConfig
from owseg.nn.precision import has_fast_bfloat16, reduced_precision

T = TypeVar("T")

PRECISIONS = ("auto", "float32", "bfloat16")

IMAGES_BETWEEN_TRIMS = 16


class TorchRunner:
    """An encoder and a network on one device."""

    def __init__(
        self, encoder: FrozenEncoder, network: Network, device: torch.device, precision: str
    ) -> None:
        if precision not in PRECISIONS:
            raise UsageError(f"The precision may be {', '.join(PRECISIONS)}, not {precision!r}.")
        self.encoder = encoder.to(device)
        self.network = network.to(device).eval()
        self.device = device
        self._images = 0
        self.bfloat16 = (
            has_fast_bfloat16(device) if precision == "auto" else precision == "bfloat16"
        )
        if self.bfloat16:
            encoder.round_weights()

    def propose(self, pixels: NDArray[np.uint8], count: int) -> Candidates:
        return self._run(self.network.propose, pixels, count)

    def stages(self, pixels: NDArray[np.uint8], count: int) -> Mapping[str, Stage]:
        return self._run(self.network.stages, pixels, count)

    def _run(
        self, method: Callable[[Features, Size, int], T], pixels: NDArray[np.uint8], count: int
    ) -> T:
        self._images += 1
        if self._images % IMAGES_BETWEEN_TRIMS == 0:
            trim_heap()
        with torch.inference_mode(), reduced_precision(self.device, self.bfloat16):
            features = self.encoder(torch.from_numpy(pixels).to(self.device))
            return method(features, (pixels.shape[0], pixels.shape[1]), count)


def open_network(
    folder: Path, record: ModelRecord, changes: Mapping[str, Any]
) -> tuple[NetworkConfig, FrozenEncoder, Network]:
    """Rebuild a model folder's encoder and network, with `changes` to its settings."""
    if record.method not in METHODS:
        raise InputError(f"{folder} holds a {record.method!r} model. Upgrade owseg to run it.")
    method = METHODS[record.method]
    config = validated(method.config, {**record.settings, **changes}, f"Settings for {folder}")
    # Building draws initial weights, which must not advance the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        encoder = config.frozen_encoder()
        check_encoders(folder, record, encoder)
        network = method.network(config, encoder)
    restore(network, read_tensors(folder / WEIGHTS), folder)
    return config, encoder, network


def check_encoders(folder: Path, record: ModelRecord, encoder: FrozenEncoder) -> None:
    """Trained heads give nonsense, and no error, on any weights but the ones they learned from."""
    for name, sha256 in encoder.hashes.items():
        if sha256 not in record.encoders.values():
            raise InputError(
                f"The weights of {name} are not the ones that {folder} was trained on.\n"
                "Fetch the revision whose SHA-256 is in its model.json, or train the model again."
            )


def restore(network: Network, weights: Mapping[str, Tensor], source: Path) -> None:
    """Load stored weights, which must be exactly the network's trained ones.

    Only those of a head that the settings switch off may be left over.
    """
    unused = tuple(
        f"{path}.{name}.".lstrip(".")
        for path, module in network.named_modules()
        for name, member in vars(module).items()
        if member is None
    )
    weights = {name: value for name, value in weights.items() if not name.startswith(unused)}
    expected = {name: value.shape for name, value in network.trained_weights().items()}
    stored = {name: value.shape for name, value in weights.items()}
    if misfits := sorted({name for name, _ in expected.items() ^ stored.items()}):
        raise InputError(
            f"The weights in {source} do not fit these settings, starting with {misfits[0]}.\n"
            "Keep the encoders and widths that they were trained with, and switch on no new head."
        )
    network.load_state_dict(weights, strict=False)
