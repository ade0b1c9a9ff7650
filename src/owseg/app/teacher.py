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
from owseg.app.project import PhotoFile, Project
from owseg.core.errors import InputError
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import log
from owseg.core.storage.files import replacing
from owseg.datasets.media import stamp_of
from owseg.inference.encoded_image import EncodedImage
from owseg.naming.described import DescribedMasks, ExamplePhoto, described
from owseg.naming.fitted import MOST_PHOTOS, Examples, photos_to_fit

CACHE = ".cache"
CACHED_FILES = f"[0-9]*-{'[0-9a-f]' * 64}.npz"
MOST_NEW = 5
"""How many photos that were just finished or edited always become examples."""

Encoder = Callable[[int], tuple[EncodedImage, DescribedMasks]]
"""Returns the features and the described proposals of the photo with an id."""


@dataclass(frozen=True)
class Fit:
    """The examples that were fitted to the finished photos.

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
        self._revisions: dict[int, int] | None = None
        self._chosen: list[tuple[int, int]] = []
        self._examples: dict[tuple[int, int], ExamplePhoto | None] = {}
        self._files: dict[int, tuple[Path, Path]] = {}

    def step(self, wanted: int) -> None:
        """Describe one more example or, once all are described, fit them as version `wanted`."""
        if wanted != self._version:
            self._chosen, self._version = self._choose(), wanted
        if missing := [each for each in self._chosen if each not in self._examples]:
            try:
                self._examples[missing[0]] = self._describe(missing[0][0])
            except InputError as error:
                self._examples[missing[0]] = None
                log.warning(f"{error} It is left out of the examples.")
            return
        self._examples = {each: self._examples[each] for each in self._chosen}
        photos = [each for each in self._examples.values() if each]
        can_fit = any(each.labels and each.proposals for each in photos)
        self.fit = Fit(wanted, len(photos), Examples.fit(photos) if can_fit else None)
        self._prune()

    def _choose(self) -> list[tuple[int, int]]:
        """Return the examples' ids and revisions. Cached photos are preferred, to save encoding."""
        finished = self._project.finished()
        revisions = {photo: revision for photo, revision, _ in finished}
        names = {photo: list(map(_name, classes)) for photo, _, classes in finished}

        def best_of(photos: set[int], most: int) -> set[int]:
            listed = sorted(photos)
            chosen = photos_to_fit([names[each] for each in listed], most) if most > 0 else []
            return {listed[i] for i in chosen}

        before = revisions if self._revisions is None else self._revisions
        new = set([each for each in revisions if revisions[each] != before.get(each)][-MOST_NEW:])
        cached = {int(path.name.partition("-")[0]) for path in self._cached()}
        pool = new | (cached & names.keys())
        shown = {name for photo in pool for name in names[photo]}
        pool |= set({name: p for p in names for name in names[p] if name not in shown}.values())
        pool |= best_of(names.keys() - pool, MOST_PHOTOS - len(pool))
        self._revisions, chosen = revisions, new | best_of(pool - new, MOST_PHOTOS - len(new))
        return [(photo, revisions[photo]) for photo in sorted(chosen)]

    def _describe(self, photo: int) -> ExamplePhoto:
        file, present = self._project.file(photo), labels_of(self._project, photo).values()
        assert file.size is not None
        kept = [label for label in present if label.is_accepted and not label.is_crowd]
        masks = Masks(tuple(label.counts for label in kept), file.size)
        labels = Instances.from_masks(masks, categories=[_name(each.class_id) for each in kept])
        paths = self._files[photo] = self._path(file), self._path(file, b"labels", *masks.counts)
        proposals, labelled = map(_read, paths)
        if proposals is None or labelled is None:
            image, proposals = self._encode(photo)
            labelled = described(image, labels)
            for path, content in zip(paths, (proposals, labelled), strict=True):
                with suppress(OSError), replacing(path) as scratch:
                    scratch.write_bytes(content.to_bytes())
        # A crowd holds objects without labels, so the masks in it must not count as unwanted.
        crowds = Masks(tuple(label.counts for label in present if label.is_crowd), file.size)
        named = replace(labelled, instances=labels)
        return ExamplePhoto(proposals.outside(crowds), named, is_complete=True)

    def _path(self, file: PhotoFile, *parts: bytes) -> Path:
        key = b" ".join([f"{self._model} {stamp_of(file.path)}".encode(), *parts])
        return self._project.folder / CACHE / f"{file.id}-{hashlib.sha256(key).hexdigest()}.npz"

    def _cached(self) -> list[Path]:
        return list((self._project.folder / CACHE).glob(CACHED_FILES))

    def _prune(self) -> None:
        self._files = {photo: self._files[photo] for photo, _ in self._chosen}
        used = {path for paths in self._files.values() for path in paths}
        for path in self._cached():
            if path not in used:
                path.unlink(missing_ok=True)


def _name(class_id: int | None) -> str:
    return str(class_id or "")


def _read(path: Path) -> DescribedMasks | None:
    try:
        return DescribedMasks.from_bytes(path.read_bytes())
    except (OSError, KeyError, ValueError, EOFError, BadZipFile):
        return None
