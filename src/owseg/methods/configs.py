"""The settings of the methods that predict, for code that runs without torch."""

from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask_rcnn.config import MaskRcnnConfig
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.tois.config import ToisConfig
from owseg.methods.udos.config import UdosConfig
from owseg.nn.config import NetworkConfig

CONFIGS: dict[str, type[NetworkConfig]] = {
    "owsegnet": OwsegNetConfig,
    "udos": UdosConfig,
    "tois": ToisConfig,
    "maskrcnn": MaskRcnnConfig,
    "mask2former": Mask2FormerConfig,
}
