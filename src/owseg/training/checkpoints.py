"""Saving models, and the state that resumes a run."""

from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor
from torch.optim import Optimizer

from owseg.core.files import replacing
from owseg.inference.model_folder import WEIGHTS, ModelRecord, write_record
from owseg.inference.torch_runner import read_tensors, restore
from owseg.nn.network import Network

STATE = "training.safetensors"


def save_model(folder: Path, network: Network, record: ModelRecord) -> None:
    """Write a model folder. Its record comes last, since that makes a folder a model."""
    _write(folder / WEIGHTS, network.trained_weights())
    write_record(folder, record)


def save_checkpoint(
    folder: Path, network: Network, optimizer: Optimizer, record: ModelRecord
) -> None:
    """Write a model folder, with all that resuming needs in one further file.

    That file repeats the weights: two files cannot be replaced at once, and a crash between them
    would pair one step's weights with another's optimiser.
    """
    state = {"step": torch.tensor(record.training.steps)}
    for name, weight in network.trained_weights().items():
        state[f"weight/{name}"] = weight
        state |= {f"{key}/{name}": value for key, value in optimizer.state.get(weight, {}).items()}
    _write(folder / STATE, state)
    save_model(folder, network, record)


def load_checkpoint(folder: Path, network: Network, optimizer: Optimizer) -> int:
    """Restore the network and optimiser, and return how many steps they have taken."""
    state = read_tensors(folder / STATE)
    step = int(state.pop("step"))
    by_name: dict[str, dict[str, Tensor]] = {}
    for key, value in state.items():
        kind, _, name = key.partition("/")
        by_name.setdefault(name, {})[kind] = value
    restore(network, {name: values.pop("weight") for name, values in by_name.items()}, folder)
    for name, weight in network.trained_weights().items():
        optimizer.state[weight] = {
            k: v.to(weight.device, copy=True) for k, v in by_name[name].items()
        }
    return step


def _write(path: Path, tensors: dict[str, Tensor]) -> None:
    content = save({name: value.detach().cpu().contiguous() for name, value in tensors.items()})
    with replacing(path) as scratch:
        scratch.write_bytes(content)
