"""Choosing between ONNX Runtime and torch for a model folder, and opening it in either."""

import ctypes
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from owseg.core.errors import InputError, UsageError, validated
from owseg.core.extras import is_installed, require
from owseg.core.progress import log
from owseg.inference.graphs.old_exports import OldExportSettings, open_old_export
from owseg.inference.graphs.runner import OnnxRunner
from owseg.inference.graphs.session import Arrays, Graph, find_device, usable_threads
from owseg.inference.graphs.sets import SHIPPED_GRAPHS, TRAINED, GraphSet, shipped_sets
from owseg.inference.model_folder import RECORD, WEIGHTS, ModelRecord, is_old_export
from owseg.inference.runner import Runner
from owseg.inference.weight_files import check_encoders, check_shapes, read_weights
from owseg.methods.configs import CONFIGS
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.pretrained import Pretrained
from owseg.postprocess.settings import ImageSettings

RUNTIMES = ("auto", "onnx", "torch")
PRECISIONS = ("auto", "int8", "bfloat16", "float32")

Opened = tuple[ImageSettings, Runner]


@dataclass(frozen=True)
class RunOptions:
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
        return '`precision="bfloat16"`' if self.precision == "bfloat16" else None


def choice(name: str, value: str, allowed: tuple[str, ...]) -> str:
    """Check an argument. If it is `auto`, an environment variable may say what it is."""
    variable = f"OWSEG_{name.upper()}"
    source = variable if value == "auto" else f"`{name}`"
    value = (os.environ.get(variable) or value) if value == "auto" else value
    if value not in allowed:
        raise UsageError(f"{source} may be {', '.join(allowed)}, not {value!r}.")
    return value


def open_model(record: ModelRecord, changes: Mapping[str, Any], target: RunOptions) -> Opened:
    """Take torch for a GPU, and else the model's graphs. Say why, if those cannot be used."""
    folder = record.folder
    if is_old_export(folder):
        if changes or target.torch_request or target.precision == "int8":
            raise UsageError(
                f"{folder} was exported by an earlier release: it runs in ONNX Runtime, in "
                "float32, with fixed settings."
            )
        stored = validated(OldExportSettings, record.settings, str(folder / RECORD), InputError)
        return stored, open_old_export(folder, stored, target.device, target.threads)
    if (request := target.torch_request) and target.needs_onnx:
        raise UsageError(f"{request} needs torch, which rules out ONNX Runtime and int8.")
    if request or (not target.needs_onnx and _is_for_torch(target.device)):
        return _in_torch(record, changes, target, request or f'`device="{target.device}"`')
    graphs, home = graphs_of(record)
    obstacle = f"{folder} has no ONNX graphs"
    if graphs:
        stated = {**record.settings, **changes}
        config = validated(CONFIGS[record.method], stated, f"Settings for {folder}")
        if not (misfits := graphs.misfits(config.model_dump(mode="json"))):
            return config, _in_onnx(record, config, graphs, home, target)
        obstacle = f"{folder} has no ONNX graphs for this {misfits[0]}"
    if target.needs_onnx:
        raise UsageError(f"{obstacle}.\nRun it with torch, or export it.")
    opened = _in_torch(record, changes, target, f"{obstacle}, so it")
    if record.method in CONFIGS:
        tell = log.warning if graphs else log.info
        tell(f"{obstacle}, so it runs in torch. An export of it would have them.")
    return opened


def graphs_of(record: ModelRecord) -> tuple[GraphSet | None, Path]:
    """Return the graphs that a model says it has, if any, and the folder that they lie in."""
    if not isinstance(record.graphs, str):
        return record.graphs, record.folder
    if record.graphs not in shipped_sets():
        raise InputError(f"{record.folder} needs the graphs {record.graphs!r}. Upgrade owseg.")
    return GraphSet.shipped(record.graphs), SHIPPED_GRAPHS


def _in_onnx(
    record: ModelRecord, config: NetworkConfig, graphs: GraphSet, home: Path, target: RunOptions
) -> OnnxRunner:
    folder, checkpoints = record.folder, Pretrained.named(*config.encoders, pins=record.pins)
    check_encoders(folder, record, {each.name: each.sha256 for each in checkpoints})
    if [each.sha256 for each in checkpoints] != list(record.encoders.values()):
        raise UsageError(f"{folder} needs its encoders: {', '.join(record.encoders)}.")
    # These are read now, since training may replace them while the model is in use.
    trained = read_weights(folder / WEIGHTS, "np")
    sources: dict[str, Path | Arrays] = {TRAINED: trained}
    sources |= {f"encoder{i}": c.folder.absolute() / WEIGHTS for i, c in enumerate(checkpoints)}
    # ONNX Runtime has the int8 operators on a CPU only.
    int8 = find_device(target.device)[0] == "cpu" and target.precision != "float32"
    files = graphs.float32 | (graphs.int8 if int8 else {})
    # An export's graphs point at their weights themselves.
    bind = sources if home == SHIPPED_GRAPHS else None
    bound = {
        role: Graph(home / name, target.device, bind, is_encoder=role.startswith("encoder"))
        for role, name in files.items()
    }
    for needed in (graph.shapes.get(TRAINED, {}) for graph in bound.values()):
        check_shapes(folder, needed, {key: trained[key].shape for key in needed if key in trained})
    in_torch = _InTorch(
        record, dict(config), replace(target, precision="auto" if int8 else "float32")
    )
    inputs = dict(config) | {"image_size": config.dinov2_side}
    return OnnxRunner(bound, inputs, usable_threads(target.threads), in_torch)


@dataclass
class _InTorch:
    """Opens a model in torch at its first call."""

    record: ModelRecord
    settings: Mapping[str, Any]
    target: RunOptions

    @cached_property
    def _runner(self) -> Runner:
        on_cpu = replace(self.target, device="cpu")
        return _in_torch(self.record, self.settings, on_cpu, "Showing `stages`")[1]

    def __call__(self) -> Runner:
        return self._runner


def _in_torch(
    record: ModelRecord, changes: Mapping[str, Any], target: RunOptions, purpose: str
) -> Opened:
    require("train", purpose)
    from owseg.inference.torch_runner import TorchRunner, thread_limit
    from owseg.inference.weights import open_network
    from owseg.nn.devices import pick_device

    device = pick_device(target.device)
    with thread_limit(target.threads):
        config, encoder, network = open_network(record.folder, record, changes)
        return config, TorchRunner(encoder, network, device, target.precision, target.threads)


def _is_for_torch(device: str | None) -> bool:
    """Whether a device is torch's. Without the `train` extra, ONNX Runtime may have CUDA too."""
    if device not in (None, "auto"):
        has_cuda = not is_installed("train") and find_device(None)[0] == "cuda"
        return device != "cpu" and not has_cuda
    # Importing torch takes seconds, so it is asked only where there is a GPU's driver.
    if not is_installed("train") or not _has_gpu_driver():
        return False
    from owseg.nn.devices import pick_device

    return pick_device(None).type != "cpu"


def _has_gpu_driver() -> bool:
    if Path("/dev/kfd").exists():  # AMD's.
        return True
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
