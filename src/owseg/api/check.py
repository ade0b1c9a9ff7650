"""The `check` verb."""

from collections import Counter
from dataclasses import dataclass
from typing import Unpack

from owseg.core.types import PathLike
from owseg.datasets.loading import Reading, inspect
from owseg.formats.records import Problem


@dataclass(frozen=True)
class Report:
    """What a dataset holds, and what is wrong with it.

    Attributes:
        format: the one that it was read as.
        instances: its objects, without crowds.
        crowds: its regions to ignore, among them annotations with no mask.
        classes: how many objects each class has, the most first.
        notes: what was left out or chosen, where that is no fault.
    """

    format: str
    images: int
    instances: int
    crowds: int
    classes: dict[str, int]
    problems: list[Problem]
    notes: list[str]

    @property
    def errors(self) -> int:
        return sum(problem.severity == "error" for problem in self.problems)


def check(data: PathLike, **reading: Unpack[Reading]) -> Report:
    """Read every annotation and photo of a dataset, as training and evaluation do first.

    Raises:
        InputError: only if the dataset cannot be read at all.
    """
    found = inspect(data, True, **reading)
    classes, crowds = Counter[str](), 0
    for objects in (sample.objects for sample in found.dataset.samples):
        assert objects.categories is not None
        classes.update(objects.categories[~objects.is_crowd].tolist())
        crowds += int(objects.is_crowd.sum())
    return Report(
        found.format,
        found.images,
        classes.total(),
        crowds,
        dict(classes.most_common()),
        found.problems,
        found.notes,
    )
