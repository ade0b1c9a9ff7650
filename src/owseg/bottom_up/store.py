"""Part masks on disk, in a file for each image."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from owseg.bottom_up.sources import SAM, PartSource
from owseg.core.distributed import check_same_job, shard, together
from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.parallel import in_parallel
from owseg.core.progress import track
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.files import replacing
from owseg.core.storage.layout import STORE
from owseg.formats.records import read_json, reading

FORMAT_VERSION = 1


@dataclass(frozen=True)
class PartStore:
    """A source's parts under `folder`. They are keyed by image content and settings."""

    folder: Path
    source: PartSource

    @property
    def home(self) -> Path:
        return self.folder / STORE / f"{self.source.name}-{self.source.key}"

    def fill(
        self, samples: Sequence[Sample], dataset: Dataset, workers: int | None = None
    ) -> dict[str, InputError]:
        """Store the parts that are not stored yet, and return each unreadable image's error, by id.

        Args:
            samples: those of `dataset` that need parts.
            dataset: all the images that a file of parts may refer to.
            workers: how many processes to use. By default one for each core.
        """
        check_same_job(
            [self.source.key, *(each.id for each in samples)], "the same photos and parts"
        )
        shares = together(lambda: self._fill(shard(samples), dataset, workers))
        failed = {key: error for share in shares for key, error in share.items()}
        return {sample.id: failed[sample.id] for sample in samples if sample.id in failed}

    def _fill(
        self, samples: Sequence[Sample], dataset: Dataset, workers: int | None
    ) -> dict[str, InputError]:
        lacking = [sample for sample in samples if not self._holds(sample)]
        if not lacking:
            return {}
        results: Iterator[InputError | None]
        if self.source.file:
            given = self.source.read(dataset)
            results = (
                self._make(sample, given[sample.id]) for sample in track(lacking, "Storing parts")
            )
        else:
            workers = 1 if self.source.model else workers  # A model has its own threads.
            results = in_parallel(self._make, lacking, workers, "Making parts")
        outcomes = zip(lacking, results, strict=True)
        return {sample.id: error for sample, error in outcomes if error}

    def read(self, sample: Sample) -> Instances:
        """Return a sample's best `part_limit` parts, best first."""
        path, limit = self._path(sample), self.source.settings.part_limit
        stored = read_json(path)
        with reading(path, "its parts"):
            if stored["format_version"] > FORMAT_VERSION:
                raise ValueError("a newer owseg wrote them, so upgrade this one")
            if tuple(stored["size"]) != sample.size:
                raise ValueError(f"they are for another size than is stated for {sample.path}")
            masks = Masks(tuple(each.encode() for each in stored["counts"][:limit]), sample.size)
            boxes = np.array(stored["boxes"][:limit], np.float64).reshape(-1, 4)
            return Instances(masks, boxes, np.array(stored["scores"][:limit], np.float64))

    def _make(self, sample: Sample, given: Instances | None = None) -> InputError | None:
        try:
            parts = self.source.compute(sample) if given is None else given
            path = self._path(sample)
        except InputError as error:
            return error
        assert parts.scores is not None
        content = {
            "format_version": FORMAT_VERSION,
            "size": sample.size,
            "scores": parts.scores.round(8).tolist(),
            "boxes": parts.boxes.astype(int).tolist(),
            "counts": [counts.decode() for counts in parts.masks.counts],
        }
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(content), encoding="utf-8")
        return None

    def _holds(self, sample: Sample) -> bool:
        try:
            return self._path(sample).exists()
        except InputError:
            return False

    def _path(self, sample: Sample) -> Path:
        try:
            key = sample.photo_key()
        except OSError as error:
            raise InputError(f"{sample.path} cannot be read: {error.strerror}.") from error
        if self.source.file:  # It may give different parts to two copies of one photo.
            key = hashlib.sha256(json.dumps([key, sample.id, sample.names]).encode()).hexdigest()
        elif self.source.name == SAM:
            key = hashlib.sha256(key.encode() + sample.objects.masks.union().counts[0]).hexdigest()
        return self.home / key[:2] / f"{key}.json"
