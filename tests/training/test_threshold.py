import json

import pytest
import tomli_w

import owseg
from builders import instances
from owseg.training.threshold import best_threshold

ONE, TWO = (0, 0, 20, 20), (30, 0, 50, 20)
STRAYS = [(left, 50, left + 10, 60) for left in (0, 20, 40)]


def test_it_lies_midway_between_the_objects_and_the_strays():
    found = instances([ONE, TWO, *STRAYS], scores=[0.9, 0.7, 0.3, 0.2, 0.1])
    assert best_threshold([(instances([ONE, TWO]), found)], is_complete=True) == 0.5


@pytest.mark.parametrize(("is_complete", "expected"), [(True, 0.85), (False, 0.2)])
def test_masks_outside_partial_labels_count_less(is_complete, expected):
    # F1 is 2/3 after the first mask. After the last it is 4/7, or 4/4.75 with partial labels.
    found = instances([ONE, *STRAYS, TWO], scores=[0.9, 0.8, 0.7, 0.6, 0.4])
    assert best_threshold([(instances([ONE, TWO]), found)], is_complete) == expected


def test_a_model_that_finds_nothing_has_no_best_threshold():
    assert best_threshold([(instances([ONE]), instances(STRAYS[:1], scores=[0.5]))], True) is None


@pytest.mark.parametrize("in_recipe", [False, True])
def test_a_stated_threshold_is_kept(tiny_run, tiny_settings, shapes, tmp_path, in_recipe):
    stated, recipe = {"min_score": 0.99}, tmp_path / "recipe.toml"
    recipe.write_text(tomli_w.dumps(tiny_settings | stated))
    options = {"recipe": recipe} if in_recipe else {"settings": stated | {"keep_better": False}}
    run = owseg.train(shapes, tmp_path / "run", init=tiny_run.model, steps=1, **options)
    assert owseg.load(run.model).settings.min_score == 0.99


@pytest.mark.parametrize("parts", ["none", "sam"])
def test_partial_labels_never_raise_it(tiny_run, tiny_model, shapes, tmp_path, monkeypatch, parts):
    monkeypatch.setattr("owseg.training.trainer.best_threshold", lambda *_: 0.999)
    monkeypatch.setattr("owseg.training.preparation._part_store", lambda *_: None)
    settings = {"parts": parts, "keep_better": False, "names": False, "holdout": 0}
    run = owseg.train(shapes, tmp_path, init=tiny_run.model, steps=1, settings=settings)
    assert owseg.load(run.model).settings.min_score == tiny_model.settings.min_score


def test_a_trained_model_stores_its_own_and_answers_by_it(tiny_run, tiny_model, shapes):
    stored = json.loads((tiny_run.model / "model.json").read_text())["settings"]["min_score"]
    assert stored != 0.42
    photo = next((shapes.parent / "train").iterdir())
    scores = tiny_model.predict(photo, min_score=0).scores
    assert tiny_model.predict(photo).scores.tolist() == scores[scores >= stored].tolist()
    strict = owseg.load(tiny_run.model, settings={"min_score": 1})
    assert len(strict.predict(photo)) == 0 < (scores >= stored).sum()
