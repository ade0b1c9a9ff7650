from dataclasses import replace

import numpy as np
import pytest
import torch

from batches import make_batch, make_target
from builders import rectangles
from owseg.core.regions import Candidates
from owseg.nn.batch import TeacherView
from owseg.nn.config import NetworkConfig
from owseg.nn.network import Network
from owseg.nn.teacher import EmaTeacher

ANNOTATION, HALF_ON_IT, NEW, NEW_AGAIN = (
    (0, 0, 20, 20),
    (10, 0, 30, 20),
    (40, 0, 60, 20),
    (42, 0, 62, 20),
)
UNSURE, FAR_RIGHT = (0, 40, 20, 60), (70, 40, 90, 60)


class Guessing(Network):
    def propose(self, features, size, count):
        boxes = [NEW_AGAIN, HALF_ON_IT, NEW, UNSURE, FAR_RIGHT]
        logits = np.where(rectangles(boxes, size), 9, -9).astype(np.float32)
        scores = np.array([0.85, 0.99, 0.9, 0.5, 0.81], np.float32)
        return [Candidates.from_grids(logits, 1, scores)] * len(features["intact"])


def labelled(*targets, progress=0.5, **settings):
    intact = {"intact": torch.zeros(len(targets))}
    batch = replace(
        make_batch({}, *targets),
        progress=progress,
        encode_intact=lambda: intact,
    )
    return EmaTeacher(Guessing(NetworkConfig(teacher=True, **settings))).label(batch)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [NEW, FAR_RIGHT]),
        ({"pseudo_iou": 0.4}, [HALF_ON_IT, NEW, FAR_RIGHT]),
        ({"pseudo_iou": 0.9, "pseudo_score": 0.83}, [HALF_ON_IT, NEW]),
        ({"pseudo_score": 1}, []),
        ({"progress": 0.2}, []),
    ],
)
def test_labels_are_confident_and_new(settings, expected):
    batch, _ = labelled(make_target([ANNOTATION]), **settings)
    assert batch.targets[0].boxes.tolist() == [list(box) for box in [ANNOTATION, *expected]]


def test_labels_stay_off_the_padding_and_replace_the_parts_that_they_duplicate():
    narrow = make_target([ANNOTATION], (64, 64), parts=[NEW, UNSURE])
    batch, metrics = labelled(narrow, make_target([]))
    assert batch.targets[0].with_parts().boxes.tolist() == [[*ANNOTATION], [*NEW], [*UNSURE]]
    assert metrics["pseudo_labels"].value() == (1 + 3) / 2


def soft_labels(size, is_mirrored=False, likeness=None):
    view = TeacherView({"intact": torch.zeros(1)}, (64, 96), is_mirrored)
    batch = make_batch({}, make_target([], size), is_labelled=False, teacher_views=lambda: [view])
    teacher = EmaTeacher(Guessing(NetworkConfig(pseudo_score=0.9)))
    teacher.likeness = likeness
    return teacher.label_softly(batch)[0].targets[0].soft_labels


def test_soft_labels_are_distinct_and_as_certain_as_their_score_and_likeness():
    labels = soft_labels((64, 96))
    assert labels.objects.boxes.tolist() == [[*HALF_ON_IT], [*NEW], [*FAR_RIGHT]]
    # The last score of 0.81 lies three quarters of the way from 0.54 to 0.9.
    assert labels.certainty.tolist() == pytest.approx([1, 1, 0.75])
    labels = soft_labels((64, 96), likeness=lambda features, masks: np.array([1, 0, 0.4]))
    assert labels.certainty.tolist() == pytest.approx([1, 0, 0.3])


def test_soft_labels_move_to_the_students_smaller_mirrored_view():
    first = soft_labels((32, 48), is_mirrored=True).objects[:1]
    assert first.boxes.tolist() == [[33, 0, 43, 10]]
    assert first.masks.coverage(first.boxes, (1, 1)).item() == 1
