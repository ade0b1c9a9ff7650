"""Fitting the finished photos as examples, one short step at a time."""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from zipfile import BadZipFile

from owseg.app.history import labels_of
from owseg.app.project import Project
from owseg.core.errors import InputError
from owseg.core.files import replacing
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.datasets.media import stamp_of
from owseg.inference.encoded_image import EncodedImage
from owseg.inference.examples.described import DescribedMasks, ExamplePhoto
from owseg.inference.examples.fitted import Examples, photos_to_fit

CACHE = ".cache"

Encoder = Callable[[int], tuple[EncodedImage, DescribedMasks]]
"""Returns the features and the described proposals of the photo with an id."""


@dataclass(frozen=True)
class Fit:
    """What the finished photos teach.

    Attributes:
        version: the project's `labels_version` that it was made for.
        examples: none until an object is labelled. Their names are class ids, or empty for none.
    """

    version: int = -1
    photos: int = 0
    examples: Examples | None = None


class Teacher:
    """Keeps `fit` up to date. One thread calls `step`, and any may read `fit`.

    The descriptors of the examples are cached in the project, so a restart encodes none again.
    """

    def __init__(self, project: Project, model_digest: str, encode: Encoder) -> None:
        self.fit = Fit()
        self._project, self._encode = project, encode
        self._model = f"{version('owseg')} {model_digest or secrets.token_hex()}"
        self._version = self.fit.version
        self._chosen: list[tuple[int, int]] = []
        self._examples: dict[tuple[int, int], ExamplePhoto | None] = {}
        self._files: dict[int, tuple[Path, Path]] = {}

    def step(self, wanted: int) -> None:
        """Describe one more example or, once all are described, fit them as version `wanted`."""
        if wanted != self._version:
            finished = self._project.finished()
            names = [[_name(each) for each in classes] for _, _, classes in finished]
            self._chosen = [finished[i][:2] for i in photos_to_fit(names)] if finished else []
            self._version = wanted
        if missing := [each for each in self._chosen if each not in self._examples]:
            try:
                self._examples[missing[0]] = self._describe(missing[0][0])
            except InputError as error:
                self._examples[missing[0]] = None
                log.warning(f"{error} It is no example for now.")
            return
        self._examples = {each: self._examples[each] for each in self._chosen}
        photos = [each for each in self._examples.values() if each]
        can_fit = any(each.labels for each in photos) and any(each.proposals for each in photos)
        self.fit = Fit(wanted, len(photos), Examples.fit(photos) if can_fit else None)
        self._prune()

    def _describe(self, photo: int) -> ExamplePhoto:
        file, present = self._project.file(photo), labels_of(self._project, photo).values()
        assert file.size is not None
        kept = [label for label in present if label.is_accepted and not label.is_crowd]
        masks = Masks(tuple(label.counts for label in kept), file.size)
        labels = Instances.from_masks(masks, categories=[_name(each.class_id) for each in kept])
        key = f"{self._model} {photo} {stamp_of(file.path)}".encode()
        paths = self._files[photo] = self._path(key), self._path(key, b"labels", *masks.counts)
        proposals, described = map(_read, paths)
        if proposals is None or described is None:
            image, proposals = self._encode(photo)
            described = image.described(labels)
            for path, content in zip(paths, (proposals, described), strict=True):
                with suppress(OSError), replacing(path) as scratch:
                    scratch.write_bytes(content.to_bytes())
        # A crowd holds objects without labels, so a mask there is no example of an unwanted one.
        crowds = Masks(tuple(label.counts for label in present if label.is_crowd), file.size)
        proposals = proposals[proposals.instances.masks.share_inside(crowds.union())[:, 0] < 0.5]
        return ExamplePhoto(proposals, replace(described, instances=labels), is_complete=True)

    def _path(self, *parts: bytes) -> Path:
        return self._project.folder / CACHE / f"{hashlib.sha256(b' '.join(parts)).hexdigest()}.npz"

    def _prune(self) -> None:
        self._files = {photo: self._files[photo] for photo, _ in self._chosen}
        used = {path for paths in self._files.values() for path in paths}
        for path in (self._project.folder / CACHE).glob(f"{'[0-9a-f]' * 64}.npz"):
            if path not in used:
                path.unlink(missing_ok=True)


def _name(class_id: int | None) -> str:
    return str(class_id or "")


def _read(path: Path) -> DescribedMasks | None:
    try:
        return DescribedMasks.from_bytes(path.read_bytes())
    except (OSError, ValueError, EOFError, BadZipFile):
        return None
