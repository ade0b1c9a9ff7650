import json
import shutil

import pytest
from PIL import Image

import owseg
from builders import instances, write_json
from owseg.core.sample import Sample
from owseg.methods.owsegnet.objective import OwsegNetObjective
from owseg.nn.encoders.frozen import FrozenEncoder
from owseg.training.data.splits import split
from owseg.training.plan import plan_new_run
from owseg.training.schedule import Schedule


@pytest.fixture
def squares(shapes, tmp_path):
    """The shapes, with no disc labelled."""
    content = json.loads(shapes.read_bytes())
    folder = shutil.copytree(shapes.parent, tmp_path / "data")
    return write_json(folder / "train.json", content | {"annotations": content["annotations"][::2]})


@pytest.fixture
def one_photo(shapes, tmp_path):
    """A folder with a darker copy of the first photo, so that it is none of the labelled ones."""
    (folder := tmp_path / "photos").mkdir()
    Image.open(shapes.parent / "train/0.png").point(lambda v: v * 0.98).save(folder / "a.png")
    return folder


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_the_default_fine_tunes_the_shipped_model_by_a_schedule_that_fits_the_data():
    plan = plan_new_run(None, None, {}, has_val=False)
    recipe, start = plan.recipe, plan.start
    assert (start.name, recipe.loop.labels, recipe.loop.holdout) == ("default", "partial", 0.15)
    assert [Schedule(recipe.loop, photos).steps for photos in (10, 1000)] == [200, 3000]
    labelled, bare = (Sample("a", (), (100, 100), instances(b)) for b in ([(0, 0, 9, 9)], []))
    held_out = [split([bare] * 20 + [labelled] * n, recipe.loop, ())[1] for n in (1, 2, 12, 400)]
    assert held_out == [[labelled] * count for count in (0, 1, 2, 50)]
    assert plan_new_run(None, None, {}, has_val=True).recipe.loop.holdout == 0


@pytest.mark.parametrize(("recipe", "changes"), [("udos", {}), (None, {"width": 32})])
def test_a_recipe_or_another_network_starts_afresh(recipe, changes):
    plan = plan_new_run(recipe, None, changes, has_val=False)
    assert (plan.start, plan.recipe.loop.epochs, plan.recipe.loop.keep_better) == (None, 10, False)


def test_complete_labels_drop_the_parts_but_the_papers_keep_theirs():
    def parts(recipe):
        return plan_new_run(recipe, None, {"labels": "complete"}, has_val=False).recipe.loop.parts

    assert (parts("udos"), parts("udos-paper")) == ("none", "selective-search")


def test_unlabelled_objects_are_still_found_unless_the_labels_are_complete(
    tiny_run, shapes, squares, tmp_path
):
    def found(labels):
        settings = {"labels": labels, "holdout": 0, "learning_rate": 0.002, "flip": False}
        run = owseg.train(
            squares, tmp_path / labels, init=tiny_run.model, steps=40, settings=settings
        )
        objects = owseg.load(run.model).predict(shapes.parent / "train/0.png")
        return sorted("square" if box[0] < 50 else "disc" for box in objects.boxes)

    assert found("partial") == ["disc", "square"]
    assert found("complete") == ["square"]
    # Each photo's disc resembles no square, so it is a soft label and is not ignored.
    for name, count in (("other_kinds", 1), ("ignore_boxes", 0)):
        stored = json.loads((tmp_path / f"partial/{name}.json").read_bytes())
        assert list(map(len, stored)) == [count] * 4


def test_without_keep_unlabelled_nothing_is_ignored(tiny_run, squares, tmp_path):
    settings = {"keep_unlabelled": False, "holdout": 0, "names": False}
    owseg.train(squares, tmp_path / "run", init=tiny_run.model, steps=1, settings=settings)
    assert not (tmp_path / "run/ignore_boxes.json").exists()


def test_no_photo_is_encoded_for_its_unlabelled_objects_or_the_threshold(
    tiny_run, squares, tmp_path, monkeypatch
):
    encoded, forward = [], FrozenEncoder.forward
    monkeypatch.setattr(
        FrozenEncoder,
        "forward",
        lambda self, images: encoded.extend(images) or forward(self, images),
    )
    monkeypatch.setattr("owseg.training.trainer.draw_samples", lambda *_: None)
    settings = {"flip": False, "names": False, "scorings": 1, "keep_better": False}
    owseg.train(squares, tmp_path / "run", init=tiny_run.model, steps=2, settings=settings)
    assert len(json.loads((tmp_path / "run/ignore_boxes.json").read_bytes())) == 3
    # Each of three training photos once, and the held-out one before and after.
    assert len(encoded) == 3 + 2


def test_a_model_that_got_worse_is_not_kept(tiny_run, shapes, tmp_path):
    run = owseg.train(
        shapes, tmp_path, init=tiny_run.model, steps=3, settings={"learning_rate": 0.5}
    )
    assert run.after.mask["AP"] < run.before.mask["AP"]
    assert (run.is_trained, run.scores) == (False, run.before)
    rows = [line.split() for line in run.comparison().splitlines()]
    assert rows[0] == ["Scored", "photos:", "1", "before", "after"]
    assert (rows[1][-2], rows[4][-1]) == ("2/2", f"{run.after.mask['AP']:.1f}")
    assert weights(run.model) == weights(tiny_run.model) != weights(tmp_path / "last")
    record = json.loads((run.model / "model.json").read_bytes())
    assert (record["training"]["steps"], record["scores"]["data"]) == (200, "holdout")
    assert owseg.train(shapes, tmp_path, resume=True) == run


@pytest.mark.usefixtures("with_curves")
def test_a_run_leaves_curves_and_overlays_and_chooses_by_the_learned_classes(
    tiny_run, shapes, tmp_path
):
    run = owseg.train(shapes, tmp_path, init=tiny_run.model, steps=6, seen="disc")
    scorings = json.loads((tmp_path / "scores.json").read_bytes())
    assert [each["step"] for each in scorings] == [0, 2, 4, 6]
    assert (run.before.images, run.before.objects, run.scores.seen) == (1, 1, ("disc",))
    assert Image.open(tmp_path / "curves.png").width > 1000
    assert Image.open(tmp_path / "samples/1.jpg").width == 3 * 328 - 8


def test_a_scoring_that_fails_does_so_before_the_first_step(
    tiny_run, shapes, tmp_path, monkeypatch
):
    def fail(*arguments):
        raise MemoryError

    monkeypatch.setattr("owseg.training.trainer.scores_of", fail)
    for init, last_step in ((tiny_run.model, 0), (None, 2)):
        run, recipe = tmp_path / str(last_step), tiny_run.model.parent / "recipe.toml"
        with pytest.raises(MemoryError):
            owseg.train(shapes, run, recipe=recipe, init=init, val=shapes, steps=2)
        assert json.loads((run / "last/model.json").read_bytes())["training"]["steps"] == last_step


def test_a_teacher_labels_the_unlabelled_photos_alone(tiny_run, shapes, one_photo, tmp_path):
    settings = {"pseudo_score": 0.6, "holdout": 0, "choose_min_score": False, "names": False}
    run = tmp_path / "run"
    owseg.train(
        shapes,
        run,
        init=tiny_run.model,
        unlabelled=one_photo,
        steps=2,
        settings=settings | {"flip": False},
    )
    first, second = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    assert not any("pseudo_labels" in name for name in first)
    assert (second["unlabelled_pseudo_labels"], "pseudo_labels" in second) == (2, False)
    losses = {name.removeprefix("unlabelled_") for name in second if "unlabelled" in name}
    assert losses == {"part_object", "part_box", "object", "box", "pseudo_labels"}


def test_soft_labels_lie_on_the_mirrored_objects_and_other_kinds_have_little_certainty(
    tiny_run, squares, one_photo, tmp_path, monkeypatch
):
    seen, losses = [], OwsegNetObjective._box_losses
    monkeypatch.setattr(
        OwsegNetObjective, "_box_losses", lambda *given: seen.append(given[2]) or losses(*given)
    )
    settings = {"pseudo_score": 0.6, "holdout": 0, "choose_min_score": False, "names": False}
    options = {"init": tiny_run.model, "unlabelled": one_photo, "steps": 4, "settings": settings}
    owseg.train(squares, tmp_path / "run", **options)

    def is_left(boxes, target):
        return (boxes[:, 0] + boxes[:, 2] < target.size[1]).tolist()

    # Unless it is mirrored, a photo has its square on the left and its disc on the right.
    labelled = [target for batch in seen if batch.is_labelled for target in batch.targets]
    sides = {(*is_left(t.boxes, t), *is_left(t.soft_labels.objects.boxes, t)) for t in labelled}
    assert sides == {(True, False), (False, True)}
    (target,) = (last := seen[-1]).targets
    soft = target.soft_labels
    certainty = dict(zip(is_left(soft.objects.boxes, target), soft.certainty, strict=True))
    assert certainty[True] < 0.1 < 0.9 < certainty[False]
    assert any((maps != last.intact_features()[name]).any() for name, maps in last.features.items())


def test_a_run_with_unlabelled_photos_and_other_kinds_resumes_bit_identically(
    tiny_run, squares, tmp_path, monkeypatch
):
    (folder := tmp_path / "photos").mkdir()
    for name, size in (("a.png", (96, 64)), ("b.png", (64, 96))):
        Image.open(squares.parent / "train/0.png").resize(size).save(folder / name)
    settings = {"holdout": 0, "names": False, "checkpoint_every": 1, "unlabelled_batch": 2}
    options = {"init": tiny_run.model, "unlabelled": folder, "steps": 4, "settings": settings}
    whole = owseg.train(squares, tmp_path / "whole", **options)

    def seed(self, step, original=Schedule.seed):
        if step == 3:
            raise MemoryError
        return original(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(Schedule, "seed", seed)
        with pytest.raises(MemoryError):
            owseg.train(squares, tmp_path / "cut", **options)
    resumed = owseg.train(squares, tmp_path / "cut", resume=True)
    assert weights(resumed.model) == weights(whole.model)
