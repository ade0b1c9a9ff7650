"""The pieces of a model that become graphs, each for any image size, and writing an export."""

from copy import copy
from pathlib import Path
from typing import cast

import onnx
import torch
from torch import Tensor, nn

from owseg.core.regions import BoxOutputs
from owseg.exporting.functions import STANDARD
from owseg.exporting.operators import check_count
from owseg.exporting.tracing import EXAMPLE_SIZE, Piece, Tensors, trace, with_functions
from owseg.inference.model_folder import GRAPH, MASK_GRAPH
from owseg.methods.owsegnet.mask_heads import MaskHead
from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.network import Network

PIXELS = torch.zeros(*EXAMPLE_SIZE, 3, dtype=torch.uint8)
COUNT = torch.tensor(20)


@torch.no_grad()
def write_graphs(folder: Path, encoder: FrozenEncoder, network: Network) -> None:
    """Write the graph from pixels on, and if that ends in boxes, the one from boxes to masks."""

    def whole(inputs: Tensors) -> Tensors:
        return network_outputs(network, encoder(inputs["pixels"][None]), inputs)

    inputs = {"pixels": PIXELS, "count": COUNT}
    pieces = {GRAPH: Piece(nn.ModuleList([encoder, network]), whole, inputs)}
    if "boxes" in (outputs := whole(inputs)):
        pieces[MASK_GRAPH] = masks_piece(network, outputs, {})
    for name, piece in pieces.items():
        onnx.save(with_functions(trace(piece), STANDARD), folder / name)


def encoder_piece(encoder: FrozenEncoder, index: int) -> Piece:
    """From `pixels` and the `image_size` setting to the maps of one of the encoders."""

    def encode(inputs: Tensors) -> Tensors:
        member = copy(encoder.members[index])
        member.image_size = _number(inputs["image_size"])  # type: ignore[assignment]
        return _channels_last(member(encoder.normalised(inputs["pixels"][None])))

    inputs = {"pixels": PIXELS, "image_size": torch.tensor(640)}
    return Piece(encoder, encode, inputs)


def network_piece(network: Network, features: Features, settings: Tensors) -> Piece:
    """From the maps that the encoders made of `PIXELS` on. Each of `settings` is an input too."""

    def predict(inputs: Tensors) -> Tensors:
        varied = copy(network)
        varied.config = network.config.model_copy(update={name: inputs[name] for name in settings})
        return network_outputs(varied, _channels_first(inputs, features), inputs)

    inputs = {"pixels": PIXELS, "count": COUNT} | _channels_last(features) | settings
    return Piece(network, predict, inputs)


def network_outputs(network: Network, features: Features, inputs: Tensors) -> Tensors:
    size = (inputs["pixels"].shape[0], inputs["pixels"].shape[1])
    outputs = network.outputs(features, size, _number(inputs["count"]))
    if not isinstance(outputs, BoxOutputs):
        return outputs._asdict()
    maps = {f"map{i}": each for i, each in enumerate(outputs.maps)}
    return {"boxes": outputs.boxes, "scores": outputs.scores} | maps


def masks_piece(network: Network, outputs: Tensors, settings: Tensors) -> Piece:
    """From `boxes`, and the maps among a network's `outputs`, to masks."""
    maps = {name: each.contiguous() for name, each in outputs.items() if name.startswith("map")}

    def decode(inputs: Tensors) -> Tensors:
        head = copy(cast(MaskHead, network.mask_head))
        if "window_margin" in settings:
            head.margin = inputs["window_margin"]
        return head.decode_padded([inputs[name] for name in maps], inputs["boxes"])._asdict()

    inputs = {"boxes": torch.tensor([[8.0, 8, 40, 56]]).repeat(7, 1)} | maps | settings
    return Piece(network, decode, inputs, {"boxes": 0})


def prompts_piece(decoder: PromptDecoder, features: Features) -> Piece:
    """From SAM's maps and one prompt's `points` and `labels` to its four masks."""

    def decode(inputs: Tensors) -> Tensors:
        maps = _channels_first(inputs, features)
        return decoder.outputs(maps, inputs["points"], inputs["labels"])._asdict()

    prompt = {"points": torch.zeros(1, 3, 2), "labels": torch.ones(1, 3, dtype=torch.long)}
    return Piece(decoder, decode, prompt | _channels_last(features), dict.fromkeys(prompt, 1))


def _number(value: Tensor) -> int:
    number = cast(int, value.item())
    check_count(number)
    return number


def _channels_last(features: Features) -> Tensors:
    """Maps pass between graphs as they lie in memory, so that no graph has to transpose them."""
    return {name: maps.permute(0, 2, 3, 1).contiguous() for name, maps in features.items()}


def _channels_first(inputs: Tensors, features: Features) -> Features:
    return {name: inputs[name].permute(0, 3, 1, 2) for name in features}
