"""The foreground branch (TOIS, figure 6), from the blocks of Gao et al., 2020."""

from collections.abc import Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.methods.mask2former.padding import Padding
from owseg.nn.precision import in_float32
from owseg.nn.pyramid import group_norm

DILATIONS = (1, 2, 4, 8, 16)


class OctaveConv(nn.Module):
    """gOctConv: each of the finest `scales` outputs sums a 1x1 convolution of every input."""

    def __init__(self, inputs: Sequence[int], width: int, scales: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(channels, width, 1, bias=False) for channels in inputs)
            for _ in range(scales)
        )
        self.activations = nn.ModuleList(_activation(width) for _ in range(scales))

    def forward(self, levels: Sequence[Tensor], padding: Padding) -> list[Tensor]:
        """Mix maps that are given finest first, each half as large as the one before."""
        outputs = []
        for j, (convs, activation) in enumerate(zip(self.convs, self.activations, strict=True)):
            # Each convolution runs at the coarser of its two scales.
            terms = [
                conv(F.avg_pool2d(maps, 2 ** (j - i)) if i < j else maps)
                for i, (conv, maps) in enumerate(zip(convs.children(), levels, strict=True))
            ]
            total = terms.pop()
            for term in reversed(terms):
                total = term + (total if term.shape == total.shape else padding.upsample(total))
            outputs.append(padding.without(activation, total))
        return outputs


class DilatedBlock(nn.Module):
    """PallMSBlock: five dilated 3x3 convolutions side by side, which share out the channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        shares = [width // 5] * 4 + [width - 4 * (width // 5)]
        self.convs = nn.ModuleList(
            nn.Conv2d(width, share, 3, padding=dilation, dilation=dilation, bias=False)
            for share, dilation in zip(shares, DILATIONS, strict=True)
        )
        self.activation = _activation(width)

    def forward(self, maps: Tensor, padding: Padding) -> Tensor:
        # In bfloat16, a CPU gives the weights of dilated convolutions gradients that are NaN.
        with in_float32(maps) if maps.is_cpu else nullcontext():
            maps = torch.cat([conv(maps.float()) for conv in self.convs], dim=1)
        return padding.without(self.activation, maps)


class ForegroundBranch(nn.Module):
    """Turns maps with `inputs` channels, finest first, into (B, h, w) foreground logits."""

    def __init__(self, inputs: Sequence[int], width: int) -> None:
        super().__init__()
        self.exchange = OctaveConv(inputs, width, len(inputs))
        self.blocks = nn.ModuleList(DilatedBlock(width) for _ in inputs)
        self.fuse = OctaveConv([width] * len(inputs), 2 * width, 1)
        self.head = nn.Conv2d(2 * width, 1, 1)

    def forward(self, levels: Sequence[Tensor], padding: Padding) -> Tensor:
        pairs = zip(self.blocks, self.exchange(levels, padding), strict=True)
        (fused,) = self.fuse([block(maps, padding) for block, maps in pairs], padding)
        return self.head(fused)[:, 0].float()


def _activation(width: int) -> nn.Module:
    return nn.Sequential(group_norm(width), nn.PReLU(width))
