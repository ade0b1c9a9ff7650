"""The classes of a model's objects, as `predict` writes them."""

from dataclasses import replace

import numpy as np

from owseg.core.instances import Instances
from owseg.formats.annotations import UNNAMED
from owseg.model import Model


def classes_of(model: Model, label: str | None = None) -> dict[str, int]:
    """Return each class's id. `label` takes the place of the model's names."""
    return {label: 1} if label else model.classes or {UNNAMED: 1}


def named(objects: Instances, label: str | None = None) -> Instances:
    """Give every object a class, and drop the empty masks that other tools refuse."""
    if label or objects.categories is None:
        objects = replace(objects, categories=np.full(len(objects), label or UNNAMED))
    return objects[objects.masks.areas() > 0]
