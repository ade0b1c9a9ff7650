"""Deciding whether a mask resembles any label at all.

Encoders differ in their scale of similarity, so each limit here is a multiple of a distance that
was measured on the examples. docs/examples.md says on which photos the constants were chosen.
"""

import numpy as np

from owseg.naming.namer import RADIUS, Namer
from owseg.naming.regression import Floats, spread, squared_distances

SCALED_LIMIT = 0.55
"""The largest squared distance to one of many labels, with channels scaled as in `Namer`."""

FEW_LABELS = 8
"""Few labels understate how much their kind varies. With about this many, that limit is doubled."""

SPREAD_SHARE = 0.94
"""The largest cosine distance to a single label, as a share of the proposals' spread."""

WIDE_SPREAD, SPREAD_POWER = 0.5, 0.25
"""Descriptors of less spread tell kinds apart less clearly, so the share falls by this power."""

DENSITY_POWER = 0.06
"""The nearest label gets nearer as there are more, so that share falls by this power of them."""

NEIGHBOUR_FACTOR = 2.5
"""The narrowing stops at this many times the usual distance between neighbouring labels."""

ROUNDING = 1e-4
"""Descriptors that are equal but for rounding must match, however small the spread is."""

SAME_SETTING = 0.4
"""A photo is of the examples' setting if its mean proposal is within this share of the spread."""

MOST_ALLOWANCE = 1.25


def novelty(descriptors: Floats, namer: Namer, proposal_mean: Floats | None) -> Floats:
    """Return each mask's distance to the labels, scaled so that above 1 it resembles none.

    Args:
        descriptors: (N, D), of unit length.
        proposal_mean: the (D,) mean descriptor of all proposals in the labelled photos, if known.
    """
    distances = _against_labels(descriptors, namer)
    if proposal_mean is not None:
        distances = np.maximum(distances, _against_proposals(descriptors, namer, proposal_mean))
    return distances.min(axis=1)


def allowance(descriptors: Floats, proposal_mean: Floats) -> float:
    """Return the factor that widens the limits in a photo, given the descriptors of its proposals.

    A descriptor changes with an object's surroundings, and a few example photos show little of
    that. So the limits are wider in a photo of the examples' setting, and only there.
    """
    usual = SAME_SETTING * spread(proposal_mean)
    distance = float(np.square(descriptors.mean(axis=0) - proposal_mean).sum())
    return float(np.clip(usual / max(distance, 1e-6), 1, MOST_ALLOWANCE))


def _against_labels(descriptors: Floats, namer: Namer) -> Floats:
    """Measure (N, labels) distances by how much the labels vary in each channel.

    This separates close kinds well, but says nothing if the labels are few or of many kinds.
    """
    others = namer.distinct_labels - 1
    distances = squared_distances((descriptors - namer.centre) * namer.scale, namer.votes.rows)
    return distances * (others / (others + FEW_LABELS)) / (SCALED_LIMIT * _rarity(namer))


def _against_proposals(descriptors: Floats, namer: Namer, proposal_mean: Floats) -> Floats:
    """Measure (N, labels) distances by how much any two proposals differ. One label is enough."""
    widest = SPREAD_SHARE * spread(proposal_mean)
    limits = widest * min(spread(proposal_mean) / WIDE_SPREAD, 1) ** SPREAD_POWER
    limits *= (namer.distinct_labels**-DENSITY_POWER * np.sqrt(_rarity(namer))).clip(max=1)
    # On a full tray all proposals are of the labels' kind, and the spread is that kind's own.
    least = max(min(NEIGHBOUR_FACTOR * namer.neighbour_distance, widest), ROUNDING)
    return (1 - descriptors @ namer.labels.T) / np.maximum(limits, least)


def _rarity(namer: Namer) -> Floats:
    """Widen the limits of a label that is far from the rest, since they say little of its kind."""
    return (np.linalg.norm(namer.votes.rows, axis=1) / RADIUS).clip(1)
