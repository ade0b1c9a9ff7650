"""Tracing a network into ONNX graphs that take any image size and count.

This uses torch's TorchScript exporter. The newer one reasons about every shape symbolically, and
takes minutes over the windows of even a tiny encoder.
"""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import onnx
import torch
from onnx.inliner import inline_local_functions
from onnx.parser import parse_function
from torch import Tensor, nn
from torch.onnx import register_custom_op_symbolic  # type: ignore[attr-defined]

from owseg.core.regions import BoxOutputs, Outputs, RegionOutputs
from owseg.exporting.operators import AVERAGE_LINKAGE, DOMAIN, TRANSLATIONS, UnflattenByReshape
from owseg.inference.model_folder import GRAPH, MASK_GRAPH
from owseg.methods.udos.sam.mask_heads import MaskHead
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network

OPSET = 18
TRACED_SIZE = (288, 352)
"""No two of its maps' sides are equal or 1, which a trace would take for a rule."""


class _Whole(nn.Module):
    def __init__(self, encoder: FrozenEncoder, network: Network) -> None:
        super().__init__()
        self.encoder, self.network = encoder, network

    def forward(self, pixels: Tensor, count: int) -> Outputs[Tensor]:
        size = (pixels.shape[0], pixels.shape[1])
        return self.network.outputs(self.encoder(pixels[None]), size, count)


class _OneMask(nn.Module):
    def __init__(self, head: MaskHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, box: Tensor, *maps: Tensor) -> RegionOutputs[Tensor]:
        return self.head.decode_one(list(maps), box[None])


@torch.no_grad()
def write_graphs(folder: Path, encoder: FrozenEncoder, network: Network) -> None:
    """Write the graph from pixels on, and if that ends in boxes, the one from a box to its mask."""
    whole, pixels = _Whole(encoder, network), torch.zeros(*TRACED_SIZE, 3, dtype=torch.uint8)
    outputs = whole(pixels, 20)
    names = outputs._fields
    if isinstance(outputs, BoxOutputs):
        maps = {f"map{i}": each for i, each in enumerate(outputs.maps)}
        names, head = ("boxes", "scores", *maps), _OneMask(cast(MaskHead, network.mask_head))
        inputs, free_axes = {"box": outputs.boxes[0]} | maps, dict.fromkeys(maps, (1, 2))
        _write(folder / MASK_GRAPH, head, inputs, RegionOutputs._fields, free_axes)
    inputs = {"pixels": pixels, "count": torch.tensor(20)}
    _write(folder / GRAPH, whole, inputs, names, {"pixels": [0, 1]})


def _write(
    path: Path,
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Sequence[int]],
) -> None:
    content = io.BytesIO()
    # The exporter's warnings are about its own workings. The parity check judges its result.
    with warnings.catch_warnings(action="ignore"), UnflattenByReshape():
        for name, translation in TRANSLATIONS.items():
            register_custom_op_symbolic(name, translation, OPSET)
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            content,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={name: list(axes) for name, axes in free_axes.items()},
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(content.getvalue())
    model.functions.append(parse_function(AVERAGE_LINKAGE))
    model = inline_local_functions(model)
    standard = [each for each in model.opset_import if each.domain != DOMAIN]
    model.ClearField("opset_import")
    model.opset_import.extend(standard)
    onnx.save(model, path)
