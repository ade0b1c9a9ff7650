"""Open-world instance segmentation: a mask for every object in a photo, with no prompt.

>>> import owseg
>>> objects = owseg.load().predict("desk.jpg")  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from owseg.bottom_up.parts import parts
    from owseg.core.errors import InputError, OwsegError, UsageError
    from owseg.core.instances import Instances
    from owseg.core.masks import Masks
    from owseg.exporting.export import export
    from owseg.formats.check import check
    from owseg.formats.convert import convert
    from owseg.inference.evaluate import evaluate
    from owseg.inference.loading import load
    from owseg.inference.model import Model
    from owseg.inference.predict import predict
    from owseg.training.train import train
    from owseg.viewer.view import view

__all__ = [
    "InputError",
    "Instances",
    "Masks",
    "Model",
    "OwsegError",
    "UsageError",
    "check",
    "convert",
    "evaluate",
    "export",
    "load",
    "parts",
    "predict",
    "train",
    "view",
]

# Imported on first use: torch takes seconds to load, and `owseg --help` does not need it.
_HOMES = {
    "InputError": "core.errors",
    "Instances": "core.instances",
    "Masks": "core.masks",
    "Model": "inference.model",
    "OwsegError": "core.errors",
    "UsageError": "core.errors",
    "check": "formats.check",
    "convert": "formats.convert",
    "evaluate": "inference.evaluate",
    "export": "exporting.export",
    "load": "inference.loading",
    "parts": "bottom_up.parts",
    "predict": "inference.predict",
    "train": "training.train",
    "view": "viewer.view",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'owseg' has no attribute {name!r}")
    return getattr(import_module(f"owseg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
