import pytest

import owseg
from builders import write_shapes
from owseg.api.seen import warn_of_learned_classes
from owseg.inference.model_folder import TrainingRecord


@pytest.mark.parametrize(
    ("learned", "init", "seen", "cause"),
    [
        ((), None, ["cat"], "every class in pets.json"),
        (("cat", "dog"), None, ["cat"], "also trained on dog"),
        (("cat",), "default", ["cat"], "started from default"),
        (("cat",), None, ["cat", "dog"], None),
        ((), "default", [], None),
    ],
)
def test_only_a_model_that_may_know_the_other_classes_is_warned_of(
    learned, init, seen, cause, caplog
):
    counts = {"images": 1, "objects": 1, "steps": 1}
    record = TrainingRecord(
        data="pets.json", digest="", seen=learned, init=init, settings={}, **counts
    )
    warn_of_learned_classes("mine", record, seen)
    assert [cause in message for message in caplog.messages] == ([True] if cause else [])


def test_scoring_a_shipped_model_on_unseen_classes_warns(tmp_path, caplog):
    owseg.evaluate(write_shapes(tmp_path, count=1), model="fast", seen="square", proposals=1)
    assert "The model fast was trained on every class" in caplog.text
