"""The objects that `predict` follows: clicks and boxes on a first frame, or drawn masks."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from owseg.api.prediction.reading import advising_convert
from owseg.core.errors import InputError, UsageError
from owseg.core.images import size_of
from owseg.core.instances import UNTRACKED, Instances
from owseg.core.masks import Masks
from owseg.core.sample import Dataset, Sample
from owseg.core.storage.files import relative_path
from owseg.core.types import PathLike
from owseg.datasets.loading import inspect, read_dataset
from owseg.datasets.photo_paths import SamplesByName
from owseg.datasets.sequences import sequence_of, sequences
from owseg.formats.annotations import UNNAMED
from owseg.formats.benchmarks.davis import VOID
from owseg.formats.label_maps import read_labels, regions
from owseg.formats.tools.id_maps import LOSSLESS
from owseg.inference.encoded_image import EncodedImage
from owseg.model import Model
from owseg.tracking.given import check_size

Choice = Instances | PathLike | Sequence[float]
Start = tuple[str, Instances]
"""A frame's name, and the objects that are followed from there on."""

MOST_IN_A_MAP = 64
"""A picture with more values is a photo, or a mask with soft edges."""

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
        first_prompt_ids: in each sequence, the first id that no drawn object has.
        masks: the drawn objects, by the name of the frame in which each is first labelled.
    """

    prompts: list[list[float]]
    first_prompt_ids: dict[str, int]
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
            for i, numbers in enumerate(self.prompts, self.first_prompt_ids[sequence_of(name)]):
                found.append(replace(_prompted(image, numbers, name), track_ids=np.array([i])))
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
    prompts = [each for each in choices if isinstance(each, list)]
    drawn = [_drawn(each, output, names, root) for each in choices if not isinstance(each, list)]
    masks: dict[str, list[Instances]] = {}
    first_prompt_ids = {}
    for sequence, frames in sequences(names).items():
        starts = [start for each in drawn for start in each[sequence]]
        if not starts and not prompts:
            raise InputError(
                f"`follow` has no mask on {frames[0]} or a frame after it.\n"
                "Label that sequence too, or leave it out."
            )
        # A stated id is kept if it is free, since to use one twice would correct the first track.
        highest = max((int(_ids(objects).max()) for _, objects in starts), default=0)
        free, taken = count(max(highest, 0) + 1), {UNTRACKED}
        for name, objects in starts:
            ids = [next(free) if each in taken else each for each in _ids(objects).tolist()]
            taken.update(ids)
            masks.setdefault(name, []).append(replace(objects, track_ids=np.array(ids)))
        first_prompt_ids[sequence] = next(free)
    return Followed(prompts, first_prompt_ids, masks)


def _drawn(
    choice: str | dict[str, Any], output: Path, names: list[str], root: Path | None
) -> dict[str, list[Start]]:
    """Return what a dataset, a map or stored `Instances` start in each sequence."""
    if isinstance(choice, dict):
        first = _restored(choice)
    elif (path := Path(os.path.normpath(output.resolve() / choice))).suffix.lower() in LOSSLESS:
        first = _read_map(path)
    else:
        with advising_convert("follow"):
            dataset = read_dataset(path)
        return _starts_in(dataset, path, names, root)
    return {key: [(own[0], first)] if len(first) else [] for key, own in sequences(names).items()}


def _read_map(path: Path) -> Instances:
    """Read a picture in which each value but 0 is one object, as in DAVIS."""
    try:
        labels = read_labels(path)
    except ValueError as error:
        raise InputError(f"{path} is no map of objects: {error}.") from None
    values = np.unique(labels[labels > 0])
    if not 1 <= len(values) <= MOST_IN_A_MAP:
        raise InputError(
            f"{path} has {len(values)} values besides 0, and `follow` takes 1 to {MOST_IN_A_MAP}.\n"
            "Paint each object in one colour, with hard edges, on black."
        )
    counts = tuple(regions(labels, lambda value: value > 0).values())
    ids = values if values.max() < VOID else np.full(len(values), UNTRACKED)
    return Instances.from_masks(Masks(counts, (labels.shape[0], labels.shape[1])), track_ids=ids)


def _restored(stored: dict[str, Any]) -> Instances:
    masks = Masks(tuple(each.encode() for each in stored["counts"]), tuple(stored["size"]))
    names = stored["categories"]
    return Instances.from_masks(
        masks, **({} if names is None else {"categories": np.array(names, str)})
    )


def _starts_in(
    dataset: Dataset, path: Path, names: list[str], root: Path | None
) -> dict[str, list[Start]]:
    """Match a dataset to the frames. One of one image labels the first, unless it names another."""
    labelled = _labelled_frames(dataset, path, names, root)
    groups = sequences(names)
    if not labelled and len(dataset.samples) == 1:
        (only,) = dataset.samples
        if not (only.frame and only.frame.number):
            labelled = {frames[0]: only for frames in groups.values()}
    starts = {key: list(_first_appearances(frames, labelled)) for key, frames in groups.items()}
    if not any(starts.values()):
        raise InputError(
            f"{dataset.source} has no mask on {names[0]} or a frame after it.\n"
            "Its images must have the frames' names, or it must hold only the first frame."
        )
    return starts


def _labelled_frames(
    dataset: Dataset, path: Path, names: list[str], root: Path | None
) -> dict[str, Sample]:
    """Return the sample of each frame that has one. `path` is where the dataset was read from."""
    files = {name: Path(os.path.normpath((root or Path()) / name)) for name in names}
    by_name, labelled = SamplesByName(dataset.samples), {}
    for name, file in files.items():
        if len(matches := by_name.matching(file.as_posix())) == 1:
            labelled[name] = matches[0]
    # The frames of two folders often have the same names. A sample's photo then tells which it is.
    uses = Counter(sample.id for sample in labelled.values())
    if shared := {each for each, number in uses.items() if number > 1}:
        found = inspect(path, photos=True, only=shared).dataset.samples
        photos = {sample.id: sample.path.resolve() for sample in found if sample.path}
        labelled = {
            name: sample
            for name, sample in labelled.items()
            if sample.id not in shared or photos.get(sample.id) == files[name].resolve()
        }
        if unplaced := shared - {sample.id for sample in labelled.values()}:
            name = next(each.names[0] for each in dataset.samples if each.id in unplaced)
            raise InputError(
                f"{dataset.source} labels {name}, which is a frame in several sequences.\n"
                "Give one sequence at a time, or put its folder into the image's name."
            )
    return labelled


def _first_appearances(frames: list[str], labelled: dict[str, Sample]) -> Iterable[Start]:
    """Yield the objects of the first labelled frame, and each later track where it first shows."""
    seen: set[int] = set()
    for name in filter(labelled.__contains__, frames):
        objects = labelled[name].objects
        objects = objects[~objects.is_crowd & (objects.masks.areas() > 0)]
        if len(new := objects[~np.isin(_ids(objects), list(seen))]):
            yield name, new
            seen |= {*_ids(new).tolist(), UNTRACKED}
