"""Scenes on disk: a JPEG and a JSON file of masks for each. They can always be composed again."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from owseg.core.distributed import shard, together
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import track
from owseg.core.sample import Sample
from owseg.core.storage.files import replacing, write_json
from owseg.formats.records import read_json
from owseg.scenes.compose import Scene, compose
from owseg.scenes.library import Library

REVISION = 1
"""Raise it when the scenes change, so that stored ones are composed again."""


@dataclass(frozen=True)
class StoredScene:
    """A `Scene` whose image is a file, like any other sample's."""

    sample: Sample
    parts: Instances
    is_synthetic: bool


@dataclass(frozen=True)
class SceneStore:
    """The first `count` scenes of a training set, in a folder of their own under `root`.

    Attributes:
        digest: a hash of the training set's photos, annotations and parts.
    """

    root: Path
    digest: str
    count: int
    seed: int
    long_side: int
    drawn_share: float

    @cached_property
    def folder(self) -> Path:
        identity = json.dumps([REVISION, self.digest, self.seed, self.long_side, self.drawn_share])
        return self.root / f"scenes-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    def scenes(self, library: Library) -> list[StoredScene]:
        """Compose the scenes that are not stored yet, shared among the processes, and list all."""

        def fill() -> None:
            lacking = [n for n in shard(range(self.count)) if not self._files(n)[1].exists()]
            for number in track(lacking, "Composing scenes") if lacking else ():
                random = np.random.default_rng([self.seed, number])
                self.write(number, compose(library, random, self.long_side, self.drawn_share))

        together(fill)
        return [self._read(number) for number in range(self.count)]

    def write(self, number: int, scene: Scene) -> None:
        image, labels = self._files(number)
        with replacing(image) as scratch:
            scratch.write_bytes(scene.jpeg)
        content = {
            "size": scene.objects.masks.size,
            "objects": [counts.decode() for counts in scene.objects.masks.counts],
            "crowd": scene.objects.is_crowd.tolist(),
            "parts": [counts.decode() for counts in scene.parts.masks.counts],
            "is_synthetic": scene.is_synthetic,
        }
        write_json(labels, content)

    def remove(self) -> None:
        for number in range(self.count):
            for file in reversed(self._files(number)):
                file.unlink(missing_ok=True)
        with suppress(OSError):
            self.folder.rmdir()

    def _read(self, number: int) -> StoredScene:
        image, labels = self._files(number)
        content = read_json(labels)
        size = (content["size"][0], content["size"][1])
        objects, parts = (
            Masks(tuple(counts.encode() for counts in content[key]), size)
            for key in ("objects", "parts")
        )
        annotations = Instances.from_masks(objects, crowd=np.array(content["crowd"], bool))
        sample = Sample(image.name, (image.name,), size, annotations, image)
        return StoredScene(sample, Instances.from_masks(parts), content["is_synthetic"])

    def _files(self, number: int) -> tuple[Path, Path]:
        return self.folder / f"{number}.jpg", self.folder / f"{number}.json"
