"""Definitions in ONNX of the operators that operators.py puts into a graph."""

LINEAR = """
<domain: "owseg", opset_import: ["": 18]>
Linear (values, weight, bias) => (result) {
    columns = Transpose (weight)
    product = MatMul (values, columns)
    result = Add (product, bias)
}
"""

INT8_LINEAR = """
<domain: "owseg", opset_import: ["": 18, "com.microsoft": 1]>
Linear (values, weight, bias, levels) => (result) {
    across = Constant <value_ints = [1]> ()
    least = Constant <value_float = 1e-12> ()
    highest = ReduceMax <keepdims = 0> (weight, across)
    lowest = ReduceMin <keepdims = 0> (weight, across)
    depth = Neg (lowest)
    reach = Max (highest, depth, least)
    scales = Div (reach, levels)
    outputs = Shape (scales)
    zeros = ConstantOfShape <value = int8[1] {0}> (outputs)
    rows = QuantizeLinear <axis = 0> (weight, scales, zeros)
    columns = Transpose (rows)
    bytes, scale, zero = DynamicQuantizeLinear (values)
    result = com.microsoft.MatMulIntegerToFloat (bytes, columns, scale, scales, zero, , bias)
}
"""
"""The weights get a scale for each output, once, as ONNX Runtime folds the graph's constants."""

INT8_PROBE = """
<ir_version: 8, opset_import: ["": 18]>
probe (uint8[4, 4] values) => (int32[4, 1] sums) <int8[4, 1] weights = {127, 127, 127, 127}> {
    sums = MatMulInteger (values, weights)
}
"""

ATTENTION = """
<domain: "com.microsoft", opset_import: ["": 18]>
MultiHeadAttention <num_heads> (query, key, value) => (result) {
    heads = Constant <value_int: int = @num_heads> ()
    first = Constant <value_ints = [0]> ()
    kept = Constant <value_ints = [0, 0]> ()
    rest = Constant <value_ints = [-1]> ()
    head_axis = Unsqueeze (heads, first)
    split = Concat <axis = 0> (kept, head_axis, rest)
    merged = Concat <axis = 0> (kept, rest)
    split_query = Reshape (query, split)
    split_key = Reshape (key, split)
    split_value = Reshape (value, split)
    queries = Transpose <perm = [0, 2, 1, 3]> (split_query)
    keys = Transpose <perm = [0, 2, 3, 1]> (split_key)
    values = Transpose <perm = [0, 2, 1, 3]> (split_value)
    width = Shape <start = 3> (queries)
    real_width = Cast <to = 1> (width)
    root = Sqrt (real_width)
    scaled = Div (queries, root)
    logits = MatMul (scaled, keys)
    weights = Softmax (logits)
    mixed = MatMul (weights, values)
    by_cell = Transpose <perm = [0, 2, 1, 3]> (mixed)
    result = Reshape (by_cell, merged)
}
"""

GELU = """
<domain: "com.microsoft", opset_import: ["": 18]>
Gelu (values) => (result) {
    root = Constant <value_float = 1.4142135> ()
    one = Constant <value_float = 1.0> ()
    half = Constant <value_float = 0.5> ()
    scaled = Div (values, root)
    error = Erf (scaled)
    twice = Add (error, one)
    product = Mul (values, twice)
    result = Mul (product, half)
}
"""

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
    is_plural = Greater (count, one)
    distances = Sub (whole, affinity)
    ones = Expand (whole, shape)
    firsts, last_ids, last_sums, last_sizes
        = Loop (count, is_plural, index, index, distances, ones) <
        body = merge (int64 round, bool went_on, int64[N] owners, int64[?] ids, float[?, ?] sums,
            float[?] sizes) => (bool goes_on, int64[N] new_owners, int64[?] new_ids,
            float[?, ?] new_sums, float[?] new_sizes) {
        groups = Size (ids)
        rows = Range (zero, groups, one)
        column = Unsqueeze (rows, across)
        is_same = Equal (column, rows)
        size_column = Unsqueeze (sizes, across)
        pairs = Mul (size_column, sizes)
        one_way = Div (sums, pairs)
        other_way = Transpose (one_way)
        both_ways = Max (one_way, other_way)
        means = Where (is_same, never, both_ways)
        nearest = ArgMin <axis = 1, keepdims = 0> (means)
        least = ReduceMin <keepdims = 0> (means, across)
        is_close = LessOrEqual (least, distance)
        back = Gather (nearest, nearest)
        is_mutual = Equal (back, rows)
        merges = And (is_close, is_mutual)
        lower = Min (rows, nearest)
        targets = Where (merges, lower, rows)
        target_ids = Gather (ids, targets)
        renamed = ScatterElements (index, ids, target_ids)
        new_owners = Gather (renamed, owners)

        is_target = Equal (targets, rows)
        stays = And (is_close, is_target)
        kept = Compress (rows, stays)
        new_ids = Gather (ids, kept)
        partners = Gather (nearest, kept)
        all_gains = Cast <to = 1> (merges)
        gains = Gather (all_gains, kept)
        gain_column = Unsqueeze (gains, across)
        own_rows = Gather <axis = 0> (sums, kept)
        their_rows = Gather <axis = 0> (sums, partners)
        gained_rows = Mul (their_rows, gain_column)
        row_sums = Add (own_rows, gained_rows)
        by_column = Transpose (row_sums)
        own_columns = Gather <axis = 0> (by_column, kept)
        their_columns = Gather <axis = 0> (by_column, partners)
        gained_columns = Mul (their_columns, gain_column)
        new_sums = Add (own_columns, gained_columns)
        own_sizes = Gather (sizes, kept)
        their_sizes = Gather (sizes, partners)
        gained_sizes = Mul (their_sizes, gains)
        new_sizes = Add (own_sizes, gained_sizes)
        merged = ReduceMax <keepdims = 0> (all_gains)
        has_merged = Cast <to = 9> (merged)
        remaining = Size (kept)
        has_pairs = Greater (remaining, one)
        goes_on = And (has_merged, has_pairs)
    }>
}
"""
"""Each round merges all pairs of groups that are each other's nearest.

Under average linkage a merge brings no third group nearer, so this ends as merging one pair at a
time does, and a group with no other within `distance` is final. Only the groups that may still
merge keep a row, so the rounds get cheaper. `ids` are their first parts, and `sums` adds up the
distances between their parts.
"""

FLOAT32 = (LINEAR, AVERAGE_LINKAGE)
INT8 = (INT8_LINEAR, AVERAGE_LINKAGE)
STANDARD = (*FLOAT32, ATTENTION, GELU)
"""With these, a graph needs none of ONNX Runtime's own fused operators."""
