"""All that training changes, and the files that it is kept in."""

from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer

from owseg.inference.model_folder import WEIGHTS, ModelRecord, write_record
from owseg.inference.weights import read_tensors, restore, write_tensors
from owseg.methods.registry import METHODS
from owseg.nn.ema import Ema
from owseg.nn.network import Network
from owseg.training.recipe import LoopSettings, Recipe

STATE = "training.safetensors"


class TrainState:
    """A network with its objective, its optimiser and any EMA of its weights."""

    def __init__(self, network: Network, recipe: Recipe, has_unlabelled: bool = False) -> None:
        self.network = network
        self.objective = METHODS[recipe.method].objective(network)
        if has_unlabelled:
            self.objective.expect_unlabelled()
        self.optimizer = make_optimizer(network, recipe.loop)
        self.ema = Ema(network) if recipe.loop.ema else None

    @property
    def result(self) -> Network:
        """The network to score and to keep."""
        return self.ema.network if self.ema else self.network

    def save(self, folder: Path, record: ModelRecord) -> None:
        """Write a model folder, with all that resuming needs in one further file.

        That file repeats the weights: two files cannot be replaced at once, and a crash between
        them would pair one step's weights with another's optimiser.
        """
        state = {"step": torch.tensor(record.training.steps)} | self._other_tensors()
        for name, weight in self.network.trained_weights().items():
            moments = self.optimizer.state.get(weight, {})
            state |= {f"{key}/{name}": each for key, each in {"weight": weight, **moments}.items()}
        write_tensors(folder / STATE, state)
        save_model(folder, self.result, record)

    @torch.no_grad()
    def load(self, folder: Path) -> int:
        """Restore what `save` wrote, and return how many steps were taken."""
        state = read_tensors(folder / STATE)
        step = int(state.pop("step"))
        for key, tensor in self._other_tensors().items():
            tensor.copy_(state.pop(key))
        by_name: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, value in state.items():
            kind, _, name = key.partition("/")
            # Up to version 2, TOIS's objective stored a tensor that nothing needs now.
            if kind != "objective":
                by_name[name][kind] = value
        restore(self.network, {name: own.pop("weight") for name, own in by_name.items()}, folder)
        for name, weight in self.network.trained_weights().items():
            self.optimizer.state[weight] = {
                key: value.to(weight.device, copy=True) for key, value in by_name[name].items()
            }
        return step

    def _other_tensors(self) -> dict[str, Tensor]:
        averaged = self.ema.network.trained_weights() if self.ema else {}
        own = self.objective.checkpoint_tensors()
        tensors = {f"objective/{name}": value for name, value in own.items()}
        return tensors | {f"average/{name}": value for name, value in averaged.items()}


def make_optimizer(network: Network, settings: LoopSettings) -> Optimizer:
    """Weights under a module named `pretrained` learn at their own rate.

    SGD decays every weight, as Mask R-CNN does. AdamW decays only matrices.
    """
    groups: dict[tuple[float, float], list[Tensor]] = defaultdict(list)
    for name, weight in network.trained_weights().items():
        is_new = "pretrained" not in name.split(".")
        peak = settings.learning_rate * (1 if is_new else settings.pretrained_rate)
        is_matrix = weight.ndim > 1 and name not in network.undecayed_weights()
        decays = settings.optimizer == "sgd" or (
            is_matrix and (is_new or settings.decay_pretrained)
        )
        groups[peak, settings.weight_decay if decays else 0].append(weight)
    described = [
        {"params": weights, "peak": peak, "weight_decay": decay}
        for (peak, decay), weights in groups.items()
    ]
    if settings.optimizer == "sgd":
        return SGD(described, momentum=0.9)
    return AdamW(described, betas=(0.9, settings.adam_beta2), fused=True)


def save_model(folder: Path, network: Network, record: ModelRecord) -> None:
    """Write a model folder. Its record comes last, since that makes a folder a model."""
    write_tensors(folder / WEIGHTS, network.trained_weights())
    write_record(folder, record)
