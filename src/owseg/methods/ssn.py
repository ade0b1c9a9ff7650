"""Superpixel sampling networks (Jampani et al., 2018): differentiable SLIC on learned features."""

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor, nn

from owseg.bottom_up.partition import Partition
from owseg.core.images import SIDE_MULTIPLE
from owseg.core.regions import Candidates
from owseg.core.types import Size
from owseg.nn.batch import Batch
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.mean import Losses, Mean
from owseg.nn.network import Network
from owseg.nn.objective import Objective
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import cell_middles, group_norm

LEARNED_FEATURES = 15
POSITION_SCALE = 2.5
COLOUR_SCALE = 3
TRAINING_ROUNDS = 5
ROUNDS = 10
COMPACTNESS = 1e-5


class SsnConfig(NetworkConfig):
    encoders: tuple[()] = ()
    image_size: int = Field(320, ge=32, le=2048)
    ssn_width: int = Field(16, ge=4)
    superpixel: int = Field(32, ge=2)

    @field_validator("superpixel")
    @classmethod
    def _tiles_the_input(cls, side: int) -> int:
        if SIDE_MULTIPLE % side:
            raise ValueError(f"it must divide {SIDE_MULTIPLE}")
        return side


class Slic:
    """Soft k-means in which a pixel may join its own cell's superpixel or one of the 8 around it.

    Values are (rows, columns, pixels of a cell, C), and `weights` have 9 in the place of C.
    """

    def __init__(self, features: Tensor, rounds: int) -> None:
        self._grid = (features.shape[0], features.shape[1])
        is_outside = self._around(features.new_ones(*self._grid, 1)).mT == 0
        centres = features.mean(dim=2)
        for _ in range(rounds):
            near = self._around(centres)
            # Minus the squared distance, but for a term that is the same for all nine.
            closeness = 2 * features @ near.mT - near.square().sum(dim=3)[:, :, None]
            self.weights = closeness.masked_fill(is_outside, -torch.inf).softmax(dim=3)
            centres = self.means(features)

    def means(self, values: Tensor) -> Tensor:
        """Return each superpixel's weighted mean, as (rows, columns, C)."""
        sums = self.weights.mT @ F.pad(values, (0, 1), value=1)
        sums = F.fold(sums.permute(3, 2, 0, 1).flatten(2).flatten(0, 1), self._grid, 3, padding=1)
        return (sums[:-1] / (sums[-1] + 1e-8)).permute(1, 2, 0)

    def rebuilt(self, values: Tensor, hard: bool = False) -> Tensor:
        """Take values to the superpixels, and back to the pixels."""
        weights = F.one_hot(self.weights.argmax(dim=3), 9).float() if hard else self.weights
        return weights @ self._around(self.means(values))

    def labels(self) -> Tensor:
        """Return each pixel's nearest superpixel, as (rows, columns, pixels of a cell)."""
        numbers = torch.arange(self._grid[0] * self._grid[1], device=self.weights.device)
        around = self._around(numbers.float().view(*self._grid, 1))[..., 0]
        return around.gather(2, self.weights.argmax(dim=3)).long()

    def _around(self, centres: Tensor) -> Tensor:
        """Turn (rows, columns, C) into (rows, columns, 9, C), with zeros beyond the grid."""
        windows = F.unfold(centres.permute(2, 0, 1), 3, padding=1)
        return windows.view(-1, 9, *self._grid).permute(2, 3, 1, 0)


class Ssn(Network):
    """Three scales of convolutions add learned features to each pixel's colour and position."""

    config: SsnConfig

    def __init__(self, config: SsnConfig, encoder: FrozenEncoder) -> None:
        super().__init__(config)
        width = config.ssn_width
        self.scales = nn.ModuleList(
            nn.Sequential(*_layer(inputs, width), *_layer(width, width))
            for inputs in (3, width, width)
        )
        self.output = nn.Conv2d(3 * width, LEARNED_FEATURES, 1)

    def forward(self, features: Features, size: Size) -> Tensor:
        """Return the (B, H, W, C) appearance of each pixel."""
        maps, scales = features["pixels"], []
        for i, layers in enumerate(self.scales):
            maps = layers(F.max_pool2d(maps, 2) if i else maps)
            scales.append(F.interpolate(maps, size, mode="bilinear") if i else maps)
        learned = self.output(torch.cat(scales, dim=1)).float()
        return torch.cat([learned, COLOUR_SCALE * features["pixels"]], dim=1).permute(0, 2, 3, 1)

    def cluster(self, appearance: Tensor) -> Slic:
        """Find the superpixels of one image's (H, W, C) appearance."""
        positions = self.positions((appearance.shape[0], appearance.shape[1]))
        scaled = positions * POSITION_SCALE / self.config.superpixel
        with in_float32(positions):
            both = torch.cat([self.by_cell(appearance), scaled], dim=3)
            return Slic(both, TRAINING_ROUNDS if self.training else ROUNDS)

    def by_cell(self, values: Tensor) -> Tensor:
        """Turn (H, W, C) into what `Slic` takes."""
        side = self.config.superpixel
        return (
            values.unflatten(1, (-1, side)).unflatten(0, (-1, side)).transpose(1, 2).flatten(2, 3)
        )

    def positions(self, size: Size) -> Tensor:
        return self.by_cell(cell_middles(size, self.output.weight.device).view(*size, 2))

    def propose(self, features: Features, size: Size, count: int) -> list[Candidates]:
        return [self._superpixels(each, size).best(count) for each in self(features, size)]

    def _superpixels(self, appearance: Tensor, size: Size) -> Candidates:
        """Superpixels have no rank, so each is scored by its share of the image."""
        cells = self.cluster(appearance).labels().unflatten(2, (self.config.superpixel, -1))
        _, labels = np.unique(cells.transpose(1, 2).cpu().numpy(), return_inverse=True)
        partition = Partition(labels.reshape(size).astype(np.int32))
        alone = np.eye(partition.count, dtype=bool)
        return partition.candidates(alone, size, partition.areas / labels.size)


def _layer(inputs: int, width: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, 3, padding=1, bias=False), group_norm(width), nn.ReLU()]


class SsnObjective(Objective[Ssn]):
    """Pixels should get their object and their position back from their superpixels."""

    def forward(self, batch: Batch) -> Losses:
        batch, metrics = self.add_pseudo_labels_and_parts(batch)
        network, entropies, spreads = self.network, [], []
        images = zip(batch.features["pixels"], batch.instance_map(batch.size), strict=True)
        for target, (pixels, instances) in zip(batch.targets, images, strict=True):
            # Each image is clustered alone, so it costs little to keep the padding out altogether.
            height, width = size = target.size
            appearance = network({"pixels": pixels[None, :, :height, :width]}, size)[0]
            slic, positions = network.cluster(appearance), network.positions(size)
            one_hot = F.one_hot(instances[:height, :width], len(target.objects) + 1)
            truth = network.by_cell(one_hot.float())
            with in_float32(truth):
                entropies.append(-((slic.rebuilt(truth) * truth).sum(dim=3) + 1e-8).log().flatten())
                errors = slic.rebuilt(positions, hard=True) - positions
                spreads.append(errors.square().sum(dim=3).flatten())
        return {
            "reconstruction": Mean.of(torch.cat(entropies)),
            "compactness": COMPACTNESS * Mean.of(torch.cat(spreads)),
        } | metrics
