"""The frozen encoder's output, kept on disk so that only the first epoch pays for it."""

import hashlib
import json
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from owseg.core.distributed import world_size
from owseg.core.images import network_input
from owseg.core.sample import Sample
from owseg.core.storage.files import replacing
from owseg.nn.config import NetworkConfig
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.precision import as_float32, has_fast_bfloat16, reduced_precision, upload
from owseg.training.data.int8_encoder import Int8Encoder

LAYOUT_VERSION = 2
"""Raise it when an encoder's maps, or how images are prepared for it, change."""

SPARE_BYTES = 2 * 10**9
"""The cache never takes the last of a disk, which checkpoints need."""

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class FeatureFiles:
    """The side of the cache that needs no encoder, and so can go to the loader's workers."""

    folder: Path
    config: NetworkConfig
    _keys: dict[Path | None, str] = field(default_factory=dict)

    def path(self, sample: Sample, is_flipped: bool, zoom: float = 1) -> Path:
        if sample.path not in self._keys:
            self._keys[sample.path] = sample.photo_key()
        suffix = ("-flipped" if is_flipped else "") + (f"-{zoom}" if zoom != 1 else "")
        return self.folder / f"{self._keys[sample.path]}{suffix}.safetensors"

    def read(self, path: Path) -> Features | None:
        """Return the (1, h, w, C) float16 maps in a file, unless it is missing or damaged."""
        try:
            return load_file(path)
        except (FileNotFoundError, SafetensorError):
            return None

    def pixels(self, sample: Sample, is_flipped: bool, zoom: float = 1) -> Pixels:
        """Return the input that a sample's features are of."""
        pixels = network_input(sample.photo(), zoom * self.config.training_side(sample.size))
        return pixels[:, ::-1].copy() if is_flipped else pixels


class FeatureCache:
    """Features by image content, encoder weights and image size, so that none is ever stale.

    Images that do not fit within `gigabytes` are encoded each time that they are needed. All
    features are rounded to float16, so that storing them changes nothing. The maps that are named
    in `unread` are stored for other networks, but not handed out.
    """

    def __init__(
        self,
        root: Path,
        gigabytes: float,
        encoder: FrozenEncoder | Int8Encoder,
        config: NetworkConfig,
        device: torch.device,
        unread: Collection[str] = (),
    ) -> None:
        shaping = {"short_side", "trained_stages", "dinov2_zoom"}
        others = config.model_dump(include=shaping, exclude_defaults=True)
        hashes = list(encoder.hashes.values())
        identity = json.dumps([LAYOUT_VERSION, hashes, config.image_size, *others.items()])
        self.files = FeatureFiles(root / hashlib.sha256(identity.encode()).hexdigest()[:16], config)
        self.files.folder.mkdir(parents=True, exist_ok=True)
        used = sum(file.stat().st_size for file in root.glob("*/*.safetensors"))
        room = min(gigabytes * 10**9 - used, shutil.disk_usage(root).free - SPARE_BYTES)
        self._room = room / world_size()
        self._encoder, self.device, self._unread = encoder, device, unread

    def fill(self, sample: Sample) -> None:
        """Encode and store a sample, unless it is stored or there is no room."""
        if self._room > 0 and not self.files.path(sample, False).exists():
            self.features(sample)

    def features(self, sample: Sample, is_flipped: bool = False) -> Features:
        path = self.files.path(sample, is_flipped)
        if stored := self.files.read(path):
            return as_float32(self.unpacked(stored))
        return as_float32(self.encode([self.files.pixels(sample, is_flipped)], [path])[0])

    def encode(self, inputs: Sequence[Pixels], paths: Sequence[Path | None] = ()) -> list[Features]:
        """Encode inputs, and store each that has a path while there is room."""
        # A CPU gains nothing from a batch, and an image's features there never depend on others.
        if self.device.type == "cpu":
            batches = [[pixels] for pixels in inputs]
        else:
            batches = [list(alike) for _, alike in groupby(inputs, np.shape)]
        encoded = [packed for batch in batches for packed in self._packed(batch)]
        for packed, path in zip(encoded, paths, strict=False):
            self._room -= sum(maps.nbytes for maps in packed.values()) if path else 0
            if path and self._room >= 0:
                with replacing(path) as scratch:
                    save_file({name: maps.cpu() for name, maps in packed.items()}, scratch)
        return [self.unpacked(packed) for packed in encoded]

    def unpacked(self, packed: Features) -> Features:
        """Turn what a file holds into (1, C, h, w) float16 maps on the device."""
        return {
            name: upload(maps, self.device).permute(0, 3, 1, 2)
            for name, maps in packed.items()
            if name not in self._unread
        }

    def _packed(self, batch: list[Pixels]) -> list[Features]:
        images = upload(torch.from_numpy(np.stack(batch)), self.device)
        with reduced_precision(self.device, has_fast_bfloat16(self.device)):
            features = self._encoder(images)
        packed = {name: m.permute(0, 2, 3, 1).half().contiguous() for name, m in features.items()}
        return [{name: m[i : i + 1] for name, m in packed.items()} for i in range(len(batch))]


def remove_cache(root: Path) -> None:
    """Delete a cache's own files, which are named by hashes, and the folders that this empties."""
    digit = "[0-9a-f]"
    for path in root.glob(f"{digit * 16}/{digit * 64}*.safetensors"):
        path.unlink()
    for folder in (*root.glob(digit * 16), root):
        with suppress(OSError):
            folder.rmdir()
