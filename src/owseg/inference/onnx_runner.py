"""Running an exported model, without torch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from owseg.core.distributed import world_size
from owseg.core.errors import InputError, UsageError
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.core.regions import Candidates, GridOutputs, RegionOutputs, Stage
from owseg.core.types import Size
from owseg.inference.model_folder import GRAPH, MASK_GRAPH
from owseg.postprocess.regrowing import Boxes, masks_for_boxes
from owseg.postprocess.settings import ImageSettings

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}

Arrays = dict[str, NDArray[np.float32]]


class ExportedSettings(ImageSettings):
    """The settings that are not fixed in the graphs."""

    model_config = ConfigDict(extra="ignore")

    regrow_rounds: int = Field(0, ge=0)


class Graph:
    """An ONNX file, as a function from named arrays to named arrays."""

    def __init__(self, path: Path, device: str | None, threads: int) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise UsageError(f"{path} needs ONNX Runtime: pip install onnxruntime.") from error
        self._kind, self._index = _device(device, onnxruntime.get_available_providers())
        provider: Any = PROVIDERS[self._kind]
        if self._kind == "cuda":
            onnxruntime.preload_dlls()  # Without torch, nothing else loads pip's CUDA libraries.
            provider = (provider, {"device_id": self._index})
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = threads
        # Two graphs take turns, and the idle one's threads must not spin meanwhile.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(path, options, [provider])
        except Exception as error:  # Its errors share no base class of their own.
            raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from error
        if PROVIDERS[self._kind] not in self._session.get_providers():
            # ONNX Runtime falls back to the CPU by itself.
            fault = f"ONNX Runtime could not start CUDA on GPU {self._index}"
            if device not in (None, "auto"):
                raise UsageError(f'{fault}. Check its CUDA libraries, or pass `device="cpu"`.')
            log.warning(f"{fault}, so {path.name} runs on the CPU.")
            self._kind, self._index = "cpu", 0
        self.outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, **inputs: Any) -> Arrays:
        # A graph has no input for what it never reads, such as R-CNN's count.
        read = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        return dict(zip(self.outputs, self._session.run(None, read), strict=True))

    def upload(self, values: NDArray[np.float32]) -> Any:
        """Put an input of many calls on the device once."""
        from onnxruntime import OrtValue

        return OrtValue.ortvalue_from_numpy(values, self._kind, self._index)


def _device(name: str | None, providers: Sequence[str]) -> tuple[str, int]:
    """Resolve a name to a kind of device and its index. Under a launcher, each rank has a GPU."""
    usable = [kind for kind, provider in PROVIDERS.items() if provider in providers]
    kind, _, index = (usable[-1] if name in (None, "auto") else str(name)).partition(":")
    if kind not in usable or not (index or "0").isdecimal():
        raise UsageError(f"ONNX Runtime has no device {name!r} here. It has: {', '.join(usable)}.")
    if index or kind == "cpu" or world_size() == 1:
        return kind, int(index or 0)
    rank, visible = int(os.environ.get("LOCAL_RANK", 0)), os.environ.get("CUDA_VISIBLE_DEVICES")
    return kind, rank % len(visible.split(",")) if visible else rank


class OnnxRunner:
    """docs/deploying.md describes the graphs. They begin at the pixels, so no features are kept."""

    batch_size = 1

    def __init__(
        self, folder: Path, settings: ExportedSettings, device: str | None, threads: int | None
    ) -> None:
        self._folder, self._settings, self._device = folder, settings, device
        # ONNX Runtime's own default ignores both OMP_NUM_THREADS and the CPU affinity.
        stated = os.environ.get("OMP_NUM_THREADS", "")
        threads = threads or (int(stated) if stated.isdecimal() else 0)
        self.threads: int = min(threads or cpu_count(only_physical_cores=True), cpu_count())
        self._graph = Graph(folder / GRAPH, device, self.threads)
        if set(self._graph.outputs) == set(GridOutputs._fields):
            self._candidates = self._from_grids
        elif set(self._graph.outputs) == set(RegionOutputs._fields):
            self._candidates = self._from_regions
        else:
            self._masks = Graph(folder / MASK_GRAPH, device, self.threads)
            self._candidates = self._from_boxes

    def with_threads(self, threads: int) -> "OnnxRunner":
        """A session's threads are fixed, so another limit opens the graphs again."""
        if threads == self.threads:
            return self
        return OnnxRunner(self._folder, self._settings, self._device, threads)

    def encode(self, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return pixels

    def propose(self, encoded: NDArray[np.uint8], count: int) -> list[Candidates]:
        most = np.array(count, np.int64)
        return [
            self._candidates(self._graph(pixels=pixels, count=most), pixels.shape[:2], count)
            for pixels in encoded
        ]

    def stages(self, encoded: NDArray[np.uint8], count: int) -> Sequence[Mapping[str, Stage]]:
        raise UsageError("An exported model has no stages to show. Use its original for `stages`.")

    def describe(self, encoded: NDArray[np.uint8], masks: Masks) -> NDArray[np.float32]:
        raise UsageError("An exported model has no features to describe with. Use its original.")

    def prompt(
        self, encoded: NDArray[np.uint8], points: NDArray[np.float64], labels: NDArray[np.int64]
    ) -> GridOutputs[NDArray[np.float32]]:
        raise UsageError("An exported model takes no clicks or boxes. Use its original.")

    def _from_grids(self, outputs: Arrays, size: Size, count: int) -> Candidates:
        logits, scores = GridOutputs(**outputs)
        return Candidates.from_grids(logits, size[0] // logits.shape[1], scores).best(count)

    def _from_regions(self, outputs: Arrays, size: Size, count: int) -> Candidates:
        return Candidates.from_rois(*RegionOutputs(**outputs)).best(count)

    def _from_boxes(self, outputs: Arrays, size: Size, count: int) -> Candidates:
        boxes, scores = outputs.pop("boxes"), outputs.pop("scores")
        maps = {name: self._masks.upload(values) for name, values in outputs.items()}

        def decode(some: Boxes, images: NDArray[np.int64]) -> Candidates:
            return Candidates.joined([_region_masks(self._masks(box=box, **maps)) for box in some])

        rounds = self._settings.regrow_rounds
        return masks_for_boxes(decode, boxes, scores, [len(boxes)], size, rounds)[0]


def _region_masks(outputs: Arrays) -> Candidates:
    logits, regions, scores = RegionOutputs(**outputs)
    return Candidates(list(logits), regions, scores)
