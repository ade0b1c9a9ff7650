"""SAM 2's image trunk, Hiera, under the names that its checkpoint uses.

It gives the output of transformers' class in less time, as benchmarks/encoder.py shows. Our sizes
seldom fill a whole number of attention windows, and here the padding skips the linear layers.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.types import Size
from owseg.nn.encoders.attention import attend, bicubic

CPU_CELLS_PER_STRIP = 3072


class WindowAttention(nn.Module):
    """Attention within square windows of (B, H, W, C) maps, or global if `window` is 0."""

    def __init__(self, dim: int, out: int, heads: int, window: int, pools: bool) -> None:
        super().__init__()
        self.heads, self.window, self.pools = heads, window, pools
        self.qkv = nn.Linear(dim, 3 * out)
        self.proj = nn.Linear(out, out)

    def forward(self, maps: Tensor) -> Tensor:
        images, rows, columns, _ = maps.shape
        query, key, value = self._projected_windows(maps)
        if self.pools:
            query, rows, columns = _max_pooled(query), rows // 2, columns // 2
        mixed = attend(query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), self.heads)
        mixed = mixed.reshape(query.shape)
        if self.window:
            side, dim = mixed.shape[2:]
            down, across = _window_counts(maps, self.window)
            tiles = mixed.reshape(images * down, across, side, side, dim).transpose(1, 2)
            mixed = tiles.reshape(images, down * side, across * side, dim)[:, :rows, :columns]
        return self.proj(mixed.contiguous())

    def _projected_windows(self, maps: Tensor) -> Sequence[Tensor]:
        """Return the queries, keys and values, each as (windows of all images, h, w, C)."""
        if not torch.compiler.is_exporting():
            # Hiera pads its input with zeros, and attends to them. They project to the bias.
            qkv = _padded(self.qkv(maps), self.window, self.qkv.bias)
            return [_windows(each, self.window) for each in qkv.chunk(3, dim=3)]
        # In ONNX every slice is a copy, which costs more than projecting the padding does.
        windows = _windows(_padded(maps, self.window), self.window)
        layers = zip(self.qkv.weight.chunk(3), self.qkv.bias.chunk(3), strict=True)
        return [F.linear(windows, weight, bias) for weight, bias in layers]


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
        if not window or not maps.is_cpu or torch.compiler.is_exporting():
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
        positions = bicubic(self.pos_embed[0].permute(1, 2, 0), (rows, columns))
        tile = self.pos_embed_window[0].permute(1, 2, 0)
        positions = positions + tile.repeat(rows // window, columns // window, 1)
        maps = positions + patches.permute(0, 2, 3, 1)
        stages = []
        for done, block in enumerate(self.blocks, start=1):
            maps = block(maps)
            if done in self.stage_ends:
                stages.append(maps)
        return stages


def _window_counts(maps: Tensor, side: int) -> Size:
    return (maps.shape[1] + side - 1) // side, (maps.shape[2] + side - 1) // side


def _padded(maps: Tensor, side: int, padding: Tensor | None = None) -> Tensor:
    """Fill (B, H, W, C) maps up to whole windows, with zeros or with the (C,) `padding`."""
    if not side:
        return maps
    (images, rows, columns, _), (down, across) = maps.shape, _window_counts(maps, side)
    if padding is None:
        return F.pad(maps, (0, 0, 0, across * side - columns, 0, down * side - rows))
    if not rows % side and not columns % side:
        return maps
    padded = padding.to(maps.dtype).repeat(images, down * side, across * side, 1)
    padded[:, :rows, :columns] = maps
    return padded


def _windows(maps: Tensor, side: int) -> Tensor:
    """Cut padded maps into (N, side, side, C). With a `side` of 0, each image is one window."""
    if not side:
        return maps
    (images, _, _, dim), (down, across) = maps.shape, _window_counts(maps, side)
    tiles = maps.reshape(images * down, side, across, side, dim).transpose(1, 2)
    return tiles.reshape(images * down * across, side, side, dim)


def _max_pooled(maps: Tensor) -> Tensor:
    """Halve the sides of (B, H, W, C) maps."""
    rows = maps[:, 0::2].maximum(maps[:, 1::2])
    return rows[:, :, 0::2].maximum(rows[:, :, 1::2])
