"""The optimisation loop, which is the same for every method and any number of processes."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import nn

from owseg.core.errors import OwsegError
from owseg.core.progress import log, track
from owseg.nn.precision import uses_bfloat16
from owseg.training.data.loader import Shard
from owseg.training.gradients import Backpropagation
from owseg.training.schedule import Schedule
from owseg.training.state import TrainState

MOST_BAD_STEPS = 10


def run_steps(
    state: TrainState, schedule: Schedule, batches: Iterable[list[Shard]], first_step: int
) -> Iterator[tuple[int, dict[str, float] | None]]:
    """Train to the end of the schedule, yielding the count of steps done and each one's metrics.

    Those are the losses, their sum and the objective's own metrics, or `None` for a skipped step.
    """
    settings, steps = schedule.settings, schedule.steps
    device = next(state.network.parameters()).device
    backward = Backpropagation(state.objective, uses_bfloat16(settings.precision, device))
    bad_steps = 0
    for step, shards in zip(track(range(first_step, steps), "Training"), batches, strict=True):
        values = backward(shards, schedule.seed(step))
        norm = nn.utils.clip_grad_norm_(backward.weights, settings.largest_gradient or math.inf)
        gradient, *numbers = torch.stack([norm, *values.values()]).tolist()
        metrics = dict(zip(values, numbers, strict=True))
        if not math.isfinite(metrics["loss"] + gradient):
            log.warning(f"Step {step + 1} was skipped: its loss or gradient is not finite.")
            bad_steps += 1
            if bad_steps == min(MOST_BAD_STEPS, steps):
                raise OwsegError(
                    "Training has diverged. Start a new run with a lower learning_rate."
                )
            yield step + 1, None
            continue
        bad_steps, rate = 0, schedule.rate(step)
        for group in state.optimizer.param_groups:
            group["lr"] = group["peak"] * rate
        state.optimizer.step()
        state.objective.finish_step(step / steps, metrics)
        if state.ema:
            decay = 1 - settings.learning_rate * rate if settings.ema == "rate" else settings.ema
            # It forgets faster at first, or a short run would end near its starting weights.
            state.ema.update(min(decay, (step + 1) / (step + 10)))
        yield step + 1, metrics
