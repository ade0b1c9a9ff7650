"""Making an ordinary model of a network that trained our convolutional encoder.

Clicks, examples and ONNX Runtime read a model's frozen encoder. So the trained one leaves the
network, and becomes a checkpoint in the model's folder.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path

import torch

from owseg.core.images import network_input
from owseg.core.sample import Sample
from owseg.core.storage.files import replacing, sha256_of
from owseg.inference.model_folder import WEIGHTS, ModelRecord, encoder_folder
from owseg.inference.weights import restore, write_tensors
from owseg.methods.registry import METHODS
from owseg.nn.encoders.conv import PREFIX
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.encoders.trained_conv import TrainedConv
from owseg.nn.network import Network

STAGES = "pyramid.pretrained."
"""The start of the names of the encoder's weights in a network that trains them."""

CALIBRATION_PHOTOS = 24


def with_encoder_frozen(
    folder: Path,
    encoder: FrozenEncoder,
    network: Network,
    record: ModelRecord,
    samples: Sequence[Sample],
) -> tuple[FrozenEncoder, Network, ModelRecord]:
    """Write a network's trained encoder into `folder`, and return the model that reads it there.

    Any other network is returned as it is. Some of `samples` give the encoder's ranges for int8.
    """
    trained = next((each for each in network.modules() if isinstance(each, TrainedConv)), None)
    if trained is None:
        return encoder, network, record
    (initial,), device = encoder.checkpoints, encoder.mean.device
    some = samples[:: -(-len(samples) // CALIBRATION_PHOTOS)]
    inputs = (network_input(each.photo(), network.config.training_side(each.size)) for each in some)
    trained.encoder.calibrate(
        encoder.normalised(torch.tensor(x, device=device)[None]) for x in inputs
    )

    target = folder / encoder_folder(initial.name)
    write_tensors(target / WEIGHTS, initial.tensors() | trained.encoder.state_dict(prefix=PREFIX))
    with replacing(target / "config.json") as scratch:
        shutil.copyfile(initial.folder / "config.json", scratch)
    changes = {
        "settings": record.settings | {"trained_stages": 0},
        "encoders": {initial.name: sha256_of(target / WEIGHTS)},
        "revisions": {},
        "own_encoders": [initial.name],
        "folder": folder,
    }
    record = record.model_copy(update=changes).with_graphs()
    config = network.config.model_copy(update={"trained_stages": 0})
    encoder = config.frozen_encoder(record.pins).to(device)
    heads = METHODS[record.method].network(config, encoder).to(device)
    weights = network.trained_weights()
    restore(heads, {name: weights[name] for name in weights if not name.startswith(STAGES)}, folder)
    return encoder, heads, record
