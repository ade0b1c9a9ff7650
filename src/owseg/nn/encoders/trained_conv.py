"""Our convolutional encoder while it trains: a network owns it, and gives it back at the end."""

from copy import deepcopy

from torch import Tensor, nn

from owseg.nn.encoders.conv import ConvEncoder
from owseg.nn.encoders.pretrained import Pretrained
from owseg.nn.features import Features

SAM = "facebook/sam2.1-hiera-tiny"


class TrainedConv(nn.Module):
    """Adds the encoder's maps to the normalised `pixels`.

    Attributes:
        imitates: the SAM checkpoint whose maps it gives, and whose decoder it comes with.
    """

    def __init__(self, encoder: ConvEncoder, checkpoint: Pretrained) -> None:
        super().__init__()
        self.encoder = deepcopy(encoder).requires_grad_()
        self.imitates: str = checkpoint.config.get("imitates", SAM)

    def forward(self, features: dict[str, Tensor]) -> Features:
        return features | self.encoder(features["pixels"])
