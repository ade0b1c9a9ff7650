"""The methods. Each is a config, a network and an objective, and one line of `METHODS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from owseg.methods.ggn.affinity import Affinity, AffinityConfig, AffinityObjective
from owseg.methods.ggn.interleaving import build_udos, udos_objective
from owseg.methods.mask2former.config import Mask2FormerConfig
from owseg.methods.mask2former.model import Mask2Former
from owseg.methods.mask2former.objective import Mask2FormerObjective
from owseg.methods.mask_rcnn.config import MaskRcnnConfig
from owseg.methods.mask_rcnn.model import MaskRcnn
from owseg.methods.mask_rcnn.objective import MaskRcnnObjective
from owseg.methods.owsegnet.config import OwsegNetConfig
from owseg.methods.owsegnet.model import build_owsegnet
from owseg.methods.owsegnet.objective import OwsegNetObjective
from owseg.methods.ssn import Ssn, SsnConfig, SsnObjective
from owseg.methods.tois.config import ToisConfig
from owseg.methods.tois.model import Tois
from owseg.methods.tois.objective import ToisObjective
from owseg.methods.udos.config import UdosConfig
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network
from owseg.nn.objective import Objective


@dataclass(frozen=True)
class Method:
    """What the loop and the runner need of a method.

    Attributes:
        config: its settings.
        network: builds the network from them, on an encoder.
        objective: wraps the network in a module that maps a `Batch` to named losses.
    """

    config: type[NetworkConfig]
    network: Callable[[Any, FrozenEncoder], Network]
    objective: Callable[[Any], Objective[Any]]


METHODS = {
    "owsegnet": Method(OwsegNetConfig, build_owsegnet, OwsegNetObjective),
    "udos": Method(UdosConfig, build_udos, udos_objective),
    "tois": Method(ToisConfig, Tois, ToisObjective),
    "maskrcnn": Method(MaskRcnnConfig, MaskRcnn, MaskRcnnObjective),
    "mask2former": Method(Mask2FormerConfig, Mask2Former, Mask2FormerObjective),
    "affinity": Method(AffinityConfig, Affinity, AffinityObjective),
    "ssn": Method(SsnConfig, Ssn, SsnObjective),
}
