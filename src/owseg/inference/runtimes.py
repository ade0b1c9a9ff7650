"""Choosing between ONNX Runtime and torch for a model folder, and opening it in either."""

import ctypes
import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from owseg.core.errors import UsageError, validated
from owseg.core.extras import is_installed, require
from owseg.inference.graphs.shipped import CONFIGS, kinds_for, open_shipped
from owseg.inference.model_folder import ModelRecord
from owseg.inference.runner import Runner
from owseg.nn.config import NetworkConfig

RUNTIMES = ("auto", "onnx", "torch")
PRECISIONS = ("auto", "int8", "bfloat16", "float32")

Opened = tuple[NetworkConfig, Runner]


@dataclass(frozen=True)
class Target:
    """How a model is asked to run. The attributes are `load`'s arguments."""

    device: str | None
    precision: str
    runtime: str
    threads: int | None

    @property
    def needs_onnx(self) -> bool:
        return self.runtime == "onnx" or self.precision == "int8"

    @property
    def torch_request(self) -> str | None:
        """The argument that only torch can meet, if there is one."""
        if self.runtime == "torch":
            return '`runtime="torch"`'
        if self.precision == "bfloat16":
            return '`precision="bfloat16"`'
        return None if self.device in (None, "auto", "cpu") else f'`device="{self.device}"`'


def choice(name: str, value: str, allowed: tuple[str, ...]) -> str:
    """Check an argument. If it is `auto`, an environment variable may say what it is."""
    variable = f"OWSEG_{name.upper()}"
    source = variable if value == "auto" else f"`{name}`"
    value = (os.environ.get(variable) or value) if value == "auto" else value
    if value not in allowed:
        raise UsageError(f"{source} may be {', '.join(allowed)}, not {value!r}.")
    return value


def open_model(
    folder: Path, record: ModelRecord, changes: Mapping[str, Any], target: Target
) -> Opened:
    """Take ONNX Runtime on a CPU if the shipped graphs fit the model, and else torch."""
    if request := target.torch_request:
        if target.needs_onnx:
            raise UsageError(f"{request} needs torch, which rules out ONNX Runtime and int8.")
        return _in_torch(folder, record, changes, target, request)
    is_for_cpu = target.needs_onnx or target.device == "cpu" or not _torch_has_gpu()
    if is_for_cpu and (opened := _in_onnx(folder, record, changes, target)):
        return opened
    if target.needs_onnx:
        raise UsageError(
            f"No shipped ONNX graphs fit the encoders and settings of {folder}.\n"
            "Run it with torch, or export it."
        )
    return _in_torch(folder, record, changes, target, f"No shipped graphs fit {folder}, so it")


def _in_onnx(
    folder: Path, record: ModelRecord, changes: Mapping[str, Any], target: Target
) -> Opened | None:
    if not kinds_for(record):
        return None
    stated = {**record.settings, **changes}
    config = validated(CONFIGS[record.method], stated, f"Settings for {folder}")
    int8 = target.precision != "float32"
    on_cpu = replace(target, device="cpu", precision="auto" if int8 else "float32")
    with_torch = _LazyTorchRunner(folder.absolute(), record, changes, on_cpu)
    runner = open_shipped(folder, record, config, int8, target.threads, with_torch)
    return (config, runner) if runner else None


class _LazyTorchRunner:
    """Opens a model in torch at its first call, once for all threads."""

    _lock = threading.Lock()

    def __init__(
        self, folder: Path, record: ModelRecord, changes: Mapping[str, Any], target: Target
    ) -> None:
        self._model = (folder, record, changes, target)
        self._runner: Runner | None = None

    def __call__(self) -> Runner:
        with self._lock:
            if self._runner is None:
                self._runner = _in_torch(*self._model, "Showing `stages`")[1]
            return self._runner


def _in_torch(
    folder: Path, record: ModelRecord, changes: Mapping[str, Any], target: Target, purpose: str
) -> Opened:
    require("train", purpose)
    from owseg.inference.torch_runner import TorchRunner, thread_limit
    from owseg.inference.weights import open_network
    from owseg.nn.precision import pick_device

    device = pick_device(target.device)
    with thread_limit(target.threads):
        config, encoder, network = open_network(folder, record, changes)
        return config, TorchRunner(encoder, network, device, target.precision, target.threads)


def _torch_has_gpu() -> bool:
    """Importing torch takes seconds, so it is asked only where there is a GPU's driver.

    A user's own torch is not enough, since the networks import the rest of the extra too.
    """
    if not is_installed("train") or not _has_gpu_driver():
        return False
    from owseg.nn.precision import pick_device

    return pick_device(None).type != "cpu"


def _has_gpu_driver() -> bool:
    if Path("/dev/kfd").exists():  # AMD's.
        return True
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
