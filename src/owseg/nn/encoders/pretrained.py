"""Frozen pretrained networks, fetched from the Hugging Face Hub. Only `tensors` needs torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from owseg.core.errors import is_out_of_memory, unreadable
from owseg.core.storage.files import cached_sha256
from owseg.core.storage.hub import Pin, download_again, fetch, revision_of

if TYPE_CHECKING:
    from torch import Tensor

FILES = ("config.json", "model.safetensors")


@dataclass(frozen=True)
class Pretrained:
    """A transformers or timm checkpoint on disk, and the name that it was asked for by."""

    name: str
    folder: Path

    def __post_init__(self) -> None:
        for file in (self.folder / name for name in FILES):
            try:
                if file.suffix == ".json":
                    json.loads(file.read_bytes())
                else:
                    safe_open(file, "np")
            except (ValueError, SafetensorError) as error:
                if is_out_of_memory(error):
                    raise unreadable(file, error) from error
                download_again(self.name, file, str(error))

    @classmethod
    def named(cls, *names: str, pins: Mapping[str, Pin] | None = None) -> list["Pretrained"]:
        """Find checkpoints, each by its Hub name or the folder that holds it."""
        return list(map(cls, names, fetch(names, FILES, pins)))

    @property
    def revision(self) -> str | None:
        """Its commit on the Hub, unless it is a local folder."""
        return revision_of(self.name, self.folder)

    @cached_property
    def config(self) -> dict[str, Any]:
        config: dict[str, Any] = json.loads((self.folder / "config.json").read_bytes())
        return config

    @cached_property
    def sha256(self) -> str:
        return cached_sha256(self.folder / "model.safetensors")

    def keys(self) -> set[str]:
        with safe_open(self.folder / "model.safetensors", "np") as file:
            return set(file.keys())

    def tensors(self, prefix: str = "") -> dict[str, "Tensor"]:
        """Read the tensors whose names start with `prefix`, named without it, in float32."""
        with safe_open(self.folder / "model.safetensors", "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name).float() for name in names}
