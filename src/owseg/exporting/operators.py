"""ONNX for the operators that torch's exporter lacks, or fixes at the traced shape."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

DOMAIN = "owseg"

AVERAGE_LINKAGE = """
<domain: "owseg", opset_import: ["": 18]>
AverageLinkage (affinity, distance) => (firsts) {
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    across = Constant <value_ints = [1]> ()
    whole = Constant <value_float = 1.0> ()
    never = Constant <value_float = 1000.0> ()
    shape = Shape <end = 1> (affinity)
    count = Squeeze (shape)
    index = Range (zero, count, one)
    column = Unsqueeze (index, across)
    is_same = Equal (column, index)
    is_plural = Greater (count, one)
    distances = Sub (whole, affinity)
    ones = Expand (whole, shape)
    firsts, last_sums, last_sizes = Loop (count, is_plural, index, distances, ones) <
        body = merge (int64 round, bool went_on, int64[N] owners, float[N, N] sums, float[N] sizes)
            => (bool goes_on, int64[N] new_owners, float[N, N] new_sums, float[N] new_sizes) {
        is_alive = Equal (owners, index)
        is_gone = Not (is_alive)
        is_barred = Or (is_same, is_gone)
        size_column = Unsqueeze (sizes, across)
        pairs = Mul (size_column, sizes)
        one_way = Div (sums, pairs)
        other_way = Transpose (one_way)
        both_ways = Max (one_way, other_way)
        means = Where (is_barred, never, both_ways)
        nearest = ArgMin <axis = 1, keepdims = 0> (means)
        least = ReduceMin <keepdims = 0> (means, across)
        is_close = LessOrEqual (least, distance)
        back = Gather (nearest, nearest)
        is_mutual = Equal (back, index)
        merges = And (is_close, is_mutual)
        lower = Min (index, nearest)
        targets = Where (merges, lower, index)
        new_owners = Gather (targets, owners)

        gains = Cast <to = 1> (merges)
        gain_column = Unsqueeze (gains, across)
        their_rows = Gather <axis = 0> (sums, nearest)
        gained_rows = Mul (their_rows, gain_column)
        row_sums = Add (sums, gained_rows)
        their_columns = Gather <axis = 1> (row_sums, nearest)
        gained_columns = Mul (their_columns, gains)
        new_sums = Add (row_sums, gained_columns)
        their_sizes = Gather (sizes, nearest)
        gained_sizes = Mul (their_sizes, gains)
        new_sizes = Add (sizes, gained_sizes)
        merged = ReduceMax <keepdims = 0> (gains)
        goes_on = Cast <to = 9> (merged)
    }>
}
"""
"""`owseg::cluster`. Each round merges all pairs of groups that are each other's nearest.

Under average linkage a merge brings no third group nearer, so this ends as merging one pair at a
time does. A group lives in the row of its first part, and `sums` adds up its parts' distances.
"""


def _constant(graph: Any, values: Any) -> Any:
    return graph.op("Constant", value_t=torch.tensor(values))


def _cluster(graph: Any, affinity: Any, distance: Any) -> Any:
    only = graph.op("Squeeze", affinity, _constant(graph, [0]))
    firsts = graph.op(f"{DOMAIN}::AverageLinkage", only, graph.op("Cast", distance, to_i=1))
    firsts.setType(affinity.type().with_dtype(torch.long).with_sizes([None]))
    return graph.op("Unsqueeze", firsts, _constant(graph, [0]))


def _nms(graph: Any, boxes: Any, scores: Any, iou: Any) -> Any:
    kept = graph.op(
        "NonMaxSuppression",
        graph.op("Unsqueeze", boxes, _constant(graph, [0])),
        graph.op("Unsqueeze", scores, _constant(graph, [0, 1])),
        graph.op("Shape", scores),
        graph.op("Unsqueeze", graph.op("Cast", iou, to_i=1), _constant(graph, [0])),
    )
    return graph.op("Gather", kept, _constant(graph, 2), axis_i=1)


def _shrink_smoothly(graph: Any, maps: Any, size: Any, *_: Any) -> Any:
    sizes = graph.op("Concat", graph.op("Shape", maps, end_i=2), size, axis_i=0)
    none = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
    options = {"mode_s": "linear", "antialias_i": 1, "exclude_outside_i": 1}
    resized = graph.op("Resize", maps, none, none, sizes, **options)
    return resized.setType(maps.type().with_sizes([*maps.type().varyingSizes()[:2], None, None]))


class UnflattenByReshape(TorchFunctionMode):
    """The exporter takes the traced shape for that of whatever `unflatten` gives."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.unflatten:
            return func(*args, **(kwargs or {}))
        values, axis, sizes = args
        return values.reshape(*values.shape[:axis], *sizes, *values.shape[axis:][1:])


TRANSLATIONS: dict[str, Callable[..., Any]] = {
    f"{DOMAIN}::cluster": _cluster,
    "torchvision::nms": _nms,
    "aten::_upsample_bilinear2d_aa": _shrink_smoothly,
}
