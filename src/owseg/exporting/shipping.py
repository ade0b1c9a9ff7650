"""Makes the graphs that come with the package: `python -m owseg.exporting.shipping [NAME...]`."""

import hashlib
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx.parser import parse_model
from torch import Tensor

from owseg.exporting import graphs
from owseg.exporting.functions import FLOAT32, INT8, INT8_PROBE
from owseg.exporting.tracing import Piece, trace, with_functions
from owseg.inference.graphs.int8 import LEVELS, PROBE
from owseg.inference.graphs.shipped import (
    CONFIGS,
    KINDS,
    TRAINED,
    GraphFiles,
    Kind,
    Shapes,
    shipped_kinds,
)
from owseg.inference.model_folder import RECORD, SHIPPED, SHIPPED_GRAPHS, ModelRecord, read_record
from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.methods.registry import METHODS
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.frozen import FrozenEncoder

INPUTS = (
    "grouping_growth",
    "grouping_distance",
    "part_nms",
    "box_nms",
    "objectness_power",
    "similarity_boost",
    "window_margin",
)
"""Settings that become inputs of the graphs, as `image_size` does."""

INERT = (
    "encoders",
    "channel_dropout",
    "foreground_width",
    "foreground_stride",
    "foreground_weight",
)
"""Settings that building a network reads, and that change no prediction."""

Origins = dict[str, tuple[str, str]]
"""For weights of a module, by name, their source and their name in it."""


def main(names: Sequence[str]) -> None:
    """Make the graphs of the named shipped models, or of all, and delete those that none uses."""
    for name in names or sorted(path.parent.name for path in SHIPPED.glob(f"*/{RECORD}")):
        write_kinds(name, read_record(SHIPPED / name))
    onnx.save(parse_model(INT8_PROBE), PROBE)
    used = {
        name
        for kind in shipped_kinds()
        for name in (*kind.encoders, kind.network, kind.masks, kind.prompts)
    }
    for folder in SHIPPED_GRAPHS.iterdir():
        if folder.is_dir() and folder.name not in used:
            shutil.rmtree(folder)


@torch.no_grad()
def write_kinds(name: str, record: ModelRecord) -> None:
    """Write a model's graphs. If it can group parts, it gets a network with and one without."""
    read: set[str] = set()
    config = _watched(CONFIGS[record.method], read).model_validate(record.settings)
    read.clear()
    encoder = config.frozen_encoder(record.pins)
    features, frozen = encoder(graphs.PIXELS[None]), _frozen_origins(encoder)
    shared: dict[str, Any] = {"method": record.method, "checkpoints": [*encoder.hashes.values()]}
    shared["encoders"] = [
        _write(Path(each.name).name, graphs.encoder_piece(encoder, i), frozen, int8=True)
        for i, each in enumerate(encoder.checkpoints)
    ]
    if encoder.sam_checkpoint:
        piece = graphs.prompts_piece(PromptDecoder(encoder), features)
        shared["prompts"] = _write("prompts", piece, frozen, int8=False)
    stated, kinds = config.model_dump(), []
    settings = {key: torch.tensor(float(stated[key])) for key in INPUTS if key in stated}
    for change in [{"grouping": True}, {"grouping": False}] if "grouping" in stated else [{}]:
        varied = config.model_copy(update=change)
        network = METHODS[record.method].network(varied, encoder).eval()
        trained = {id(weight): (TRAINED, key) for key, weight in network.trained_weights().items()}
        piece = graphs.network_piece(network, features, settings)
        shared["network"] = _write(record.method, piece, frozen | trained, int8=False)
        if "masks" not in shared and "boxes" in (outputs := piece.function(piece.inputs)):
            piece = graphs.masks_piece(network, outputs, settings)
            shared["masks"] = _write("masks", piece, frozen | trained, int8=True)
        fixed = sorted(read - {*INPUTS, *INERT, "image_size"})
        kinds.append(Kind(fixed={key: getattr(varied, key) for key in fixed}, **shared))
    (SHIPPED_GRAPHS / f"{name}.json").write_bytes(KINDS.dump_json(kinds, indent=2) + b"\n")


def _watched(config: type[NetworkConfig], read: set[str]) -> type[NetworkConfig]:
    """Note in `read` each setting that is looked up, so that none is fixed in a graph unseen."""

    def look_up(self: NetworkConfig, name: str) -> Any:
        if name in config.model_fields:
            read.add(name)
        return object.__getattribute__(self, name)

    return type(config.__name__, (config,), {"__getattribute__": look_up, "__module__": __name__})


def _frozen_origins(encoder: FrozenEncoder) -> dict[Any, tuple[str, str]]:
    """Index the checkpoints' tensors by content, since modules hold them under other names."""
    return {
        _content(tensor): (checkpoint.sha256, key)
        for checkpoint in encoder.checkpoints
        for key, tensor in sorted(checkpoint.tensors().items())
    }


def _content(tensor: Tensor) -> bytes:
    return hashlib.sha256(tensor.detach().contiguous().numpy().data).digest()


def _write(role: str, piece: Piece, known: dict[Any, tuple[str, str]], int8: bool) -> str:
    """Write a piece without the weights that are stored elsewhere, and return the graph's name.

    Args:
        known: the origin of each of those weights, by its identity or its content.
    """
    weights = {**dict(piece.module.named_parameters()), **dict(piece.module.named_buffers())}
    found = {
        name: known.get(id(each)) or known.get(_content(each)) for name, each in weights.items()
    }
    origins = {name: origin for name, origin in found.items() if origin}
    model = trace(piece, left_out=origins)
    shapes = _as_external(model.graph, origins)
    content = with_functions(model, FLOAT32).SerializeToString()
    # Named by content, so that models of which a part is alike share that part.
    files = GraphFiles(f"{role}-{hashlib.sha256(content).hexdigest()[:8]}")
    files.weights.parent.mkdir(parents=True, exist_ok=True)
    files.weights.write_text(json.dumps(shapes) + "\n", encoding="utf-8")
    files.graph(int8=False).write_bytes(content)
    if int8:
        _add_external(model.graph, LEVELS, [1])
        for node in model.graph.node:
            if node.op_type == "Linear":
                node.input.append(LEVELS)
        onnx.save(with_functions(model, INT8), files.graph(int8=True))
    return files.name


def _as_external(graph: onnx.GraphProto, origins: Origins) -> dict[str, Shapes]:
    """Turn the inputs that are weights into constants, to be given under their stored names."""
    shapes: dict[str, Shapes] = {}
    for each in [each for each in graph.input if each.name in origins]:
        source, key = origins[each.name]
        if key not in shapes.setdefault(source, {}):
            shapes[source][key] = [dim.dim_value for dim in each.type.tensor_type.shape.dim]
            _add_external(graph, key, shapes[source][key])
        graph.input.remove(each)
    for node in graph.node:
        node.input[:] = [origins[name][1] if name in origins else name for name in node.input]
    return shapes


def _add_external(graph: onnx.GraphProto, name: str, shape: list[int]) -> None:
    tensor = graph.initializer.add(name=name, dims=shape)
    tensor.data_type, tensor.data_location = tensor.FLOAT, tensor.EXTERNAL
    tensor.external_data.add(key="location", value="model.safetensors")


if __name__ == "__main__":
    main(sys.argv[1:])
