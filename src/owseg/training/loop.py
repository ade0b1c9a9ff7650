"""The optimisation loop, which is the same for every method and any number of processes."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from owseg.core.distributed import gathered, process_group, shard, world_size
from owseg.core.errors import OwsegError
from owseg.core.progress import log, track
from owseg.nn.example import Example
from owseg.nn.objective import Objective
from owseg.nn.precision import reduced_precision
from owseg.training.learner import Learner
from owseg.training.schedule import Draw, Schedule

MOST_BAD_STEPS = 10

Figures = dict[str, float]


def run_steps(
    learner: Learner,
    schedule: Schedule,
    stream: Callable[[Iterable[Draw]], Iterator[Example]],
    first_step: int,
) -> Iterator[tuple[int, Figures | None]]:
    """Train to the end of the schedule, yielding the count of steps done and each one's figures.

    Those are the losses, their sum and the objective's gauges, or `None` for a skipped step.
    """
    settings, objective, steps = schedule.settings, learner.objective, schedule.steps
    weights = list(learner.network.trained_weights().values())
    left = range(first_step, steps)
    examples = stream(draw for step in left for draw in shard(schedule.draws(step)))
    bad_steps = 0
    for step in track(left, "Training"):
        objective.train().progress = step / steps
        batch = zip(shard(schedule.draws(step)), examples, strict=False)
        losses, gauges = backward(objective, weights, batch, settings.precision == "bfloat16")
        total = sum(losses.values())
        norm = nn.utils.clip_grad_norm_(weights, settings.largest_gradient or math.inf)
        if not (math.isfinite(total) and norm.isfinite()):
            log.warning(f"Step {step + 1} was skipped: its loss or gradient is not finite.")
            bad_steps += 1
            if bad_steps == min(MOST_BAD_STEPS, steps):
                raise OwsegError(
                    "Training has diverged. Start a new run with a lower learning_rate."
                )
            yield step + 1, None
            continue
        bad_steps, rate = 0, schedule.rate(step)
        for group in learner.optimizer.param_groups:
            group["lr"] = group["peak"] * rate
        learner.optimizer.step()
        objective.finish_step(gauges)
        if learner.average:
            decay = 1 - settings.learning_rate * rate if settings.ema == "rate" else settings.ema
            # It forgets faster at first, or a short run would end near its starting weights.
            learner.average.update(min(decay, (step + 1) / (step + 10)))
        yield step + 1, {"loss": total} | losses | gauges


def backward(
    objective: Objective[Any],
    weights: Sequence[Tensor],
    batch: Iterable[tuple[Draw, Example]],
    bfloat16: bool,
) -> tuple[Figures, Figures]:
    """Leave the whole team's gradient on `weights`, and give its losses and mean gauges.

    Images differ in size, so a batch is accumulated one image at a time. Each is weighted by its
    share of the whole batch, so the processes' gradients only need adding up.
    """
    for weight in weights:  # Zeros, so that a process with no target or image still has its part.
        weight.grad = torch.zeros_like(weight)
    own = []
    for draw, example in batch:
        torch.manual_seed(draw.seed)
        objective.gauges = {}
        with reduced_precision(weights[0].device, bfloat16):
            named = objective(example)
        weighted = torch.stack(list(named.values())) * draw.weight
        weighted.sum().backward()
        own.append((dict(zip(named, weighted.tolist(), strict=True)), objective.gauges))
    if world_size() > 1:
        _add_up([weight.grad for weight in weights if weight.grad is not None])
    images = [each for share in gathered(own) for each in share]
    losses, gauges = (_sums(figures) for figures in zip(*images, strict=True))
    counts = Counter(name for _, of_image in images for name in of_image)
    return losses, {name: value / counts[name] for name, value in gauges.items()}


def _add_up(gradients: list[Tensor]) -> None:
    flat = torch.cat([each.flatten() for each in gradients])
    with process_group() as distributed:
        distributed.all_reduce(flat)
    for each, total in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        each.copy_(total.view(each.shape))


def _sums(figures: Iterable[Figures]) -> Figures:
    sums: Figures = defaultdict(float)
    for each in figures:
        for name, value in each.items():
            sums[name] += value
    return dict(sums)
