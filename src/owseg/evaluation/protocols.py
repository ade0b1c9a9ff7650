"""The ways in which published figures were computed. docs/evaluating.md compares them."""

from dataclasses import dataclass

from owseg.core.errors import UsageError


@dataclass(frozen=True)
class Protocol:
    """One paper's rules.

    Attributes:
        largest_budget: each image's predictions are cut to this many before any matching.
        keeps_crowds: whether crowds stay as regions to ignore, or are deleted.
        averages_classes: whether recall is the mean over classes, or pooled over objects.
    """

    name: str
    largest_budget: int
    keeps_crowds: bool
    averages_classes: bool


PROTOCOLS = {
    "oln": Protocol("oln", 1500, keeps_crowds=True, averages_classes=False),
    "udos": Protocol("udos", 500, keeps_crowds=False, averages_classes=False),
    "ldet": Protocol("ldet", 100, keeps_crowds=True, averages_classes=True),
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise UsageError(f"There is no protocol {name!r}. Choose from {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
