"""SAM 2's image trunk, Hiera, under the names that its checkpoint uses.

It gives the output of transformers' class in less time, as benchmarks/encoder.py shows. Our sizes
seldom fill a whole number of attention windows, and here the padding skips the linear layers.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.precision import in_float32

CPU_CELLS_PER_STRIP = 3072


class WindowAttention(nn.Module):
    """Attention within square windows of (B, H, W, C) maps, or global if `window` is 0."""

    def __init__(self, dim: int, out: int, heads: int, window: int, pools: bool) -> None:
        super().__init__()
        self.heads, self.window, self.pools = heads, window, pools
        self.qkv = nn.Linear(dim, 3 * out)
        self.proj = nn.Linear(out, out)

    def forward(self, maps: Tensor) -> Tensor:
        _, rows, columns, _ = maps.shape
        if self.window:
            high = wide = self.window
            down, across = (rows + high - 1) // high, (columns + wide - 1) // wide
        else:
            high, wide, down, across = rows, columns, 1, 1
        qkv = self._projected(maps, down * high - rows, across * wide - columns)
        query, key, value = qkv.chunk(3, dim=3)
        key, value = (self._windows(each, high, across, wide) for each in (key, value))
        if self.pools:
            query = _max_pooled(query)
            rows, columns, high, wide = rows // 2, columns // 2, high // 2, wide // 2
        result = attend(self._windows(query, high, across, wide), key, value)
        tiles = result.transpose(1, 2).reshape(-1, across, high, wide, query.shape[3])
        return self.proj(tiles.transpose(1, 2).reshape(query.shape)[:, :rows, :columns])

    def _projected(self, maps: Tensor, below: int, right: int) -> Tensor:
        """Hiera pads its input with zeros, and attends to them. They project to the bias."""
        # An exported graph cannot ask whether there is any padding.
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            return self.qkv(F.pad(maps, (0, 0, 0, right, 0, below)))
        qkv = self.qkv(maps)
        if not below and not right:
            return qkv
        images, rows, columns, _ = qkv.shape
        padded = self.qkv.bias.to(qkv.dtype).repeat(images, rows + below, columns + right, 1)
        padded[:, :rows, :columns] = qkv
        return padded

    def _windows(self, maps: Tensor, high: int, across: int, wide: int) -> Tensor:
        """Partition the maps into (windows of all images, heads, cells, C / heads)."""
        tiles = maps.reshape(-1, high, across, wide, maps.shape[3]).transpose(1, 2)
        shape = (-1, high * wide, self.heads, maps.shape[3] // self.heads)
        return tiles.reshape(shape).transpose(1, 2)


class HieraBlock(nn.Module):
    """A transformer block. One that changes the width also halves the resolution."""

    def __init__(
        self, width: int, out: int, heads: int, window: int, config: dict[str, Any]
    ) -> None:
        super().__init__()
        hidden = int(out * config["mlp_ratio"])
        self.layer_norm1 = nn.LayerNorm(width, config["layer_norm_eps"])
        self.layer_norm2 = nn.LayerNorm(out, config["layer_norm_eps"])
        self.attn = WindowAttention(width, out, heads, window, pools=width != out)
        self.proj = nn.Linear(width, out) if width != out else None
        self.mlp = nn.ModuleDict(
            {"proj_in": nn.Linear(out, hidden), "proj_out": nn.Linear(hidden, out)}
        )

    def forward(self, maps: Tensor) -> Tensor:
        """Windows are independent, so a CPU takes a few rows of them at a time, in its cache."""
        window = self.attn.window
        if not window or not maps.is_cpu or torch.jit.is_tracing():  # type: ignore[attr-defined]
            return self._transformed(maps)
        rows = window * max(1, CPU_CELLS_PER_STRIP // (window * maps.shape[2]))
        return torch.cat([self._transformed(strip) for strip in maps.split(rows, dim=1)], dim=1)

    def _transformed(self, maps: Tensor) -> Tensor:
        normed = self.layer_norm1(maps)
        maps = (maps if self.proj is None else _max_pooled(self.proj(normed))) + self.attn(normed)
        return maps + self.mlp["proj_out"](F.gelu(self.mlp["proj_in"](self.layer_norm2(maps))))


class Hiera(nn.Module):
    """Maps (B, 3, H, W) pixels to four stages of (B, h, w, C), at strides 4 to 32."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        widths, windows = config["embed_dim_per_stage"], config["window_size_per_stage"]
        patch = (config[f"patch_{name}"] for name in ("kernel_size", "stride", "padding"))
        self.patch_embed = nn.ModuleDict({"projection": nn.Conv2d(3, widths[0], *patch)})
        background = config["window_positional_embedding_background_size"]
        self.pos_embed = nn.Parameter(torch.empty(1, widths[0], *background))
        self.pos_embed_window = nn.Parameter(torch.empty(1, widths[0], windows[0], windows[0]))
        self.blocks = nn.ModuleList()
        self.stage_ends = []
        for stage, depth in enumerate(config["blocks_per_stage"]):
            heads = config["num_attention_heads_per_stage"][stage]
            # A stage's first block still has the width and windows of the stage before.
            for before in [max(stage - 1, 0)] + [stage] * (depth - 1):
                window = (
                    0 if len(self.blocks) in config["global_attention_blocks"] else windows[before]
                )
                self.blocks.append(HieraBlock(widths[before], widths[stage], heads, window, config))
            self.stage_ends.append(len(self.blocks))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        patches = self.patch_embed["projection"](pixels)
        rows, columns = patches.shape[2:]
        window = self.pos_embed_window.shape[2]
        with in_float32(pixels):
            # Bicubic enlarging, a side at a time, which is several times as fast.
            down, across = map(self._enlarging, self.pos_embed.shape[2:], (rows, columns))
            positions = across @ (down @ self.pos_embed[0]).permute(1, 2, 0)
        tile = self.pos_embed_window[0].permute(1, 2, 0)
        positions = positions + tile.repeat(rows // window, columns // window, 1)
        maps = positions + patches.permute(0, 2, 3, 1)
        stages = []
        for done, block in enumerate(self.blocks, start=1):
            maps = block(maps)
            if done in self.stage_ends:
                stages.append(maps)
        return stages

    def _enlarging(self, old: int, new: int) -> Tensor:
        """Return the (new, old) matrix of bicubic interpolation."""
        identity = torch.eye(int(old), device=self.pos_embed.device)[None, None]
        return F.interpolate(identity, (new, old), mode="bicubic")[0, 0]


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Apply attention to (batch, heads, cells, C) tensors.

    On a CPU, torch's fused attention is no faster in bfloat16 than in float32. Plain products
    are, if they take one head at a time, whose attention matrix then stays in the cache.
    """
    if query.device.type != "cpu" or query.dtype != torch.bfloat16:
        return F.scaled_dot_product_attention(query, key, value)
    heads = zip(
        (query * query.shape[3] ** -0.5).unbind(1), key.unbind(1), value.unbind(1), strict=True
    )
    return torch.stack([(q @ k.mT).softmax(dim=2) @ v for q, k, v in heads], dim=2).transpose(1, 2)


def _max_pooled(maps: Tensor) -> Tensor:
    """Halve the sides of (B, H, W, C) maps."""
    rows = maps[:, 0::2].maximum(maps[:, 1::2])
    return rows[:, :, 0::2].maximum(rows[:, :, 1::2])
