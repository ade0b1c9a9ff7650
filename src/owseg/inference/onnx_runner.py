"""Running an exported model, without torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from owseg.core.errors import InputError, UsageError
from owseg.core.regions import Candidates, Stage
from owseg.inference.model_folder import GRAPH, MASK_GRAPH
from owseg.postprocess.regrowing import Boxes, masks_for_boxes
from owseg.postprocess.settings import ImageSettings

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class ExportedSettings(ImageSettings):
    """The settings that are not fixed in the graphs."""

    model_config = ConfigDict(extra="ignore")

    regrow_rounds: int = Field(0, ge=0)


class Graph:
    """An ONNX file, as a function from named arrays to named arrays."""

    def __init__(self, path: Path, device: str | None) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise UsageError(f"{path} needs ONNX Runtime: pip install onnxruntime.") from error
        usable = [
            d for d, name in PROVIDERS.items() if name in onnxruntime.get_available_providers()
        ]
        device = usable[-1] if device in (None, "auto") else device
        if device not in usable:
            raise UsageError(
                f"ONNX Runtime has no device {device!r} here. It has: {', '.join(usable)}."
            )
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Two graphs take turns, and the idle one's threads must not spin meanwhile.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(path, options, [PROVIDERS[device]])
        except Exception as error:  # Its errors share no base class of their own.
            raise InputError(f"{path} is missing or damaged ({error}). Copy it again.") from error
        self.outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, **inputs: NDArray[Any]) -> dict[str, NDArray[np.float32]]:
        # A graph has no input for what it never reads, such as R-CNN's count.
        read = {each.name: inputs[each.name] for each in self._session.get_inputs()}
        return dict(zip(self.outputs, self._session.run(None, read), strict=True))


class OnnxRunner:
    """docs/deploying.md describes the graphs."""

    def __init__(self, folder: Path, settings: ExportedSettings, device: str | None) -> None:
        self._graph, self._settings = Graph(folder / GRAPH, device), settings
        self._masks = Graph(folder / MASK_GRAPH, device) if "boxes" in self._graph.outputs else None

    def propose(self, pixels: NDArray[np.uint8], count: int) -> Candidates:
        size, masks = (pixels.shape[0], pixels.shape[1]), self._masks
        outputs = self._graph(pixels=pixels, count=np.array(count, np.int64))
        if masks is None:
            return Candidates.from_outputs(outputs, size).best(count)

        def decode(boxes: Boxes) -> Candidates:
            each = (masks(box=box, **outputs) for box in boxes)
            return Candidates.joined([Candidates.from_outputs(one, size) for one in each])

        boxes, scores = outputs.pop("boxes"), outputs.pop("scores")
        return masks_for_boxes(decode, boxes, scores, size, self._settings.regrow_rounds)

    def stages(self, pixels: NDArray[np.uint8], count: int) -> Mapping[str, Stage]:
        raise UsageError("An exported model has no stages to show. Use its original for --stages.")
