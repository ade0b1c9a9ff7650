"""Our own small encoder, which `fast` runs on. It was distilled from SAM 2.1 and DINOv2.

ResNet-18's layers go down to a stride of 32, two transformer blocks there add the whole image's
context, and a top-down neck brings that back to a stride of 4. Besides its own stages it gives the
three maps that SAM's decoder reads. Batch norms are folded into the convolutions.

A CPU runs the convolutions in int8, with static quantisation: the checkpoint holds the range of
each map that passes between them. After any change to the weights, call `calibrate`.
"""

from collections.abc import Iterable
from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.nn.encoders.attention import attend
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.exportable import one_operator
from owseg.nn.features import FeatureInfo, Features
from owseg.nn.pyramid import fold_cells

MODEL_TYPE = "owseg-conv"
PREFIX = "encoder."
"""The start of its keys in a checkpoint. The other keys are SAM's, for the decoder."""

HEADS = 6
POSITION_GRID = 7


@one_operator
def quantised(maps: Tensor, limits: Tensor, relu: bool) -> Tensor:
    """Mark maps that an int8 graph rounds to 256 levels between two `limits`."""
    return F.relu(maps) if relu else maps


@one_operator
def quantised_weight(weight: Tensor) -> Tensor:
    """Mark a weight that an int8 graph rounds."""
    return weight


class Range(nn.Module):
    """Holds the lowest and highest value of the maps that pass, after any ReLU."""

    def __init__(self, relu: bool = False) -> None:
        super().__init__()
        self.relu, self.limits = relu, nn.Buffer(torch.zeros(2))

    def forward(self, maps: Tensor) -> Tensor:
        return quantised(maps, self.limits, self.relu)


class Conv(nn.Conv2d):
    """A convolution that keeps the size, apart from its stride, and may end in a ReLU."""

    def __init__(
        self, inputs: int, outputs: int, size: int = 1, stride: int = 1, relu: bool = False
    ) -> None:
        super().__init__(inputs, outputs, size, stride, size // 2)
        self.output = Range(relu)

    def forward(self, maps: Tensor) -> Tensor:
        return self.output(self._conv_forward(maps, quantised_weight(self.weight), self.bias))


class Stem(Conv):
    """A 7 x 7 convolution with a stride of 2, computed as a 4 x 4 one over blocks of 2 x 2 pixels.

    The result is the same, but int8 kernels are twice as fast on twelve channels as on three.
    """

    def __init__(self, outputs: int) -> None:
        super().__init__(3, outputs, 7, 2, relu=True)

    @staticmethod
    def blocks(maps: Tensor, before: int, after: int) -> Tensor:
        padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, before, after, before, after))
        return fold_cells(padded.permute(0, 3, 1, 2), 2).permute(0, 3, 1, 2)

    def forward(self, maps: Tensor) -> Tensor:
        """Take the pixels as `blocks(pixels, 3, 3)`."""
        weight = quantised_weight(self.blocks(self.weight, 0, 1))
        return self.output(F.conv2d(maps, weight, self.bias))


class Residual(nn.Module):
    """ResNet's basic block. One that widens the maps also halves their size."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = Conv(inputs, outputs, 3, stride, relu=True)
        self.second = Conv(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else Conv(inputs, outputs, 1, stride)
        self.output = Range(relu=True)

    def forward(self, maps: Tensor) -> Tensor:
        return self.output(self.shortcut(maps) + self.second(self.first(maps)))


class Transformer(nn.Module):
    """A pre-norm block over all cells. A depthwise convolution first mixes in their neighbours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.widen, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, maps: Tensor) -> Tensor:
        cells = (maps + self.local(maps)).permute(0, 2, 3, 1).flatten(1, 2)
        query, key, value = self.qkv(self.attention_norm(cells)).chunk(3, dim=2)
        cells = cells + self.projection(attend(query, key, value, HEADS))
        cells = cells + self.narrow(F.relu(self.widen(self.mlp_norm(cells))))
        return cells.unflatten(1, maps.shape[2:]).permute(0, 3, 1, 2)


class TopDown(nn.Module):
    """Adds a coarse map, enlarged, to one of half its stride, and mixes the sum."""

    def __init__(self, coarse: int, lateral: Conv, blocks: int) -> None:
        super().__init__()
        width = lateral.out_channels
        self.lateral, self.narrow = lateral, Conv(coarse, width)
        self.merged = Range(relu=True)
        self.blocks = nn.Sequential(*(Residual(width, width) for _ in range(blocks)))

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        enlarged = F.interpolate(self.narrow(coarse), scale_factor=2.0, mode="nearest")
        # Stating the range again keeps the enlarging, and so the sum, in int8.
        return self.blocks(self.merged(self.lateral(fine) + self.narrow.output(enlarged)))


class ConvEncoder(nn.Module):
    """Maps (B, 3, H, W) normalised pixels to named feature maps.

    Args:
        width: the channels at a stride of 4, from which all others follow.
        sam_width: the channels of the embedding that SAM's decoder reads.
    """

    def __init__(self, width: int, sam_width: int) -> None:
        super().__init__()
        at4, at8, at16, at32 = width, 2 * width, 4 * width, HEADS * width
        self.input, self.coarse = Range(), Range()
        self.stem = nn.Sequential(Stem(at4), nn.MaxPool2d(3, 2, 1))
        self.down4 = nn.Sequential(Residual(at4, at4), Residual(at4, at4))
        self.down8 = nn.Sequential(Residual(at4, at8), Residual(at8, at8))
        self.down16 = nn.Sequential(Residual(at8, at16), Residual(at16, at16))
        self.down32 = nn.Sequential(Residual(at16, 2 * at16), Conv(2 * at16, at32))
        self.positions = nn.Parameter(torch.zeros(1, at32, POSITION_GRID, POSITION_GRID))
        self.context = nn.Sequential(Transformer(at32), Transformer(at32))
        self.norm = nn.LayerNorm(at32)
        self.up16 = TopDown(at32, Conv(at16, at16), blocks=2)
        self.up8 = TopDown(at16, Conv(at8, at8), blocks=1)
        self.up4 = TopDown(at8, Conv(at4, at4 // 2, 3), blocks=0)
        self.skip4 = Conv(at4 // 2, sam_width // 8, 3)
        self.skip8, self.embedding = Conv(at8, sam_width // 4), Conv(at16, sam_width)
        self.taps = {
            "conv.stage8": FeatureInfo(at8, 8),
            "conv.stage16": FeatureInfo(at16, 16),
            "conv.stage32": FeatureInfo(at32, 32),
        }

    @classmethod
    def load(cls, checkpoint: Pretrained, image_size: int, trained_stages: int) -> "ConvEncoder":
        config = checkpoint.config
        with torch.device("meta"):
            encoder = cls(config["width"], config["mask_decoder_config"]["hidden_size"])
        encoder.load_state_dict(checkpoint.tensors(PREFIX), assign=True)
        return encoder

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Measure the ranges for int8 on batches of normalised pixels. Two dozen photos will do.

        A few photos have single cells with twenty times the usual values. So a range is the median
        of the photos' ranges, and not the widest.
        """
        seen: dict[Range, list[Tensor]] = {x: [] for x in self.modules() if isinstance(x, Range)}

        def note(module: Range, _: object, maps: Tensor) -> None:
            seen[module].append(torch.stack(maps.flatten(1).float().aminmax(dim=1), dim=1))

        with ExitStack() as hooks:
            for module in seen:
                hooks.enter_context(module.register_forward_hook(note))
            for pixels in batches:
                self(pixels)
        for module, ranges in seen.items():
            module.limits.copy_(torch.cat(ranges).median(dim=0).values)

    def forward(self, pixels: Tensor) -> Features:
        stage4 = self.down4(self.stem(self.input(Stem.blocks(pixels, 3, 3))))
        stage8 = self.down8(stage4)
        stage16 = self.down16(stage8)
        stage32 = self.down32(stage16)
        positions = F.interpolate(self.positions, stage32.shape[2:], mode="bilinear")
        stage32 = self.context(stage32 + positions)
        stage32 = self.norm(stage32.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        stage16 = self.up16(self.coarse(stage32), stage16)
        stage8 = self.up8(stage16, stage8)
        return {
            "sam.skip4": self.skip4(self.up4(stage8, stage4)),
            "sam.skip8": self.skip8(stage8),
            "sam.embedding": self.embedding(stage16),
            "conv.stage8": stage8,
            "conv.stage16": stage16,
            "conv.stage32": stage32,
        }
