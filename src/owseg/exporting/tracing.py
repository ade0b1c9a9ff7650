"""Turning a function of tensors into an ONNX graph, with torch's exporter."""

import json
import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnx_ir
import torch
from onnx.inliner import inline_local_functions
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn
from torch.export import Dim
from torch.onnx.ops import symbolic

from owseg.exporting.functions import FLOAT32, QUANTISED, WITH_LEVELS
from owseg.exporting.operators import WithOperators
from owseg.inference.graphs.sets import weight_list

OPSET = 18

EXAMPLE_SIZE = (32 * 9, 32 * 11)
"""Of the image that is traced. No two of its maps' sides are equal or 1, which would be kept."""

Tensors = dict[str, Tensor]
Stored = dict[str, tuple[str, str]]
"""For weights of a module, by name, the source that holds them and their key there."""


@dataclass(frozen=True)
class Piece:
    """A part of a model that becomes one graph.

    Attributes:
        module: holds all the weights that `function` uses.
        function: maps named inputs to named outputs.
        inputs: an example of each. The sides of `pixels` and of (1, h, w, C) maps vary.
        lengths: for other inputs, the axis that varies, if one does.
    """

    module: nn.Module
    function: Callable[[Tensors], Tensors]
    inputs: Tensors
    lengths: Mapping[str, int] = field(default_factory=dict)

    @property
    def maps(self) -> Tensors:
        return {name: x for name, x in self.inputs.items() if name == "pixels" or x.ndim == 4}

    def free_axes(self, name: str) -> list[int]:
        if name in self.maps:
            return [self.maps[name].ndim - 3, self.maps[name].ndim - 2]
        return [self.lengths[name]] if name in self.lengths else []


class _Traced(nn.Module):
    def __init__(self, piece: Piece) -> None:
        super().__init__()
        self.module, self.function = piece.module, piece.function
        self.strides = {
            name: stride
            for name, maps in piece.maps.items()
            for stride in (1, 4, 8, 16, 32)
            if (stride * maps.shape[-3], stride * maps.shape[-2]) == EXAMPLE_SIZE
        }

    def forward(self, inputs: Tensors) -> Tensors:
        with WithOperators():
            return self.function(inputs | self._aligned(inputs))

    def _aligned(self, inputs: Tensors) -> Tensors:
        """State the sides of all maps as multiples of the same two numbers.

        The exporter spends its time on symbolic shapes. Without this it takes each side for a
        symbol of its own, and solves an equation wherever two maps meet.
        """
        if not self.strides:
            return {}
        name, coarsest = max(self.strides.items(), key=lambda item: item[1])
        rows, columns = inputs[name].shape[-3:-1]
        if coarsest == 1:
            rows, columns, coarsest = rows // 32, columns // 32, 32
        aligned = {}
        for name, stride in self.strides.items():
            maps, factor = inputs[name], coarsest // stride
            shape = (*maps.shape[:-3], factor * rows, factor * columns, maps.shape[-1])
            aligned[name] = symbolic("Identity", [maps], dtype=maps.dtype, shape=shape)
        return aligned


def write_graph(piece: Piece, path: Path, stored: Stored, int8: bool = False) -> None:
    """Write NAME.onnx, perhaps NAME.int8.onnx, and the list of the `stored` weights they lack."""
    model = _trace(piece, left_out=stored)
    graph, shapes = model.graph, defaultdict[str, dict[str, list[int]]](dict)
    for each in [each for each in graph.input if each.name in stored]:
        graph.input.remove(each)
        source, key = stored[each.name]
        shapes[source][key] = [dim.dim_value for dim in each.type.tensor_type.shape.dim]
        tensor = graph.initializer.add(name=key, dims=shapes[source][key])
        tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
        tensor.external_data.add(key="location", value="model.safetensors")
    for node in graph.node:
        node.input[:] = [stored[name][1] if name in stored else name for name in node.input]
    weight_list(path).write_text(json.dumps(shapes) + "\n", encoding="utf-8")
    onnx.save(_with_functions(model, FLOAT32), path)
    if int8:
        for node in graph.node:
            node.input.extend(["levels"] if node.op_type in WITH_LEVELS else [])
        graph.node.insert(0, onnx.helper.make_node("Levels", [], ["levels"], domain="owseg"))
        onnx.save(_with_functions(model, QUANTISED), path.with_suffix(".int8.onnx"))


@torch.no_grad()
def _trace(piece: Piece, left_out: Collection[str]) -> onnx.ModelProto:
    """The weights named in `left_out` become inputs, so that none of them is folded."""
    axes = {name: dict.fromkeys(piece.free_axes(name), Dim.DYNAMIC) for name in piece.inputs}
    with _quietly():
        program = torch.onnx.export(
            _Traced(piece).eval(),
            kwargs={"inputs": piece.inputs},
            input_names=list(piece.inputs),
            dynamic_shapes={"inputs": axes},
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        graph = program.model.graph
        assert program.exported_program is not None
        names = program.exported_program.call_spec.out_spec.context
        for output, name in zip(graph.outputs, names, strict=True):
            output.name = name
        for name in left_out:
            if (weight := graph.initializers.pop(f"module.{name}", None)) is not None:
                weight.name, weight.const_value = name, None
                graph.inputs.append(weight)
        _simplify(program.model)
    return _bare(onnx_ir.to_proto(program.model))


def _with_functions(graph: onnx.ModelProto, functions: Mapping[str, Any]) -> onnx.ModelProto:
    """Write out the operators that `functions` define."""
    model = deepcopy(graph)
    for node in model.graph.node:
        if node.op_type in functions:
            node.op_type, node.domain = functions[node.op_type].name, "owseg"
    model.functions.extend(each.to_function_proto() for each in dict.fromkeys(functions.values()))
    # ONNX Script casts each literal, though it has the right type, and that would not be folded.
    for node in (node for each in model.functions for node in each.node):
        if node.op_type == "CastLike":
            node.op_type, node.input[:] = "Identity", node.input[:1]
    model = inline_local_functions(model)
    model.ClearField("opset_import")
    for domain in sorted({node.domain for node in model.graph.node}):
        model.opset_import.add(domain=domain, version=1 if domain else OPSET)
    return model


def _simplify(model: onnx_ir.Model) -> None:
    """The exporter's optimiser takes as long as the trace, for what ONNX Runtime does anyway."""
    passes.RemoveUnusedNodesPass()(model)
    fold_constants(model)
    onnx_ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.NameFixPass(),
    )(model)


def _bare(model: onnx.ModelProto) -> onnx.ModelProto:
    """Drop unused inputs, and the exporter's notes, which hold the paths of source files."""
    graph = model.graph
    read = {name for node in graph.node for name in node.input}
    for unused in [each for each in graph.input if each.name not in read]:
        graph.input.remove(unused)
    graph.ClearField("value_info")
    for each in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        each.ClearField("metadata_props")
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's warnings are about its own workings. Checks against torch judge its result."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
