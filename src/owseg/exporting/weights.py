"""Where the weights of a graph are stored, and pointing the graph at them."""

import json
from pathlib import Path

import onnx
from onnx.helper import make_node
from torch import nn

from owseg.exporting.tracing import Stored
from owseg.formats.records import read_json
from owseg.inference.graphs.sets import TRAINED, weight_list
from owseg.inference.migrations import current_name
from owseg.inference.model_folder import WEIGHTS, ModelRecord, encoder_folder
from owseg.methods.owsegnet.decoder import FREQUENCIES, PROMPT_WEIGHTS, SamDecoder
from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.nn.encoders import conv
from owseg.nn.encoders.frozen import Dinov2Encoder, FrozenEncoder, Sam2Encoder
from owseg.nn.network import Network

DTYPES = {
    "F32": onnx.TensorProto.FLOAT,
    "F16": onnx.TensorProto.FLOAT16,
    "BF16": onnx.TensorProto.BFLOAT16,
}

KEY_PREFIXES: dict[type, dict[str, str]] = {
    Sam2Encoder: {
        "trunk.": "vision_encoder.backbone.",
        "embed32.": "vision_encoder.neck.convs.0.",
        "embed16.": "vision_encoder.neck.convs.1.",
    },
    Dinov2Encoder: {"trunk.": ""},
    conv.ConvEncoder: {"": conv.PREFIX},
    SamDecoder: {"": "mask_decoder.", "frequencies": FREQUENCIES},
    PromptDecoder: {f"prompt.{name}": key for name, key in PROMPT_WEIGHTS.items()},
}
"""For each frozen module, what its weights' names start with in it, and in its checkpoint."""


def stored_weights(root: nn.Module, encoder: FrozenEncoder) -> Stored:
    """Find the weights under `root` that a file holds as they are. Others stay in the graph."""
    stored: Stored = {}
    owners = dict(zip(encoder.members, encoder.checkpoints, strict=True))
    for path, module in root.named_modules():
        checkpoint = owners.get(module) or encoder.sam_checkpoint
        for own, theirs in KEY_PREFIXES.get(type(module), {}).items():
            assert checkpoint
            source, keys = f"encoder{encoder.checkpoints.index(checkpoint)}", checkpoint.keys()
            for name in module.state_dict():
                if name.startswith(own) and (key := theirs + name.removeprefix(own)) in keys:
                    stored[f"{path}.{name}".lstrip(".")] = source, key
    trained = root.trained_weights() if isinstance(root, Network) else {}
    return stored | {name: (TRAINED, name) for name in trained}


def linked(graph: Path, folder: Path, record: ModelRecord) -> onnx.ModelProto:
    """Read a graph, and point each of its weights into the safetensors files of an export.

    ONNX calls this external data. Any runtime can then open the graph by itself.
    """
    files = {f"encoder{i}": f"{encoder_folder(n)}/{WEIGHTS}" for i, n in enumerate(record.encoders)}
    model = onnx.load(graph, load_external_data=False)
    tensors = {each.name: each for each in model.graph.initializer}
    for source, shapes in read_json(weight_list(graph)).items():
        with (folder / (location := files.get(source, WEIGHTS))).open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            base = file.tell()
        header = {current_name(record.method, key): x for key, x in header.items()} | header
        for key in shapes:
            tensor, (start, stop) = tensors[key], header[key]["data_offsets"]
            tensor.ClearField("external_data")
            place = {"location": location, "offset": base + start, "length": stop - start}
            for name, value in place.items():
                tensor.external_data.add(key=name, value=str(value))
            tensor.name, tensor.data_type = f"{key}.stored", DTYPES[header[key]["dtype"]]
            model.graph.node.insert(0, make_node("Cast", [tensor.name], [key], to=DTYPES["F32"]))
    return model
