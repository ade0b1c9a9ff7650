"""An ONNX file, as a function from named arrays to named arrays."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from joblib import cpu_count
from numpy.typing import NDArray
from safetensors import safe_open

from owseg.core.distributed import world_size
from owseg.core.errors import UsageError, unreadable
from owseg.core.extras import warn_if_overwritten
from owseg.core.memory import keeps_freed_memory, trim_heap
from owseg.core.progress import log
from owseg.formats.records import read_json
from owseg.inference.graphs.sets import weight_list

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}

Arrays = dict[str, NDArray[Any]]

# The variable that `import owseg` sets comes too late if the program imported ONNX Runtime first.
onnxruntime.disable_telemetry_events()


class Graph:
    """It is opened at its first use with each number of threads, since a session's are fixed.

    Args:
        sources: a safetensors file or its tensors for each source in the graph's `weight_list`.
        is_encoder: false for a graph that only follows an encoder, and so has small maps.
    """

    def __init__(
        self,
        path: Path,
        device: str | None,
        sources: Mapping[str, Path | Arrays] | None = None,
        is_encoder: bool = True,
    ) -> None:
        self.path, self._named_device, self._sources = path.absolute(), device, sources or {}
        self.shapes = read_json(weight_list(path)) if sources else {}
        self._is_encoder = is_encoder
        self._sessions: dict[int, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so a copy opens its own."""
        return Graph, (self.path, self._named_device, self._sources, self._is_encoder)

    def run(self, inputs: Mapping[str, Any], threads: int) -> Arrays:
        """Run the graph on those of `inputs` that it reads."""
        session = self.session(threads)
        read = {
            each.name: np.asarray(inputs[each.name], DTYPES[each.type])
            for each in session.get_inputs()
        }
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, read), strict=True))

    def session(self, threads: int) -> Any:
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = self._open(threads)
                trim_heap()  # Quantising leaves several copies of the weights behind.
            return self._sessions[threads]

    def _weights(self) -> Arrays:
        weights: Arrays = {}
        for name, shapes in self.shapes.items():
            if isinstance(source := self._sources[name], Path):
                # A mapped file would count towards the process's memory, on top of the copies.
                with safe_open(source, "np", backend="pread") as file:
                    source = {k: file.get_tensor(k).astype(np.float32, copy=False) for k in shapes}
            weights |= {k: np.asarray(source[k], np.float32).reshape(shapes[k]) for k in shapes}
        return weights

    def _open(self, threads: int) -> Any:
        kind, index = find_device(self._named_device)
        provider: Any = PROVIDERS[kind]
        if kind == "cuda":
            onnxruntime.preload_dlls()  # Without torch, nothing else loads pip's CUDA libraries.
            provider = (provider, {"device_id": index})
        options, weights = _options(threads), self._weights()
        # An arena holds on to its session's peak, which nothing else can then use. An encoder
        # still needs one, since its maps may be too large for the allocator to keep.
        options.enable_cpu_mem_arena = self._is_encoder or not keeps_freed_memory()
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in weights.values()]
        if values:
            options.add_external_initializers(list(weights), values)
        try:
            session = onnxruntime.InferenceSession(self.path, options, [provider])
        except Exception as error:  # Its errors share no base class of their own.
            raise unreadable(self.path, error) from error
        if PROVIDERS[kind] not in session.get_providers():
            # ONNX Runtime falls back to the CPU by itself.
            fault = f"ONNX Runtime could not start CUDA on GPU {index}"
            if self._named_device not in (None, "auto"):
                raise UsageError(f'{fault}. Check its CUDA libraries, or pass `device="cpu"`.')
            log.warning(f"{fault}, so {self.path.name} runs on the CPU.")
        return session


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    # The sizes change from call to call, so planning the memory for each would not pay.
    options.enable_mem_pattern = False
    # Graphs take turns, and the idle ones' threads must not spin meanwhile.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def usable_threads(threads: int | None) -> int:
    """ONNX Runtime's own default ignores both OMP_NUM_THREADS and the CPU affinity."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    threads = threads or (int(stated) if stated.isdecimal() else 0)
    return min(threads or cpu_count(only_physical_cores=True), cpu_count())


def find_device(name: str | None) -> tuple[str, int]:
    """Resolve a name to a kind of device and its index. Under a launcher, each rank has a GPU."""
    providers = onnxruntime.get_available_providers()
    usable = [kind for kind, provider in PROVIDERS.items() if provider in providers]
    if "cuda" not in usable:
        warn_if_overwritten("onnxruntime", "onnxruntime-gpu")
    kind, _, index = (usable[-1] if name in (None, "auto") else str(name)).partition(":")
    if kind not in usable or not (index or "0").isdecimal():
        raise UsageError(f"ONNX Runtime has no device {name!r} here. It has: {', '.join(usable)}.")
    if index or kind == "cpu" or world_size() == 1:
        return kind, int(index or 0)
    rank, visible = int(os.environ.get("LOCAL_RANK", 0)), os.environ.get("CUDA_VISIBLE_DEVICES")
    return kind, rank % len(visible.split(",")) if visible else rank
