"""Definitions of the operators that operators.py puts into a graph, in ONNX Script."""

# mypy: ignore-errors

from onnxscript import FLOAT, INT8, INT64, UINT8, script, values
from onnxscript import opset18 as op

OURS, MICROSOFT = values.Opset("owseg", 1), values.Opset("com.microsoft", 1)


@script(OURS)
def linear(inputs, weight, bias):
    return inputs @ op.Transpose(weight) + bias


@script(OURS)
def convolved(inputs, weight, bias):
    maps = op.Conv(op.Transpose(inputs, perm=[0, 3, 1, 2]), weight, bias, pads=[1, 1, 1, 1])
    return op.Transpose(maps, perm=[0, 2, 3, 1])


@script(OURS)
def unrounded(maps, limits):
    """The limits are read all the same, since only a weight that is read can be bound."""
    _ = op.Identity(limits)
    return op.Identity(maps)


@script(OURS)
def rectified(maps, limits):
    return op.Relu(unrounded(maps, limits))


@script(OURS)
def same(weight):
    return op.Identity(weight)


@script(OURS)
def attention(query, key, value, num_heads: int):
    split = op.Concat([0, 0], op.Unsqueeze(num_heads, [0]), [-1], axis=0)
    queries = op.Transpose(op.Reshape(query, split), perm=[0, 2, 1, 3])
    keys = op.Transpose(op.Reshape(key, split), perm=[0, 2, 3, 1])
    width = op.Cast(op.Shape(queries, start=3), to=FLOAT.dtype)
    weights = op.Softmax(queries / op.Sqrt(width) @ keys)
    mixed = weights @ op.Transpose(op.Reshape(value, split), perm=[0, 2, 1, 3])
    return op.Reshape(op.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, -1])


@script(OURS)
def gelu(inputs):
    return inputs * (op.Erf(inputs / 1.4142135) + 1.0) * 0.5


@script(OURS)
def average_linkage(affinity, distance):
    """Each round merges all pairs of groups that are each other's nearest.

    A merge brings no third group nearer, so this ends as merging one pair at a time does, and a
    group with no other within `distance` is final. Only the groups that may still merge keep a
    row. `ids` are their first parts, and `sums` adds up the distances between their parts.
    """
    index = op.Range(0, op.Squeeze(op.Shape(affinity, end=1)), 1)
    firsts, ids = op.Identity(index), op.Identity(index)
    sums, sizes = 1.0 - affinity, op.Expand(1.0, op.Shape(index))
    goes_on = op.Size(index) > 1
    while goes_on:
        rows = op.Range(0, op.Size(ids), 1)
        means = sums / (op.Unsqueeze(sizes, [1]) * sizes)
        means = op.Where(op.Unsqueeze(rows, [1]) == rows, 1e3, op.Max(means, op.Transpose(means)))
        nearest = op.ArgMin(means, axis=1, keepdims=0)
        is_close = op.ReduceMin(means, [1], keepdims=0) <= distance
        merges = is_close & (op.Gather(nearest, nearest) == rows)
        targets = op.Where(merges, op.Min(rows, nearest), rows)
        firsts = op.Gather(op.ScatterElements(index, ids, op.Gather(ids, targets)), firsts)
        kept = op.Compress(rows, is_close & (targets == rows))
        ids, partners = op.Gather(ids, kept), op.Gather(nearest, kept)
        gains = op.Gather(op.Cast(merges, to=FLOAT.dtype), kept)
        column = op.Unsqueeze(gains, [1])
        sums = op.Transpose(op.Gather(sums, kept) + op.Gather(sums, partners) * column)
        sums = op.Gather(sums, kept) + op.Gather(sums, partners) * column
        sizes = op.Gather(sizes, kept) + op.Gather(sizes, partners) * gains
        goes_on = (op.ReduceSum(gains, keepdims=0) > 0.0) & (op.Size(kept) > 1)
    return firsts


@script(OURS)
def weight_levels():
    """Return the largest int8 weight whose products with uint8 inputs add up exactly on this CPU.

    Without VNNI, an x86 CPU adds pairs of them in 16 bits, which hold no more than 2 * 255 * 64.
    """
    inputs = op.Cast(op.Expand(255, [4, 4]), to=UINT8.dtype)
    sums = op.MatMulInteger(inputs, op.Cast(op.Expand(127, [4, 1]), to=INT8.dtype))
    least = op.Cast(op.ReduceMin(sums, keepdims=0), to=INT64.dtype)
    return op.Where(least == 4 * 255 * 127, 127.0, 64.0)


@script(OURS)
def int8_weight(weight, levels):
    """Give each output a scale. ONNX Runtime does this once, as it folds the graph's constants."""
    rest = op.Range(1, op.Size(op.Shape(weight)), 1)
    highest, lowest = op.ReduceMax(weight, rest, keepdims=0), op.ReduceMin(weight, rest, keepdims=0)
    reach = op.Max(highest, -lowest, 1e-12)
    scales, zeros = reach / levels, op.Cast(reach * 0.0, to=INT8.dtype)
    return op.QuantizeLinear(weight, scales, zeros, axis=0), scales, zeros


@script(OURS)
def int8_linear(inputs, weight, bias, levels):
    rows, scales, _ = int8_weight(weight, levels)
    codes, scale, zero = op.DynamicQuantizeLinear(inputs)
    return MICROSOFT.MatMulIntegerToFloat(
        codes, op.Transpose(rows), scale, scales, zero, None, bias
    )


@script(OURS)
def int8_convolved(inputs, weight, bias, levels):
    """Multiply each cell's 3 x 3 patch, quantised in each call so that any weights will do."""
    rows, scales, _ = int8_weight(op.Flatten(op.Transpose(weight, perm=[0, 2, 3, 1])), levels)
    codes, scale, zero = op.DynamicQuantizeLinear(inputs)
    a = op.Pad(codes, [0, 1, 1, 0, 0, 1, 1, 0], zero)
    b = op.Concat(a[:, :, :-2], a[:, :, 1:-1], a[:, :, 2:], axis=3)
    c = op.Concat(b[:, :-2], b[:, 1:-1], b[:, 2:], axis=3)
    return MICROSOFT.MatMulIntegerToFloat(c, op.Transpose(rows), scale, scales, zero, None, bias)


@script(OURS)
def int8_maps(maps, limits):
    """ONNX Runtime turns an operator between two of these into its int8 version."""
    scale = op.Max(limits[1] - limits[0], 1e-6) / 255.0
    zero = op.Cast(op.Round(-limits[0] / scale), to=UINT8.dtype)
    return op.DequantizeLinear(op.QuantizeLinear(maps, scale, zero), scale, zero)


@script(OURS)
def rounded_weight(weight, levels):
    codes, scales, zeros = int8_weight(weight, levels)
    return op.DequantizeLinear(codes, scales, zeros, axis=0)


FLOAT32 = {
    "AverageLinkage": average_linkage,
    "Linear": linear,
    "Convolved": convolved,
    "MultiHeadAttention": attention,
    "Gelu": gelu,
}
FLOAT32 |= {"Maps": unrounded, "Rectified": rectified, "Weight": same}
"""With these, a graph is standard ONNX."""

WITH_LEVELS = {"Linear": int8_linear, "Convolved": int8_convolved, "Weight": rounded_weight}
QUANTISED = WITH_LEVELS | {"Maps": int8_maps, "Rectified": int8_maps, "Levels": weight_levels}
QUANTISED |= {"AverageLinkage": average_linkage, "int8_weight": int8_weight}
"""With these, it needs ONNX Runtime's own fused operators."""
