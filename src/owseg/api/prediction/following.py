"""The objects that `predict` follows: clicks and boxes on a first frame, or a dataset's masks."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.core.errors import InputError, UsageError
from owseg.core.images import size_of
from owseg.core.instances import UNTRACKED, Instances
from owseg.core.masks import Masks
from owseg.core.sample import Dataset
from owseg.core.storage.files import relative_path
from owseg.core.types import PathLike
from owseg.datasets.loading import read_dataset
from owseg.datasets.photo_paths import SamplesByName
from owseg.datasets.sequences import sequences
from owseg.formats.annotations import UNNAMED
from owseg.inference.encoded_image import EncodedImage
from owseg.model import Model
from owseg.tracking.given import check_size

Choice = Instances | PathLike | Sequence[float]

NUMBERS = re.compile(r"[-+\d.\s]+(,[-+\d.\s]+)+")


def stored_choices(follow: Choice | Sequence[Choice] | None, output: Path) -> list[Any] | None:
    """Turn `follow` into JSON for the journal: lists of numbers, paths from `output`, and masks."""
    if follow is None:
        return None
    is_single = isinstance(follow, Instances | str | os.PathLike) or any(
        isinstance(each, int | float | np.number) for each in follow
    )
    return [_stored(each, output) for each in ([follow] if is_single else follow)] or None  # type: ignore[union-attr]


def _stored(choice: Any, output: Path) -> Any:
    if isinstance(choice, Instances):
        names = None if choice.categories is None else choice.categories.tolist()
        counts = [each.decode() for each in choice.masks.counts]
        return {"size": list(choice.masks.size), "counts": counts, "categories": names}
    if isinstance(choice, str | os.PathLike) and not NUMBERS.fullmatch(str(choice)):
        if not Path(choice).exists():
            raise InputError(f"`follow` is {choice}, which is neither a dataset nor a point X,Y.")
        return relative_path(Path(choice).resolve(), output.resolve())
    try:
        numbers = [
            float(each) for each in (choice.split(",") if isinstance(choice, str) else choice)
        ]
    except (TypeError, ValueError):
        numbers = []
    if len(numbers) not in (2, 4):
        raise UsageError(f"`follow` takes a point X,Y or a box X1,Y1,X2,Y2, and not {choice}.")
    return numbers


@dataclass(frozen=True)
class Followed:
    """What to take up in which frame.

    Attributes:
        prompts: the points and boxes, which hold for the first frame of each sequence.
        masks: the drawn objects, by the name of the frame in which each is first labelled.
    """

    prompts: list[list[float]]
    masks: dict[str, list[Instances]]

    def classes(self, model: Model) -> dict[str, int]:
        """Number the names that the objects can have. The first is for any that has none."""
        drawn = [objects for own in self.masks.values() for objects in own]
        names = sorted({name for objects in drawn for name in _names(objects)})
        classes = model.classes if self.prompts else {}
        for name in [UNNAMED, *names] if self.prompts or UNNAMED in names else names:
            classes.setdefault(name, max(classes.values(), default=0) + 1)
        return classes

    def objects(
        self, name: str, photo: Image.Image, is_first: bool, model: Model
    ) -> Instances | None:
        """Return the objects that start in a frame, if any do."""
        found = list(self.masks.get(name, ()))
        if is_first and self.prompts:
            image = model.encode(photo)
            found += [_prompted(image, numbers, name) for numbers in self.prompts]
        for objects in found:
            check_size(objects, size_of(photo))
        if not found:
            return None
        masks = sum((each.masks for each in found[1:]), found[0].masks)
        joined = Instances.from_masks(masks, track_ids=np.concatenate(list(map(_ids, found))))
        if all(each.categories is None for each in found):
            return joined
        return replace(joined, categories=np.concatenate(list(map(_names, found))))


def _prompted(image: EncodedImage, numbers: list[float], name: str) -> Instances:
    try:
        found = image.prompt(points=[numbers]) if len(numbers) == 2 else image.prompt(box=numbers)
    except UsageError as error:
        raise UsageError(re.sub("`(points|box)`", "`follow`", str(error))) from None
    if not len(found):
        raise UsageError(f"`follow` finds no object at {numbers} in {name}.")
    return found[:1]


def _names(objects: Instances) -> list[str]:
    stated = [""] * len(objects) if objects.categories is None else objects.categories.tolist()
    return [name or UNNAMED for name in stated]


def _ids(objects: Instances) -> NDArray[np.int64]:
    return np.full(len(objects), UNTRACKED) if objects.track_ids is None else objects.track_ids


def read_followed(
    choices: list[Any], output: Path, names: list[str], root: Path | None
) -> Followed:
    """Read what `stored_choices` gave, for the frames of these names."""
    masks: dict[str, list[Instances]] = {}
    for choice in choices:
        if isinstance(choice, list):
            continue
        dataset = (
            read_dataset(os.path.normpath(output.resolve() / choice))
            if isinstance(choice, str)
            else None
        )
        for frames in sequences(names).values():
            starts = _starts(dataset, frames, root) if dataset else [(frames[0], _restored(choice))]
            for name, objects in starts:
                masks.setdefault(name, []).append(objects)
    return Followed([each for each in choices if isinstance(each, list)], masks)


def _restored(stored: dict[str, Any]) -> Instances:
    masks = Masks(tuple(each.encode() for each in stored["counts"]), tuple(stored["size"]))
    names = stored["categories"]
    return Instances.from_masks(
        masks, **({} if names is None else {"categories": np.array(names, str)})
    )


def _starts(
    dataset: Dataset, frames: list[str], root: Path | None
) -> Iterable[tuple[str, Instances]]:
    """Yield the objects of the first labelled frame, and each later track where it first appears.

    A dataset of one image labels the first frame, unless it names another.
    """
    by_name, labelled = SamplesByName(dataset.samples), []
    for name in frames:
        matches = by_name.matching(Path(os.path.normpath((root or Path()) / name)).as_posix())
        labelled += [(name, matches[0])] if len(matches) == 1 else []
    if not labelled and len(dataset.samples) == 1:
        labelled = [(frames[0], dataset.samples[0])]
    seen: set[int] = set()
    for name, sample in labelled:
        objects = sample.objects[~sample.objects.is_crowd & (sample.objects.masks.areas() > 0)]
        if len(new := objects[~np.isin(_ids(objects), list(seen))]):
            yield name, new
            seen |= {*_ids(new).tolist(), UNTRACKED}
    if not seen:
        raise InputError(
            f"{dataset.source} has no mask on {frames[0]} or a frame after it.\n"
            "Its images must have the frames' names, or it must hold only the first frame."
        )
