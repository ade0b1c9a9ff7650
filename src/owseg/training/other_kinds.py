"""Telling the labelled kinds of object from the other kinds that the initial model finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from owseg.core.distributed import shared_map
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.sample import Sample
from owseg.core.storage.files import write_json
from owseg.formats.records import read_json
from owseg.inference.descriptors import describe_masks
from owseg.naming.regression import MOST_ROWS, Floats
from owseg.nn.features import Features
from owseg.training.data.feature_cache import FeatureCache

MOST_PHOTOS = 100

ALIKE_QUANTILE = 0.9
"""This share of the labels is within the limit of their kind from another label."""

LEAST_DISTANCE, LEAST_DISTANCE_IF_SMALL = 0.25, 0.4
"""People label the large, clear objects first, and those understate how much their kind varies."""

SMALL_QUANTILE = 0.1
"""An object is small if its share of the photo is below this quantile of the labels' shares."""

EVEN_RATIO, STEEPNESS = 0.52, 25
"""The middle and slope of the sigmoid that turns a ratio of distances into a likeness."""


@dataclass(frozen=True, eq=False)
class Kinds:
    """The (N, D) descriptors of labelled objects, and the (M, D) of objects of other kinds."""

    labelled: Floats
    others: Floats

    @classmethod
    def of(cls, samples: Sequence[Sample], others: Sequence[Masks], cache: FeatureCache) -> "Kinds":
        labelled, unwanted = [], []
        for i in range(0, len(samples), 1 + (len(samples) - 1) // MOST_PHOTOS):
            features, objects = cache.features(samples[i]), samples[i].objects
            labelled.append(_describe(features, objects.masks[~objects.is_crowd]))
            unwanted.append(_describe(features, others[i]) if others else labelled[-1][:0])
        both = map(np.concatenate, (labelled, unwanted))
        return cls(*(rows[:: 1 + len(rows) // MOST_ROWS] for rows in both))

    def is_other(self, descriptors: Floats, is_small: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Flag what is farther from every label than nearly all labels are from their nearest.

        That limit is at least `LEAST_DISTANCE`, or more for a small object. A single label has
        no neighbour, so its limit is the largest distance that there is.
        """
        cosines = self.labelled @ self.labelled.T
        np.fill_diagonal(cosines, -1)
        limit = np.quantile(1 - cosines.max(axis=1), ALIKE_QUANTILE)
        least = np.where(is_small, LEAST_DISTANCE_IF_SMALL, LEAST_DISTANCE)
        return _distances(descriptors, self.labelled) > np.maximum(limit, least)

    def likeness(self, features: Features, masks: Masks) -> Floats:
        """Say from 0 to 1 how much more each mask resembles a label than any other kind."""
        if not len(self.others):
            return np.ones(len(masks), np.float32)
        descriptors = _describe(features, masks)
        to_label, to_other = (_distances(descriptors, own) for own in (self.labelled, self.others))
        ratio = to_other / (to_label + to_other)
        return 1 / (1 + np.exp(STEEPNESS * (EVEN_RATIO - ratio)))


def flag_other_kinds(
    samples: Sequence[Sample], found: Sequence[Instances], cache: FeatureCache
) -> list[NDArray[np.bool_]]:
    """Say which of the objects that were `found` beside each sample's labels resemble none."""
    kinds = Kinds.of(samples, (), cache)
    if not len(kinds.labelled):
        return [np.zeros(len(own), bool) for own in found]
    labels = [_shares(each.objects.masks[~each.objects.is_crowd]) for each in samples]
    small = np.quantile(np.concatenate(labels), SMALL_QUANTILE)

    def flag(i: int) -> NDArray[np.bool_]:
        masks = found[i].masks
        return kinds.is_other(_describe(cache.features(samples[i]), masks), _shares(masks) < small)

    return list(shared_map(flag, range(len(samples))))


def write_other_kinds(path: Path, others: Sequence[Masks]) -> None:
    write_json(path, [[counts.decode() for counts in masks.counts] for masks in others])


def read_other_kinds(path: Path, samples: Sequence[Sample]) -> list[Masks]:
    """Return each sample's masks, or an empty list if the run has stored none."""
    if not path.exists():
        return []
    pairs = zip(read_json(path), samples, strict=True)
    return [Masks(tuple(each.encode() for each in own), sample.size) for own, sample in pairs]


def _shares(masks: Masks) -> NDArray[np.float64]:
    return masks.areas() / np.prod(masks.size)


def _describe(features: Features, masks: Masks) -> Floats:
    def maps(name: str) -> Floats:
        return features[name][0].permute(1, 2, 0).float().cpu().numpy()

    return describe_masks(features, maps, masks)


def _distances(descriptors: Floats, known: Floats) -> Floats:
    """Return the cosine distance from each descriptor to the nearest known one."""
    return (1 - (descriptors @ known.T).max(axis=1, initial=0)).clip(1e-6)
