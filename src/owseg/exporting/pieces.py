"""The pieces of a model that become graphs, each for any image size."""

from collections.abc import Iterator
from copy import copy
from functools import partial

import torch
from torch import Tensor

from owseg.exporting.tracing import EXAMPLE_SIZE, Piece, Tensors
from owseg.methods.owsegnet.model import OwsegNet
from owseg.methods.owsegnet.prompt_decoder import PromptDecoder
from owseg.nn.box_heads import ScoredBoxes
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.exportable import as_count
from owseg.nn.features import Features
from owseg.nn.network import Network
from owseg.nn.pyramid import STRIDES, FeaturePyramid

INPUTS = (
    "grouping",
    "grouping_growth",
    "grouping_distance",
    "part_nms",
    "box_nms",
    "objectness_power",
    "similarity_boost",
    "window_margin",
)
"""OwsegNet's settings that are inputs of its graphs, as `image_size` is of the encoders'."""


def pieces(encoder: FrozenEncoder, network: Network) -> Iterator[tuple[str, Piece]]:
    """Yield each graph's role and piece, in the order in which they run."""
    image = {"pixels": torch.zeros(*EXAMPLE_SIZE, 3, dtype=torch.uint8)}
    maps, count = _channels_last(encoder(image["pixels"][None])), {"count": torch.tensor(20)}
    for i in range(len(encoder.members)):
        inputs = image | {"image_size": torch.tensor(640)}
        yield f"encoder{i}", Piece(encoder, partial(_encode, encoder, i), inputs)
    if isinstance(network, OwsegNet):
        yield "pyramid", Piece(network, partial(_prepare, network), image | maps)
        prepared = _prepare(network, image | maps) | image
        prepared |= {name: torch.tensor(float(getattr(network.config, name))) for name in INPUTS}
        yield (
            "network",
            Piece(network, partial(_detect, network), prepared | count, {"dense_boxes": 1}),
        )
        boxes = {"boxes": torch.tensor([[8.0, 8, 40, 56]]).repeat(7, 1)}
        yield "masks", Piece(network, partial(_decode, network), prepared | boxes, {"boxes": 0})
    else:
        _predict(network, image | maps | count)  # One that cannot be traced says so here.
        yield "network", Piece(network, partial(_predict, network), image | maps | count)
    if encoder.sam_checkpoint:
        decoder = PromptDecoder(encoder)
        prompt = {"points": torch.zeros(1, 3, 2), "labels": torch.ones(1, 3, dtype=torch.long)}
        lengths = dict.fromkeys(prompt, 1)
        yield "prompts", Piece(decoder, partial(_prompt, decoder), prompt | maps, lengths)


def _encode(encoder: FrozenEncoder, index: int, inputs: Tensors) -> Tensors:
    member = copy(encoder.members[index])
    member.image_size = as_count(inputs["image_size"])  # type: ignore[assignment]
    return _channels_last(member(encoder.normalised(inputs["pixels"][None])))


def _predict(network: Network, inputs: Tensors) -> Tensors:
    size, count = inputs["pixels"].shape[:2], as_count(inputs["count"])
    return network.outputs(_channels_first(inputs), (size[0], size[1]), count)._asdict()


def _prepare(network: OwsegNet, inputs: Tensors) -> Tensors:
    size = inputs["pixels"].shape[:2]
    prepared = network.prepare(_channels_first(inputs), (size[0], size[1]))
    cells, levels = prepared.cells, zip(STRIDES, prepared.pyramid.levels, strict=True)
    logits = torch.stack([cells.object_logits, cells.iou_logits], dim=2)
    outputs = _channels_last({f"level{stride}": maps for stride, maps in levels})
    outputs |= {f"map{i}": each.contiguous() for i, each in enumerate(prepared.maps)}
    return outputs | {"dense_boxes": torch.cat([cells.boxes, logits], dim=2)}


def _detect(network: OwsegNet, inputs: Tensors) -> Tensors:
    settings = {name: inputs[name] for name in INPUTS if name != "grouping"}
    # No two parts are nearer than a negative distance, so a graph that groups can also not.
    settings["grouping_distance"] = inputs["grouping_distance"].where(inputs["grouping"] > 0, -1)
    varied, cells = copy(network), inputs["dense_boxes"]
    varied.config = network.config.model_copy(update=settings)
    levels = [inputs[f"level{stride}"].permute(0, 3, 1, 2) for stride in STRIDES]
    pyramid = FeaturePyramid({}, levels, _size(levels[0][0, 0]))
    dense = ScoredBoxes(cells[..., :4], cells[..., 4], cells[..., 5])
    (boxes,), (scores,) = varied.detect(pyramid, dense, as_count(inputs["count"]))
    return {"boxes": boxes, "scores": scores}


def _decode(network: OwsegNet, inputs: Tensors) -> Tensors:
    head, boxes = copy(network.mask_head), inputs["boxes"]
    head.margin = inputs["window_margin"]
    maps = [each for name, each in inputs.items() if name.startswith("map")]
    images = torch.zeros_like(boxes[:, 0], dtype=torch.long)
    return head.decode(maps, [_size(inputs["level8"][0])], boxes, images).outputs()._asdict()


def _prompt(decoder: PromptDecoder, inputs: Tensors) -> Tensors:
    return decoder.outputs(_channels_first(inputs), inputs["points"], inputs["labels"])._asdict()


def _size(finest: Tensor) -> tuple[int, int]:
    return STRIDES[0] * finest.shape[0], STRIDES[0] * finest.shape[1]


def _channels_last(features: Features) -> Tensors:
    """Maps pass between graphs as they lie in memory, so that no graph has to transpose them."""
    return {name: maps.permute(0, 2, 3, 1).contiguous() for name, maps in features.items()}


def _channels_first(inputs: Tensors) -> Features:
    return {name: maps.permute(0, 3, 1, 2) for name, maps in inputs.items() if maps.ndim == 4}
