"""The rows of YOLO's label files. Nothing in a row says which kind it is.

| Kind | After the class |
|---|---|
| polygon | x y x y x y ... |
| box | centre x, centre y, width, height |
| pose | a box, and x y or x y visibility for each keypoint |
| turned box | the x y of its four corners |

A prediction may add its score, and a tracker its id after that.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from owseg.core.errors import InputError
from owseg.core.instances import UNTRACKED
from owseg.core.types import Size
from owseg.formats.annotations import Annotation, box_around, from_polygons
from owseg.formats.records import Problems, number, read_text

SLACK = 0.1
"""How far outside the image a point may lie. Further out, the file is in pixels."""

ROWS_SURVEYED = 200
FEWEST_TURNED_BOXES = 10
FEWEST_FRAMES = 5
FEWEST_KEYPOINTS = 4
FEWEST_CONFIDENCES = 17


@dataclass(frozen=True)
class Dialect:
    """How to read a dataset's rows.

    Attributes:
        labels: the label of each class id.
        task: `pose` or `obb` if the rows are no outlines.
        is_tracked: whether the rows end in a track id, or `None` if they do not tell.
    """

    labels: dict[int, str]
    task: str
    is_tracked: bool | None


def rows_in(files: Iterable[Path]) -> Iterator[list[str]]:
    """Yield the words of each row. A file that cannot be read is reported when it is loaded."""
    for file in files:
        with suppress(InputError):
            yield from filter(None, map(str.split, read_text(file).splitlines()))


def survey(files: Iterable[Path], labels: dict[int, str], task: str) -> Dialect:
    """Tell the dialect from the first rows, where the config does not state the task."""
    rows = []
    for words in islice(rows_in(files), ROWS_SURVEYED):
        with suppress(ValueError):
            rows.append(_values(words))
    if not task and (any(map(_has_visibilities, rows)) or _are_triples(rows)):
        task = "pose"
    elif not task and _are_turned_boxes(rows):
        task = "obb"
    return Dialect(labels, task, _are_tracked(rows))


def load_rows(file: Path, dialect: Dialect, size: Size, problems: Problems) -> list[Annotation]:
    rows = []
    for line, text in enumerate(read_text(file).splitlines(), start=1):
        if words := text.split():
            with problems.reading(file, where := f"line {line}"):
                rows.append((where, _label(words[0], dialect), _values(words), words[-1]))
    if (is_tracked := _are_tracked([row[2] for row in rows])) is not None:
        dialect = replace(dialect, is_tracked=is_tracked)
    annotations = []
    for where, label, values, last_word in rows:
        with problems.reading(file, where):
            if len(values) < 4:
                # ultralytics writes a class and a lone score for a mask with no outline.
                problems.leave_out(file, where, "a row has too few numbers for a box or a polygon")
                continue
            _check_shares(values[:4])
            if dialect.task == "pose" or _has_visibilities(values):
                problems.leave_out(file, where, "a pose's set of keypoints is no outline")
                values = values[:4]
            elif _ends_in_track_id(values, last_word, dialect.is_tracked):
                problems.leave_out(file, where, "a track id is no part of an outline")
                values = values[:-1]
            if len(values) == 5 and not 0 <= values[4] <= 1:
                problems.leave_out(file, where, "a box with an angle is no outline")
            else:
                annotations.append(_annotation(values, label, where, dialect.task, size))
    return annotations


def _values(words: list[str]) -> list[float]:
    return [number(word, "coordinate") for word in words[1:]]


def _label(word: str, dialect: Dialect) -> str:
    class_id = number(word, "class")
    if not class_id.is_integer() or int(class_id) not in dialect.labels:
        raise ValueError(f"its class {class_id:.15g} is not among the dataset's names")
    return dialect.labels[int(class_id)]


def _check_shares(values: list[float]) -> None:
    if min(values) < -SLACK or max(values) > 1 + SLACK:
        raise ValueError("its coordinates are not shares of the image, from 0 to 1")


def _annotation(values: list[float], label: str, where: str, task: str, size: Size) -> Annotation:
    count = len(values) // 2
    points = np.reshape(values[: 2 * count], (-1, 2))
    score = values[-1] if len(values) % 2 else None
    _check_shares(values)
    points = points * size[::-1]
    if count == 2:
        centre, sides = points
        box = box_around([centre - sides / 2, centre + sides / 2])
        return Annotation(None, label, where, box, score=score)
    if count == 4 and task == "obb":
        return Annotation(None, label, where, box_around(points), score=score)
    return Annotation(from_polygons([points], size), label, where, score=score)


def _has_visibilities(values: list[float]) -> bool:
    """Return whether a row can only be a pose: 2 says "visible", and is no coordinate."""
    flags = values[6::3]
    is_triples = len(values) % 3 == 1 and set(flags) <= {0, 1, 2}
    return is_triples and 2 in (flags[:-1] or flags) and max(values[:4]) <= 1 + SLACK


def _are_triples(rows: list[list[float]]) -> bool:
    """Return whether rows of one length go on in threes after a box, where a polygon goes in twos.

    Each third number is then a flag of 0 or 1, or a confidence as in predicted poses.
    """
    if (
        len({len(row) for row in rows}) != 1
        or (count := (len(rows[0]) - 4) // 3) < FEWEST_KEYPOINTS
    ):
        return False
    values = np.array(rows)[:, 4 : 4 + 3 * count]
    is_whole = (values % 1 == 0).reshape(-1, 3)
    if is_whole[:, 2].all():
        return bool((~is_whole[:, :2]).all(axis=1).mean() > 0.5)
    if len(rows) * count < FEWEST_CONFIDENCES:
        return False
    by_twos, by_threes = (np.median(np.abs(values[:, n:] - values[:, :-n])) for n in (2, 3))
    return bool(by_threes < by_twos / 3)


def _are_turned_boxes(rows: list[list[float]]) -> bool:
    """Return whether there are many rows, all parallelograms, and most of them turned."""
    if len(rows) < FEWEST_TURNED_BOXES or any(not 8 <= len(row) <= 10 for row in rows):
        return False
    a, b, c, d = np.array([row[:8] for row in rows]).reshape(-1, 4, 2).transpose(1, 0, 2)
    is_turned = np.abs(b - a).min(axis=1) > 1e-3
    return bool(np.abs(a + c - b - d).max() < 1e-4 and is_turned.mean() > 0.5)


def _are_tracked(rows: list[list[float]]) -> bool | None:
    rows = [row for row in rows if len(row) >= 5]
    if not all(row[-1].is_integer() for row in rows):
        return False
    # A lone object has the id 1 in every frame, whereas few outlines end at the bottom edge.
    ones = sum(row[-1] == 1 and not _reaches_bottom(row) for row in rows)
    return True if ones >= FEWEST_FRAMES or any(row[-1] >= 2 for row in rows) else None


def _reaches_bottom(values: list[float]) -> bool:
    """Return whether a point other than the last lies on the image's lower edge."""
    return max(values[1:-2:2]) >= 0.99


def _ends_in_track_id(values: list[float], last_word: str, is_tracked: bool | None) -> bool:
    """Tell an id from a score or a coordinate, which only the ids 0 and 1 could be."""
    if len(values) < 5 or not values[-1].is_integer() or values[-1] < UNTRACKED:
        return False
    if is_tracked or values[-1] not in (0, 1):
        return True
    if is_tracked is False or last_word != "1":
        return False
    if len(values) % 2:
        return True
    if len(values) == 6 or _reaches_bottom(values):
        return False
    raise ValueError(
        f"it ends in {values[-2]:g} 1, which may be a point or a score and a track id. "
        "Write 1.0 for a point, or delete the id"
    )
