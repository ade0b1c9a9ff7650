"""The gradient of a step's batch, however its images are shared among processes and passes."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from owseg.core.distributed import process_group, step_group, summed, world_size
from owseg.nn.batch import Batch
from owseg.nn.mean import Losses, Metric
from owseg.nn.objective import Objective
from owseg.nn.precision import reduced_precision
from owseg.training.data.loader import Shard


class Backpropagation:
    """Runs an objective forward and backward, with each loss divided by its whole batch's count."""

    def __init__(self, objective: Objective[Any], bfloat16: bool) -> None:
        self.objective, self.bfloat16 = objective, bfloat16
        self.weights = list(objective.network.trained_weights().values())
        self.module: nn.Module = objective
        if world_size() > 1:
            # Which heads a step uses depends on its images, so unused weights must be looked for.
            # This one keeps torch from warning, at any step that uses them all, that none are.
            objective.never_used = nn.Parameter(self.weights[0].new_zeros(1))
            with process_group():
                self.module = DistributedDataParallel(
                    objective, process_group=step_group(), find_unused_parameters=True
                )

    def __call__(self, shards: Sequence[Shard], seed: int) -> dict[str, Tensor]:
        """Leave the gradient on the weights, and return `loss`, its terms and the metrics."""
        # Zeros and not None, so that momentum and decay do not depend on what the images hold.
        for weight in self.weights:
            weight.grad = torch.zeros_like(weight)
        self.objective.train()
        values: dict[str, Tensor] = {}
        loss = self.weights[0].new_zeros(())
        with process_group() if world_size() > 1 else nullcontext():
            for shard in shards:
                own_loss, own_values = self._add(shard, seed, is_last=shard is shards[-1])
                prefix = "" if shard.passes[0].is_labelled else "unlabelled_"
                values |= {prefix + name: value for name, value in own_values.items()}
                loss = loss + own_loss
        return {"loss": loss} | values

    def _add(self, shard: Shard, seed: int, is_last: bool) -> tuple[Tensor, dict[str, Tensor]]:
        *earlier, final = shard.passes
        weight = 0 if shard.is_filler else 1
        # No pass can go backward before the counts of all are known, so earlier ones run twice.
        with torch.no_grad():
            tables = [_table(self._forward(self.objective, batch, seed)) for batch in earlier]
        with self._averaging(is_last and not earlier):
            losses = self._forward(self.module, final, seed)
            totals, counts = summed(weight * sum(tables, start=_table(losses)))
            counts = counts.clamp(min=1)
            # DistributedDataParallel averages over the processes, whereas their shares add up.
            factors = weight * world_size() / counts
            _loss(losses, factors).backward()
        for batch in earlier:
            with self._averaging(is_last and batch is earlier[-1]):
                _loss(self._forward(self.module, batch, seed), factors).backward()
        values = dict(zip(losses, totals / counts, strict=True))
        terms = [values[name] for name, each in losses.items() if not isinstance(each, Metric)]
        return torch.stack(terms).sum(), values

    def _forward(self, module: nn.Module, batch: Batch, seed: int) -> Losses:
        torch.manual_seed(seed)
        with reduced_precision(self.weights[0].device, self.bfloat16):
            return module(batch)

    def _averaging(self, is_on: bool) -> AbstractContextManager[Any]:
        if is_on or not isinstance(self.module, DistributedDataParallel):
            return nullcontext()
        return self.module.no_sync()


@torch.no_grad()
def _table(losses: Losses) -> Tensor:
    """Return the (2, N) totals and counts."""
    totals = torch.stack([each.total.float() for each in losses.values()])
    zero = totals.new_zeros(())
    return torch.stack([totals, torch.stack([zero + each.count for each in losses.values()])])


def _loss(losses: Losses, factors: Tensor) -> Tensor:
    pairs = zip(losses.values(), factors, strict=True)
    return torch.stack([f * each.total for each, f in pairs if not isinstance(each, Metric)]).sum()
