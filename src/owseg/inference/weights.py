"""Writing the safetensors files of model folders and checkpoints, and loading them into torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from owseg.core.errors import InputError, validated
from owseg.core.storage.files import replacing
from owseg.inference.model_folder import FORMAT_VERSION, WEIGHTS, ModelRecord
from owseg.inference.weight_files import check_encoders, check_shapes, read_weights
from owseg.methods.registry import METHODS
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network


def read_tensors(path: Path) -> dict[str, Tensor]:
    return read_weights(path, "pt")


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    on_host = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(on_host, {"format_version": str(FORMAT_VERSION)}))


def holds_tensors(path: Path, tensors: Mapping[str, Tensor]) -> bool:
    """Whether a file has exactly these tensors, in whichever format version."""
    stored = read_tensors(path)
    return stored.keys() == tensors.keys() and all(
        torch.equal(stored[name], value.cpu()) for name, value in tensors.items()
    )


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
        encoder = config.frozen_encoder(record.pins)
        check_encoders(folder, record, encoder.hashes)
        network = method.network(config, encoder)
    restore(network, read_tensors(folder / WEIGHTS), folder)
    return config, encoder, network


def restore(network: Network, weights: Mapping[str, Tensor], source: Path) -> None:
    """Load stored weights, which must be exactly the network's trained ones.

    Only those of a head that the settings switch off may be left over.
    """
    unused = network.unused_weights()
    weights = {name: value for name, value in weights.items() if not name.startswith(unused)}
    expected = {name: value.shape for name, value in network.trained_weights().items()}
    check_shapes(source, expected, {name: value.shape for name, value in weights.items()})
    network.load_state_dict(weights, strict=False)
