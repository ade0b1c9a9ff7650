"""The safetensors files of model folders and checkpoints, and loading them into a network.

Each file states its own format version. A folder's files cannot be replaced at once, so a run
that is killed while it writes a checkpoint may hold files of two versions.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from owseg.core.errors import InputError, validated
from owseg.core.storage.files import replacing
from owseg.inference.migrations import current_name
from owseg.inference.model_folder import (
    FORMAT_VERSION,
    WEIGHTS,
    ModelRecord,
    check_version,
    read_record,
)
from owseg.methods import METHODS
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network, NetworkConfig


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a file in a model folder, with its tensors under today's names."""
    try:
        with safe_open(path, "pt") as file:
            version = int((file.metadata() or {}).get("format_version", 1))
            tensors = {key: file.get_tensor(key) for key in file.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from error
    check_version(path, version)
    if version == 1:
        method = read_record(path.parent).method
        return {current_name(method, key): value for key, value in tensors.items()}
    return tensors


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
    unused = network.unused_weights()
    weights = {name: value for name, value in weights.items() if not name.startswith(unused)}
    expected = {name: value.shape for name, value in network.trained_weights().items()}
    stored = {name: value.shape for name, value in weights.items()}
    if misfits := sorted({name for name, _ in expected.items() ^ stored.items()}):
        raise InputError(
            f"The weights in {source} do not fit these settings, starting with {misfits[0]}.\n"
            "Keep the encoders and widths that they were trained with, and switch on no new head."
        )
    network.load_state_dict(weights, strict=False)
