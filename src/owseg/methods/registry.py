"""The methods. Each is a config, a network and an objective, and one line of `METHODS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from owseg.methods.ggn.affinity import Affinity, AffinityConfig, AffinityObjective
from owseg.methods.owsegnet.config import UdosConfig
from owseg.methods.owsegnet.model import build_udos
from owseg.methods.owsegnet.objective import UdosObjective
from owseg.methods.rcnn import build_rcnn, rcnn_objective
from owseg.methods.ssn import Ssn, SsnConfig, SsnObjective
from owseg.methods.tois.config import ToisConfig
from owseg.methods.tois.model import Tois
from owseg.methods.tois.objective import ToisObjective
from owseg.methods.udos.config import RcnnConfig
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network
from owseg.nn.objective import Objective


@dataclass(frozen=True)
class Method:
    """A method's three parts.

    Attributes:
        config: its settings.
        network: builds the network from them, on an encoder.
        objective: wraps the network in a module that maps a `Batch` to named losses.
    """

    config: type[NetworkConfig]
    network: Callable[[Any, FrozenEncoder], Network]
    objective: Callable[[Any], Objective[Any]]


METHODS = {
    "udos": Method(UdosConfig, build_udos, UdosObjective),
    "rcnn": Method(RcnnConfig, build_rcnn, rcnn_objective),
    "tois": Method(ToisConfig, Tois, ToisObjective),
    "affinity": Method(AffinityConfig, Affinity, AffinityObjective),
    "ssn": Method(SsnConfig, Ssn, SsnObjective),
}
