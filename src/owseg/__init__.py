"""Open-world instance segmentation: a mask for every object in a photo, with no prompt.

>>> import owseg
>>> objects = owseg.load().predict("desk.jpg")  # doctest: +SKIP
"""

import os
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from owseg.core.extras import EXTRAS, is_installed, require

if TYPE_CHECKING:
    from owseg.api.check import check as check
    from owseg.api.convert import convert as convert
    from owseg.api.evaluate import evaluate as evaluate
    from owseg.api.export import export as export
    from owseg.api.parts import parts as parts
    from owseg.api.predict import predict as predict
    from owseg.api.train import train as train
    from owseg.api.view import view as view
    from owseg.app.label import label as label
    from owseg.app.serving.serve import serve as serve
    from owseg.core.errors import InputError as InputError
    from owseg.core.errors import OwsegError as OwsegError
    from owseg.core.errors import UsageError as UsageError
    from owseg.core.instances import Instances as Instances
    from owseg.core.masks import Masks as Masks
    from owseg.inference.encoded_image import EncodedImage as EncodedImage
    from owseg.loading import load as load
    from owseg.model import Model as Model

# Otherwise ONNX Runtime stores a device id and reports to Microsoft. It reads this variable once,
# as it is imported, which other libraries may do before the first model is loaded.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each is imported on first use, so that a verb loads only the libraries that it needs.
_HOMES = {
    "EncodedImage": "inference.encoded_image",
    "InputError": "core.errors",
    "Instances": "core.instances",
    "Masks": "core.masks",
    "Model": "model",
    "OwsegError": "core.errors",
    "UsageError": "core.errors",
    "check": "api.check",
    "convert": "api.convert",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "label": "app.label",
    "load": "loading",
    "parts": "api.parts",
    "predict": "api.predict",
    "serve": "app.serving.serve",
    "train": "api.train",
    "view": "api.view",
}
__all__ = list(_HOMES)

# The verbs that the plain installation lacks: what each does, and the modules that it needs.
_NEEDS: dict[str, tuple[str, tuple[str, ...]]] = {
    "export": ("Exporting", (*EXTRAS["train"], "onnx", "onnxscript")),
    "parts": ("Making parts", ("numba", "scipy")),
    "train": ("Training", EXTRAS["train"]),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'owseg' has no attribute {name!r}")
    if name in _NEEDS and not is_installed("train", _NEEDS[name][1]):
        return partial(_call_optional, name)
    return getattr(import_module(f"owseg.{_HOMES[name]}"), name)


def _call_optional(name: str, /, *arguments: Any, **options: Any) -> Any:
    """Refuse only when the verb is called, so that `from owseg import *` and `help` still work."""
    require("train", *_NEEDS[name])
    return __getattr__(name)(*arguments, **options)


def __dir__() -> list[str]:
    return __all__
