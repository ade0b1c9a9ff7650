"""The frozen encoder's output, kept on disk so that only the first epoch pays for it."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from owseg.core.distributed import world_size
from owseg.core.files import replacing
from owseg.core.images import network_input
from owseg.core.sample import Sample
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.nn.features import Features
from owseg.nn.network import NetworkConfig
from owseg.nn.precision import has_fast_bfloat16, reduced_precision

LAYOUT_VERSION = 1
"""Raise it when an encoder's maps, or how images are prepared for it, change."""

SPARE_BYTES = 2 * 10**9
"""The cache never takes the last of a disk, which checkpoints need."""


class FeatureCache:
    """Features by image content, encoder weights and image size, so that none is ever stale.

    Images that do not fit within `gigabytes` are encoded each time that they are needed. All
    features are rounded to float16, so that storing them changes nothing.
    """

    def __init__(
        self,
        root: Path,
        gigabytes: float,
        encoder: FrozenEncoder,
        config: NetworkConfig,
        device: torch.device,
    ) -> None:
        others = config.model_dump(include={"short_side", "trained_stages"}, exclude_defaults=True)
        hashes = list(encoder.hashes.values())
        identity = json.dumps([LAYOUT_VERSION, hashes, config.image_size, *others.items()])
        self._folder = root / hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._folder.mkdir(parents=True, exist_ok=True)
        used = sum(file.stat().st_size for file in root.glob("*/*.safetensors"))
        room = min(gigabytes * 10**9 - used, shutil.disk_usage(root).free - SPARE_BYTES)
        self._room = room / world_size()
        self._encoder, self.config, self.device = encoder, config, device
        self._keys: dict[Path | None, str] = {}

    def fill(self, sample: Sample) -> None:
        """Encode and store a sample, unless it is stored or there is no room."""
        if self._room > 0 and not self._path(sample, False).exists():
            self.features(sample)

    def features(self, sample: Sample, is_flipped: bool = False) -> Features:
        return self.stored(sample, is_flipped) or self.add(
            sample, is_flipped, self.pixels(sample, is_flipped)
        )

    def stored(self, sample: Sample, is_flipped: bool) -> Features | None:
        try:
            return self._unpacked(load_file(self._path(sample, is_flipped)))
        except (FileNotFoundError, SafetensorError):
            return None

    def pixels(self, sample: Sample, is_flipped: bool) -> NDArray[np.uint8]:
        """Give the input that a sample's features are of."""
        pixels = network_input(sample.photo(), self.config.training_side(sample.size))
        return pixels[:, ::-1].copy() if is_flipped else pixels

    def add(self, sample: Sample, is_flipped: bool, pixels: NDArray[np.uint8]) -> Features:
        """Encode a sample's `pixels`, and store the result if there is room."""
        packed = self._packed(pixels)
        self._room -= sum(maps.nbytes for maps in packed.values())
        if self._room >= 0:
            with replacing(self._path(sample, is_flipped)) as scratch:
                save_file(packed, scratch)
        return self._unpacked(packed)

    def encode(self, pixels: NDArray[np.uint8]) -> Features:
        """Encode an input that will not come again."""
        return self._unpacked(self._packed(pixels))

    def _packed(self, pixels: NDArray[np.uint8]) -> Features:
        with reduced_precision(self.device, has_fast_bfloat16(self.device)):
            features = self._encoder(torch.from_numpy(pixels).to(self.device))
        return {name: m.permute(0, 2, 3, 1).half().contiguous() for name, m in features.items()}

    def _unpacked(self, packed: Features) -> Features:
        return {name: m.to(self.device).float().permute(0, 3, 1, 2) for name, m in packed.items()}

    def _path(self, sample: Sample, is_flipped: bool) -> Path:
        if sample.path not in self._keys:
            self._keys[sample.path] = sample.photo_key()
        return self._folder / f"{self._keys[sample.path]}{'-flipped' * is_flipped}.safetensors"
