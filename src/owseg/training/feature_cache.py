"""The frozen encoder's output, kept on disk so that only the first epoch pays for it."""

import hashlib
import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from owseg.core.files import replacing
from owseg.core.images import network_input
from owseg.core.sample import Sample
from owseg.nn.encoders import FrozenEncoder
from owseg.nn.network import NetworkConfig
from owseg.nn.precision import has_fast_bfloat16, reduced_precision
from owseg.nn.taps import Features

LAYOUT_VERSION = 1
"""Raise it when an encoder's maps, or how images are prepared for it, change."""

SPARE_BYTES = 2 * 10**9
"""The cache never takes the last of a disk, which checkpoints need."""


class FeatureCache:
    """Features by image content, encoder weights and image size, so that none is ever stale.

    Images that do not fit within `gigabytes` are encoded each time that they are needed.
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
        self._room = min(gigabytes * 10**9 - used, shutil.disk_usage(root).free - SPARE_BYTES)
        self._encoder, self._sizing, self._device = encoder, config.sizing, device

    def fill(self, sample: Sample) -> None:
        """Encode and store a sample, unless it is stored or there is no room."""
        if self._room > 0 and not self._path(sample, False).exists():
            self.features(sample)

    def features(self, sample: Sample, is_flipped: bool = False) -> Features:
        """Give a sample's features, rounded to float16 whether they are stored or not."""
        path = self._path(sample, is_flipped)
        if path.exists():
            stored = load_file(path)
        else:
            stored = self._encode(sample, is_flipped)
            self._room -= sum(maps.nbytes for maps in stored.values())
            if self._room >= 0:
                with replacing(path) as scratch:
                    save_file(stored, scratch)
        return {name: m.to(self._device).float().permute(0, 3, 1, 2) for name, m in stored.items()}

    def _encode(self, sample: Sample, is_flipped: bool) -> Features:
        pixels = torch.from_numpy(
            network_input(sample.photo(), self._sizing.training_side(sample.size))
        )
        pixels = pixels.flip(1) if is_flipped else pixels
        with reduced_precision(self._device, has_fast_bfloat16(self._device)):
            features = self._encoder(pixels.to(self._device))
        return {
            name: m.permute(0, 2, 3, 1).half().contiguous().cpu() for name, m in features.items()
        }

    def _path(self, sample: Sample, is_flipped: bool) -> Path:
        return self._folder / f"{sample.photo_key()}{'-flipped' * is_flipped}.safetensors"
