"""The `load` function."""

import hashlib
from collections.abc import Mapping
from typing import Any

from owseg.core.errors import UsageError
from owseg.core.files import sha256_of
from owseg.core.images import PathLike
from owseg.inference.model import Model
from owseg.inference.model_folder import WEIGHTS, find_model, read_record


def load(
    model: PathLike | None = None,
    *,
    device: str | None = None,
    precision: str = "auto",
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Load a model. Its frozen encoders are downloaded the first time.

    Args:
        model: a shipped model's name, a model or run folder, or a Hugging Face Hub id.
        device: a torch device. By default a GPU if there is one.
        precision: `float32`, `bfloat16`, or `auto` for bfloat16 where the hardware has it.
        settings: changes to the stored settings, such as `{"grouping": False}`.
    """
    folder = find_model(model)
    record = read_record(folder)

    # Only now, so that a wrong name is reported before torch has taken seconds to load.
    from owseg.inference.torch_runner import TorchRunner, open_network
    from owseg.nn.precision import pick_device

    target = pick_device(device)
    config, encoder, network = open_network(folder, record, settings or {})
    runner = TorchRunner(encoder, network, target, precision)
    content = sha256_of(folder / WEIGHTS) + config.model_dump_json()
    name, digest = folder.resolve().name, hashlib.sha256(content.encode()).hexdigest()
    return Model(name, config.sizing, config.demote_repeats, runner, f"{name} {digest[:12]}")


def as_model(
    model: Model | PathLike | None, device: str | None, settings: Mapping[str, Any] | None
) -> Model:
    """Load `model` unless it is loaded already."""
    if not isinstance(model, Model):
        return load(model, device=device, settings=settings)
    if device or settings:
        raise UsageError("The model is already loaded. Give its device and settings to `load`.")
    return model
