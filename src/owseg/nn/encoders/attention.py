"""What the two transformer encoders share: attention, and enlarging position embeddings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from owseg.core.types import Size
from owseg.nn.exportable import one_operator
from owseg.nn.precision import in_float32


@one_operator
def attend(query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
    """Apply multi-head attention to (batch, cells, C) tensors.

    On a CPU, torch's fused attention is no faster in bfloat16 than in float32. Plain products
    are, if they take one head at a time, whose attention matrix then stays in the cache.
    """
    query, key, value = (each.unflatten(2, (heads, -1)) for each in (query, key, value))
    if query.device.type != "cpu" or query.dtype != torch.bfloat16:
        query, key, value = (each.transpose(1, 2) for each in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    scaled = query * query.shape[3] ** -0.5
    triples = zip(scaled.unbind(2), key.unbind(2), value.unbind(2), strict=True)
    return torch.cat([(q @ k.mT).softmax(dim=2) @ v for q, k, v in triples], dim=2)


def bicubic(maps: Tensor, size: Size) -> Tensor:
    """Resize (h, w, C) maps a side at a time, which is several times as fast as `interpolate`."""

    def matrix(old: int, new: int) -> Tensor:
        identity = torch.eye(old, device=maps.device)[None, None]
        return F.interpolate(identity, (new, old), mode="bicubic")[0, 0]

    with in_float32(maps):
        down, across = map(matrix, maps.shape[:2], size)
        return across @ (down @ maps.flatten(1)).unflatten(1, maps.shape[1:])
