"""An ONNX file, as a function from named arrays to named arrays."""

import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from owseg.core.distributed import world_size
from owseg.core.errors import UsageError, unreadable
from owseg.core.extras import warn_if_overwritten
from owseg.core.progress import log

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}

Arrays = dict[str, NDArray[Any]]

# The variable that `import owseg` sets comes too late if the program imported ONNX Runtime first.
onnxruntime.disable_telemetry_events()


class Graph:
    """It is opened at its first use with each number of threads, since a session's are fixed.

    Args:
        weights: reads the tensors that the file names and does not hold.
    """

    def __init__(
        self, path: Path, device: str | None, weights: Callable[[], Arrays] = dict
    ) -> None:
        self._path, self._weights = path, weights
        self._named_device = device
        self._kind, self._index = _device(device)
        self._sessions: dict[int, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so a copy opens its own."""
        return Graph, (self._path, self._named_device, self._weights)

    def run(self, inputs: Mapping[str, Any], threads: int) -> Arrays:
        """Run the graph on those of `inputs` that it reads."""
        session = self.session(threads)
        read = {each.name: _typed(inputs[each.name], each.type) for each in session.get_inputs()}
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, read), strict=True))

    def upload(self, values: NDArray[np.float32]) -> Any:
        """Put an input of many calls on the device once."""
        return onnxruntime.OrtValue.ortvalue_from_numpy(values, self._kind, self._index)

    def session(self, threads: int) -> Any:
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = self._open(threads)
            return self._sessions[threads]

    def _open(self, threads: int) -> Any:
        provider: Any = PROVIDERS[self._kind]
        if self._kind == "cuda":
            onnxruntime.preload_dlls()  # Without torch, nothing else loads pip's CUDA libraries.
            provider = (provider, {"device_id": self._index})
        options, weights = _options(threads), self._weights()
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in weights.values()]
        if values:
            options.add_external_initializers(list(weights), values)
        try:
            session = onnxruntime.InferenceSession(self._path, options, [provider])
        except Exception as error:  # Its errors share no base class of their own.
            raise unreadable(self._path, error) from error
        if PROVIDERS[self._kind] not in session.get_providers():
            # ONNX Runtime falls back to the CPU by itself.
            fault = f"ONNX Runtime could not start CUDA on GPU {self._index}"
            if self._named_device not in (None, "auto"):
                raise UsageError(f'{fault}. Check its CUDA libraries, or pass `device="cpu"`.')
            log.warning(f"{fault}, so {self._path.name} runs on the CPU.")
            self._kind, self._index = "cpu", 0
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


def _typed(value: Any, kind: str) -> Any:
    return value if isinstance(value, onnxruntime.OrtValue) else np.asarray(value, DTYPES[kind])


def _device(name: str | None) -> tuple[str, int]:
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
