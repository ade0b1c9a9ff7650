"""The optimisation loop, which is the same for every method."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.optim import AdamW, Optimizer

from owseg.core.errors import OwsegError
from owseg.core.progress import log, track
from owseg.nn.example import Example
from owseg.nn.network import Network
from owseg.training.recipe import LoopSettings
from owseg.training.schedule import Schedule

LARGEST_GRADIENT = 5.0
MOST_BAD_STEPS = 10


def make_optimizer(network: Network, settings: LoopSettings) -> Optimizer:
    """AdamW. Weights under a module named `pretrained` learn slowly, and do not decay."""
    groups: dict[tuple[float, float], list[torch.Tensor]] = defaultdict(list)
    for name, weight in network.trained_weights().items():
        if "pretrained" in name.split("."):
            groups[settings.learning_rate * settings.pretrained_rate, 0].append(weight)
        else:
            decay = settings.weight_decay if weight.ndim > 1 else 0
            groups[settings.learning_rate, decay].append(weight)
    described = [
        {"params": weights, "peak": peak, "weight_decay": decay}
        for (peak, decay), weights in groups.items()
    ]
    return AdamW(described, betas=(0.9, 0.99), fused=True)


def run_steps(
    objective: nn.Module,
    optimizer: Optimizer,
    schedule: Schedule,
    example_at: Callable[[int], Example],
    first_step: int,
) -> Iterator[tuple[int, dict[str, float]]]:
    """Train to the end of the schedule, yielding the count of steps done and each one's losses.

    Images differ in size, so a batch is accumulated one image at a time.
    """
    objective.train()
    bad_steps = 0
    for step in track(range(first_step, schedule.steps), "Training"):
        torch.manual_seed(schedule.seed(step))
        optimizer.zero_grad()
        batch = schedule.batch(step)
        means: dict[str, float] = defaultdict(float)
        for index in batch:
            losses = objective(example_at(index))
            (torch.stack(list(losses.values())).sum() / len(batch)).backward()
            for name, loss in losses.items():
                means[name] += loss.item() / len(batch)
        if nn.utils.clip_grad_norm_(objective.parameters(), LARGEST_GRADIENT).isfinite():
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
