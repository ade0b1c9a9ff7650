"""What test_on_a_device.py runs in the pretend device's process, which must import it by name."""

from unittest.mock import patch

import torch

import owseg
from owseg.nn.encoders.frozen import FrozenEncoder
from pretend_device import pretend_device


def train(kind, *arguments, **options):
    with pretend_device(kind) as costs:
        return owseg.train(*arguments, device=kind, **options), costs.take()


def predict(kind, folder, photos, precision):
    with pretend_device(kind) as costs:
        model = owseg.load(folder, device=kind, precision=precision)
        costs.take()
        found = model.predict_batch(photos, proposals=5)
        image = model.encode(photos[0])
        image.objects()
        image.stages()
        image.describe(found[0])
        return found, costs.take()


def convolution_precisions(folder, photo, precision):
    """Return cuDNN's float32 setting before, during and after a prediction."""
    setting, forward = torch.backends.cudnn.conv, FrozenEncoder.forward
    seen = [setting.fp32_precision]

    def watched(encoder, images):
        seen.append(setting.fp32_precision)
        return forward(encoder, images)

    with pretend_device("cuda"), patch.object(FrozenEncoder, "forward", watched):
        owseg.load(folder, device="cuda", precision=precision).predict(photo, proposals=1)
    return [*seen, setting.fp32_precision]


def with_a_planted_mix(job, *arguments, **options):
    """Run a job with an encoder that makes a tensor without naming its device."""
    forward = FrozenEncoder.forward

    def careless(encoder, images):
        return {name: maps + torch.zeros(1) for name, maps in forward(encoder, images).items()}

    with patch.object(FrozenEncoder, "forward", careless):
        return job(*arguments, **options)


def costs_of(kind, statement):
    """Return the kernels and waits of a statement about `x` on the device and `host` on the CPU."""
    with pretend_device(kind) as costs:
        names = {"torch": torch, "x": torch.arange(4.0, device=kind), "host": torch.ones(4)}
        costs.take()
        exec(statement, names)
        return costs.kernels.total(), costs.waits.total()
