"""The functions that become one ONNX operator each, and are not traced through.

Some have no translation in torch's exporter, and the others run much faster when they are fused.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.onnx.ops import symbolic
from torch.overrides import TorchFunctionMode

from owseg.methods.mask_rcnn.rpn import nms_by_level
from owseg.methods.udos.grouping import cluster
from owseg.nn.boxes import nms_top_k
from owseg.nn.encoders.attention import attend
from owseg.nn.encoders.conv import quantised, quantised_weight
from owseg.nn.exportable import bounded
from owseg.nn.pyramid import FeaturePyramid, convolved


def _operator(
    name: str, inputs: Sequence[Tensor | None], shape: Sequence[Any], **attributes: Any
) -> Tensor:
    """Add a node whose result is float32."""
    version = 1 if "::" in name else None
    return symbolic(name, inputs, attributes, dtype=torch.float32, shape=shape, version=version)


def _linear(values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    inputs = (values, weight, torch.zeros(len(weight)) if bias is None else bias)
    return _operator("owseg::Linear", inputs, (*values.shape[:-1], len(weight)))


def _convolved(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _operator("owseg::Convolved", (maps, weight, bias), (*maps.shape[:3], len(weight)))


def _quantised(maps: Tensor, limits: Tensor, relu: bool) -> Tensor:
    return _operator("owseg::Rectified" if relu else "owseg::Maps", (maps, limits), maps.shape)


def _gelu(values: Tensor) -> Tensor:
    return _operator("com.microsoft::Gelu", [values], values.shape)


def _attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    inputs = (query, key, value)
    return _operator("com.microsoft::MultiHeadAttention", inputs, query.shape, num_heads=heads)


def _masked_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
) -> Tensor:
    """torch's own asks whether there is a single query, which a trace cannot know."""
    logits = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3)
    return (logits if mask is None else torch.where(mask, logits, -torch.inf)).softmax(
        dim=3
    ) @ value


def _interpolate(maps: Tensor, size: Any = None, **options: Any) -> Tensor:
    """When it shrinks smoothly, torch gives no weight to what lies outside the image."""
    if not options["antialias"]:
        return F.interpolate(maps, size, **options)
    inputs = (maps, None, None, torch.cat([_integers(side) for side in size]))
    settings = {"mode": "linear", "antialias": 1, "exclude_outside": 1, "axes": [2, 3]}
    return _operator("Resize", inputs, (*maps.shape[:2], *size), **settings)


def _cluster(affinity: Tensor, distance: float | Tensor) -> Tensor:
    inputs, shape = (affinity[0], torch.zeros(()) + distance), affinity.shape[1:2]
    return symbolic("owseg::AverageLinkage", inputs, dtype=torch.long, shape=shape, version=1)[None]


def _nms_top_k(boxes: Tensor, scores: Tensor, iou: float | Tensor, count: int) -> Tensor:
    best, top = scores.topk(min(scores.shape[0], 10 * count))
    return top[_nms(boxes[top], best, iou, count)]


def _nms_by_level(boxes: Tensor, scores: Tensor, levels: Tensor, iou: float, count: int) -> Tensor:
    """Each level's boxes are moved clear of the others'."""
    return _nms(boxes + levels[:, None] * (boxes.max() + 1), scores, iou, count)


def _nms(boxes: Tensor, scores: Tensor, iou: float | Tensor, count: int) -> Tensor:
    inputs = (boxes[None], scores[None, None], _integers(count), torch.zeros(1) + iou)
    rows = symbolic("NonMaxSuppression", inputs, dtype=torch.long, shape=(scores.shape[0], 3))
    # An operator cannot state that its result's length varies, so `nonzero` tells the trace.
    kept = rows[torch.nonzero(rows[:, 2] >= 0)[:, 0], 2]
    bounded(kept.shape[0])
    return kept


def _pool(pyramid: FeaturePyramid, boxes: Tensor, images: Tensor, bins: int) -> Tensor:
    """The number of boxes on a level is stated as 1, since tracing the true ones takes long."""
    level, pooled = pyramid.levels_for(boxes), []
    shape = (pyramid.levels[0].shape[1], bins, bins)
    grid = {"output_height": bins, "output_width": bins, "sampling_ratio": pyramid.samples}
    for i, (maps, stride) in enumerate(zip(pyramid.levels, pyramid.strides, strict=True)):
        is_member = level == i
        own = _operator("Compress", (boxes, is_member), (1, 4), axis=0)
        owners = symbolic("Compress", (images, is_member), dtype=torch.long, shape=(1,))
        inputs = (maps, own, owners)
        pooled.append(_operator("RoiAlign", inputs, (1, *shape), spatial_scale=1 / stride, **grid))
    # ONNX's sort is stable, so this lists the boxes in the order in which they were pooled.
    order = level.topk(level.shape[0], largest=False).indices
    places = order.topk(level.shape[0], largest=False).indices
    return _operator("Gather", (torch.cat(pooled), places), (boxes.shape[0], *shape))


def _integers(number: int) -> Tensor:
    return torch.zeros(1, dtype=torch.long) + number


OPERATORS: dict[Callable[..., Any], Callable[..., Any]] = {
    F.linear: _linear,
    F.gelu: _gelu,
    F.scaled_dot_product_attention: _masked_attention,
    F.interpolate: _interpolate,
    FeaturePyramid.pool: _pool,
    attend: _attend,
    convolved: _convolved,
    quantised: _quantised,
    quantised_weight: lambda weight: _operator("owseg::Weight", [weight], weight.shape),
    cluster: _cluster,
    nms_by_level: _nms_by_level,
    nms_top_k: _nms_top_k,
}


class WithOperators(TorchFunctionMode):
    """Within this context, `OPERATORS` take the place of their originals."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return OPERATORS.get(func, func)(*args, **(kwargs or {}))
