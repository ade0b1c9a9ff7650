"""Frozen encoders: images in, named feature maps out."""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from owseg.core.errors import UsageError
from owseg.core.storage.hub import Pin
from owseg.nn.encoders.conv import MODEL_TYPE, ConvEncoder
from owseg.nn.encoders.dinov2 import Dinov2
from owseg.nn.encoders.hiera import Hiera
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.encoders.staged import BACKBONES, StagedEncoder
from owseg.nn.encoders.trained_conv import TrainedConv
from owseg.nn.features import FeatureInfo, Features

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class Sam2Encoder(nn.Module):
    """SAM 2's image encoder. Besides its stages it gives the maps that SAM's decoder reads."""

    def __init__(self, checkpoint: Pretrained, image_size: int, trained_stages: int) -> None:
        super().__init__()
        with torch.device("meta"):
            self.trunk = Hiera(checkpoint.config["vision_config"]["backbone_config"])
        self.trunk.load_state_dict(checkpoint.tensors("vision_encoder.backbone."), assign=True)
        neck = checkpoint.tensors("vision_encoder.neck.convs.")
        decoder = checkpoint.tensors("mask_decoder.conv_s")
        to32, to16, to8, to4 = (
            _pointwise(neck[f"{i}.weight"], neck[f"{i}.bias"]) for i in range(4)
        )
        self.embed32, self.embed16 = to32, to16
        # SAM widens these two stages to 256 channels only to narrow them again.
        self.skip4 = _chained(to4, _pointwise(decoder["0.weight"], decoder["0.bias"]))
        self.skip8 = _chained(to8, _pointwise(decoder["1.weight"], decoder["1.bias"]))
        self.taps = {
            "sam.skip4": FeatureInfo(self.skip4.out_features, 4),
            "sam.stage8": FeatureInfo(to8.in_features, 8),
            "sam.stage16": FeatureInfo(to16.in_features, 16),
            "sam.embedding": FeatureInfo(to16.out_features, 16),
            "sam.stage32": FeatureInfo(to32.in_features, 32),
        }

    def forward(self, pixels: Tensor) -> Features:
        stage4, stage8, stage16, stage32 = self.trunk(pixels)
        coarse = self.embed32(stage32).repeat_interleave(2, dim=1).repeat_interleave(2, dim=2)
        maps = {
            "sam.skip4": self.skip4(stage4),
            "sam.skip8": self.skip8(stage8),
            "sam.embedding": self.embed16(stage16) + coarse,
            "sam.stage8": stage8,
            "sam.stage16": stage16,
            "sam.stage32": stage32,
        }
        return {name: values.permute(0, 3, 1, 2) for name, values in maps.items()}


class Dinov2Encoder(nn.Module):
    """DINOv2's patch tokens, which are semantic where SAM's features are about outlines."""

    # The image is shrunk so that a patch covers this many pixels, which halves the cost.
    PIXELS_PER_PATCH = 20

    def __init__(self, checkpoint: Pretrained, image_size: int, trained_stages: int) -> None:
        super().__init__()
        # A larger input is shrunk further, since zooming in is mostly for the sake of outlines.
        self.image_size = image_size
        with torch.device("meta"):
            self.trunk = Dinov2(checkpoint.config)
        weights = checkpoint.tensors("dinov2.") or checkpoint.tensors()
        used = {name: weights[name] for name in self.trunk.state_dict()}
        self.trunk.load_state_dict(used, assign=True)
        self.patch_size: int = checkpoint.config["patch_size"]
        self.name, self.channels = "dino", checkpoint.config["hidden_size"]

    @property
    def taps(self) -> dict[str, FeatureInfo]:
        return {f"{self.name}.patches": FeatureInfo(self.channels, 16)}

    def forward(self, pixels: Tensor) -> Features:
        # Rounded in whole numbers, which an exported graph can do for any size.
        span = self.PIXELS_PER_PATCH * max(max(*pixels.shape[2:]), self.image_size)
        rows, columns = (
            max(1, (2 * side * self.image_size + span) // (2 * span)) for side in pixels.shape[2:]
        )
        size = (rows * self.patch_size, columns * self.patch_size)
        shrunk = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        patches = self.trunk(shrunk)[:, 1:]
        return dict.fromkeys(self.taps, patches.unflatten(1, (rows, columns)).permute(0, 3, 1, 2))


Encoder = Sam2Encoder | Dinov2Encoder | ConvEncoder | StagedEncoder
MakeEncoder = Callable[[Pretrained, int, int], Encoder]

ENCODERS: dict[str, MakeEncoder] = {
    "sam2": Sam2Encoder,
    "sam2_video": Sam2Encoder,
    "dinov2": Dinov2Encoder,
    MODEL_TYPE: ConvEncoder.load,
    **dict.fromkeys(BACKBONES, StagedEncoder),
}
"""The encoder for each `model_type`, or timm `architecture`, that a config.json may state."""


class FrozenEncoder(nn.Module):
    """One or more pretrained encoders side by side. Nothing in it is trained or saved.

    With none, or with one that trains as a whole, it returns the normalised `pixels`.
    """

    def __init__(
        self,
        names: Sequence[str],
        image_size: int,
        trained_stages: int = 0,
        pins: Mapping[str, Pin] | None = None,
    ) -> None:
        super().__init__()
        self.checkpoints = Pretrained.named(*names, pins=pins)
        members = [
            _encoder_for(checkpoint)(checkpoint, image_size, trained_stages)
            for checkpoint in self.checkpoints
        ]
        kinds = [type(member) for member in members]
        if (
            trained_stages
            and kinds != [StagedEncoder]
            and (kinds, trained_stages) != ([ConvEncoder], 4)
        ):
            raise UsageError(
                "trained_stages needs a single encoder: a ResNet, a Swin, "
                "or with the value 4 that of the fast model."
            )
        dinos = [member for member in members if isinstance(member, Dinov2Encoder)]
        for number, further in enumerate(dinos[1:], start=2):
            further.name = f"dino{number}"
        self.image_size, self.trained_stages = image_size, trained_stages
        self.members = nn.ModuleList(members)
        self.taps = {name: info for member in members for name, info in member.taps.items()}
        self.repeats_map_names = len(self.taps) < sum(len(member.taps) for member in members)
        self.mean = nn.Buffer(torch.tensor(MEAN), persistent=False)
        self.std = nn.Buffer(torch.tensor(STD), persistent=False)
        self.requires_grad_(False).eval()

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each checkpoint's weights, by name."""
        return {checkpoint.name: checkpoint.sha256 for checkpoint in self.checkpoints}

    @property
    def revisions(self) -> dict[str, str]:
        """The commit of each checkpoint that came from the Hub, by name."""
        return {each.name: each.revision for each in self.checkpoints if each.revision}

    @property
    def sam_checkpoint(self) -> Pretrained | None:
        """The checkpoint that also holds SAM's mask decoder, if there is one."""
        return next((c for c in self.checkpoints if "mask_decoder_config" in c.config), None)

    def round_weights(self) -> None:
        """Round the linear layers to bfloat16 once, as mixed precision would for each image."""
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                layer.bfloat16()

    def trained(self) -> nn.Module:
        """Return the stages that were left out, for a network to own. They add their maps."""
        first = self.members[0]
        if self.trained_stages and isinstance(first, StagedEncoder):
            return first.last_stages()
        if self.trained_stages and isinstance(first, ConvEncoder):
            return TrainedConv(first, self.checkpoints[0])
        return nn.Identity()

    @torch.no_grad()
    def forward(self, images: Tensor) -> Features:
        """Encode (B, H, W, 3) uint8 RGB images whose sides are multiples of 32."""
        pixels = self.normalised(images)
        if self.trained_stages and isinstance(self.members[0], ConvEncoder):
            return {"pixels": pixels}
        features = {name: maps for member in self.members for name, maps in member(pixels).items()}
        return features or {"pixels": pixels}

    def normalised(self, images: Tensor) -> Tensor:
        # Broadcasting over whole rows is several times as fast as over three channels.
        scale, shift = (
            x.repeat(images.shape[2]) for x in (1 / (255 * self.std), self.mean / self.std)
        )
        return (images.flatten(2).float() * scale - shift).view(images.shape).permute(0, 3, 1, 2)


def _encoder_for(checkpoint: Pretrained) -> MakeEncoder:
    kind = checkpoint.config.get("model_type") or checkpoint.config.get("architecture")
    if kind not in ENCODERS:
        raise UsageError(
            f"{checkpoint.name} is a {kind} model. Encoders may be: {', '.join(ENCODERS)}."
        )
    return ENCODERS[kind]


def _pointwise(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Make a 1x1 convolution's weights into a layer over the last dimension."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.load_state_dict({"weight": weight.flatten(1), "bias": bias}, assign=True)
    return layer


def _chained(first: nn.Linear, second: nn.Linear) -> nn.Linear:
    return _pointwise(second.weight @ first.weight, second(first.bias))
