"""The method `rcnn`: Mask R-CNN or UDOS, as the settings say, with GGN's regions if asked."""

from typing import Any

from owseg.methods.ggn.affinity import Affinity, AffinityConfig
from owseg.methods.ggn.interleaving import WithRegions, WithRegionsObjective
from owseg.methods.mask_rcnn.model import MaskRcnn
from owseg.methods.mask_rcnn.objective import MaskRcnnObjective
from owseg.methods.udos.config import RcnnConfig
from owseg.methods.udos.model import Udos
from owseg.methods.udos.objective import UdosObjective
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.network import Network
from owseg.nn.objective import Objective


def build_rcnn(config: RcnnConfig, encoder: FrozenEncoder) -> Network:
    detector = (Udos if config.grouping or config.refinement else MaskRcnn)(config, encoder)
    if not config.regions:
        return detector
    affinity = AffinityConfig.model_validate({"width": config.affinity_width})
    return WithRegions(detector, Affinity(affinity, encoder))


def rcnn_objective(network: Any) -> Objective[Any]:
    if isinstance(network, WithRegions):
        return WithRegionsObjective(network, rcnn_objective(network.detector))
    return UdosObjective(network) if network.config.refinement else MaskRcnnObjective(network)
