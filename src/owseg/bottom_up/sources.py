"""Where part masks come from: an algorithm, a model, or a COCO file."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from owseg.bottom_up.grid import grid
from owseg.bottom_up.mcg import mcg
from owseg.bottom_up.selective_search import selective_search
from owseg.bottom_up.settings import PartSettings
from owseg.core.errors import UsageError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.files import sha256_of
from owseg.core.types import PathLike
from owseg.datasets.results import read_results


@dataclass(frozen=True)
class Algorithm:
    """A way to make parts from a photo alone.

    Attributes:
        run: returns a photo's parts, best first.
        reads: the settings that it depends on.
        revision: raise it when the masks change, so that stored ones are made again.
    """

    run: Callable[[Image.Image, PartSettings], Masks]
    reads: tuple[str, ...]
    revision: int


_AREAS = ("part_min_area", "part_max_area")

ALGORITHMS = {
    "selective-search": Algorithm(selective_search, (*_AREAS, "part_scales"), 1),
    "mcg": Algorithm(mcg, _AREAS, 1),
    "grid": Algorithm(grid, ("part_cell",), 1),
}

SAM = "sam"
"""The source that looks for what a sample's annotations leave out, and so depends on them."""


@dataclass(frozen=True)
class PartSource:
    """An algorithm with its settings, a model, or a file.

    Attributes:
        name: the algorithm's, `sam`, `model` or `file`.
        key: a hash of all that decides the parts, besides the image.
        file: the COCO file, if it is one.
        model: returns a sample's masks, best first, if it is one.
    """

    name: str
    key: str
    settings: PartSettings
    file: Path | None = None
    model: Callable[[Sample], Masks] | None = None

    @classmethod
    def named(cls, source: PathLike, settings: PartSettings) -> "PartSource":
        if isinstance(source, str) and source in ALGORITHMS:
            algorithm = ALGORITHMS[source]
            identity = [algorithm.revision, *(getattr(settings, key) for key in algorithm.reads)]
            key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
            return cls(source, key[:16], settings)
        file = Path(source).expanduser()
        if not file.is_file():
            names = ", ".join([*ALGORITHMS, SAM])
            raise UsageError(f"{source} is neither a COCO file nor a source of parts: {names}.")
        return cls("file", sha256_of(file)[:16], settings, file)

    def compute(self, sample: Sample) -> Instances:
        """Run the algorithm or model on a sample's photo."""
        if self.model:
            return _scored_by_rank(self.model(sample))
        return _scored_by_rank(ALGORITHMS[self.name].run(sample.photo(), self.settings))

    def read(self, dataset: Dataset) -> dict[str, Instances]:
        """Read the file's masks for each of a dataset's images, by its id."""
        assert self.file is not None
        results = read_results(self.file, dataset, skip_other_images=True)
        if not results.has_masks:
            raise UsageError(f"{self.file} holds boxes alone, and parts must be masks.")
        ranked = (each.ranked().masks for each in results.predictions)
        return {
            sample.id: _scored_by_rank(masks[masks.areas() > 0])
            for sample, masks in zip(dataset.samples, ranked, strict=True)
        }


def _scored_by_rank(masks: Masks) -> Instances:
    return Instances.from_masks(masks, scores=1 / np.arange(1, len(masks) + 1))
