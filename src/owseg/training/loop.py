"""The optimisation loop, which is the same for every method."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.optim import SGD, AdamW, Optimizer

from owseg.core.errors import OwsegError
from owseg.core.progress import log, track
from owseg.nn.example import Example
from owseg.nn.network import Network
from owseg.training.recipe import LoopSettings
from owseg.training.schedule import Schedule

MOST_BAD_STEPS = 10


def make_optimizer(network: Network, settings: LoopSettings) -> Optimizer:
    """Weights under a module named `pretrained` learn at their own rate.

    SGD decays every weight, as Mask R-CNN does. AdamW decays only new matrices.
    """
    groups: dict[tuple[float, float], list[torch.Tensor]] = defaultdict(list)
    for name, weight in network.trained_weights().items():
        is_new = "pretrained" not in name.split(".")
        peak = settings.learning_rate * (1 if is_new else settings.pretrained_rate)
        decays = settings.optimizer == "sgd" or (is_new and weight.ndim > 1)
        groups[peak, settings.weight_decay * decays].append(weight)
    described = [
        {"params": weights, "peak": peak, "weight_decay": decay}
        for (peak, decay), weights in groups.items()
    ]
    if settings.optimizer == "sgd":
        return SGD(described, momentum=0.9)
    return AdamW(described, betas=(0.9, 0.99), fused=True)


def run_steps(
    objective: nn.Module,
    optimizer: Optimizer,
    schedule: Schedule,
    example_at: Callable[[int, bool], Example],
    first_step: int,
) -> Iterator[tuple[int, dict[str, float]]]:
    """Train to the end of the schedule, yielding the count of steps done and each one's losses.

    Images differ in size, so a batch is accumulated one image at a time.
    """
    objective.train()
    largest = schedule.settings.largest_gradient or math.inf
    bad_steps = 0
    for step in track(range(first_step, schedule.steps), "Training"):
        torch.manual_seed(schedule.seed(step))
        optimizer.zero_grad()
        batch = schedule.draws(step)
        means: dict[str, float] = defaultdict(float)
        for index, is_flipped in batch:
            losses = objective(example_at(index, is_flipped))
            (torch.stack(list(losses.values())).sum() / len(batch)).backward()
            for name, loss in losses.items():
                means[name] += loss.item() / len(batch)
        if nn.utils.clip_grad_norm_(objective.parameters(), largest).isfinite():
            bad_steps = 0
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * schedule.rate(step)
            optimizer.step()
            yield step + 1, means
            continue
        log.warning(f"Step {step + 1} was skipped: its gradient is not finite.")
        bad_steps += 1
        if bad_steps == min(MOST_BAD_STEPS, schedule.steps):
            raise OwsegError("Training has diverged. Start a new run with a lower learning_rate.")
