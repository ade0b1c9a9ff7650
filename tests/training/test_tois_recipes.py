import json

import numpy as np
import pytest
from PIL import Image

import owseg
from builders import SHARED, needs_shared
from owseg import InputError, UsageError
from owseg.datasets.loading import read_dataset
from owseg.training.recipe import read_recipe, resolve
from owseg.training.schedule import Schedule

RECIPES = ("tois-paper", "tois-paper-uvo", "tois-paper-cityscapes", "mask2former-paper")
SWIN = "microsoft/swin-tiny-patch4-window7-224"


@pytest.fixture
def train(shapes, tiny_tois_settings, tmp_path):
    def run(recipe="tois-paper", steps=2, settings=(), **options):
        settings = tiny_tois_settings | dict(settings)
        return owseg.train(
            shapes, tmp_path / "run", recipe=recipe, steps=steps, settings=settings, **options
        )

    return run


@pytest.mark.parametrize(
    ("start", "after"), [("learned", 0), pytest.param("dense", 0.1, marks=pytest.mark.slow)]
)
def test_tois_overfits_with_a_teacher_that_cannot_run_away_and_its_stages_show_the_foreground(
    train, shapes, tmp_path, start, after
):
    # The teacher starts while it is still poor, and is believed whatever its score.
    eager = {"teacher_after": after, "teacher_decay": 0.9, "pseudo_score": 0}
    run = train(steps=150, val=shapes, settings={"query_start": start} | eager)
    steps = map(json.loads, (tmp_path / "run/metrics.jsonl").read_text().splitlines())
    assert sum(step.get("pseudo_labels", 0) for step in steps) > 0
    assert run.scores.mask["AP"] > 70
    # It has not run away: its wrong labels have gained no score, so only real objects are sure.
    model = owseg.load(run.model)
    for sample in read_dataset(shapes, photos=True).samples:
        sure = model.predict(sample.photo(), min_score=0.5)
        assert (sure.masks.iou(sample.objects.masks).max(axis=1) > 0.5).all()
    assert owseg.evaluate(shapes, model=run.model, proposals=100) == run.scores

    assert owseg.evaluate(shapes, model=owseg.load(run.model, precision="bfloat16")).mask["AP"] > 70

    photo = shapes.parent / "train/0.png"
    stages = owseg.load(run.model).stages(photo)
    is_bright = np.asarray(Image.open(photo)).max(axis=2)[2::4, 2::4] > 100
    for title in ("Foreground map", "Instances, merged"):
        assert ((stages[title] > 0.5) == is_bright).mean() > 0.95
    owseg.predict(photo, tmp_path / "out", model=run.model, stages=True)
    sheet = np.asarray(Image.open(tmp_path / "out/stages/0.jpg").convert("L"))
    assert ((sheet[28:, 656:784][2::4, 2::4] > 127) == is_bright).mean() > 0.95


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_trains_and_predicts(train, shapes, recipe):
    run = train(recipe, settings={"crop": 96, "cutout": "features"})
    losses = json.loads((run.model.parent / "metrics.jsonl").read_text().splitlines()[0])
    assert ("consistency" in losses) == ("foreground" in losses) == recipe.startswith("tois")
    assert len(owseg.load(run.model).predict(shapes.parent / "train/0.png", proposals=2)) == 2


def test_the_paper_recipe_proposes_masks_after_two_steps(train, shapes):
    # At the paper's size, two steps on small objects leave the queries no logit above zero.
    wide = {"width": 256, "mask_width": 256, "learning_rate": 1e-4, "warm_up_steps": 1}
    wide |= {"decoder_layers": 9, "decoder_hidden": 2048, "pixel_hidden": 1024}
    model = owseg.load(train(settings=wide | {"crop": 96, "scale_range": [0.4, 0.4]}).model)
    found = model.predict(shapes.parent / "train/0.png", proposals=8)
    assert len(found) == 8
    assert found.scores[-1] == 0


def test_the_recipes_hold_the_appendixs_figures():
    def figures(name):
        recipe = resolve(read_recipe(name))
        kinds = ("mask", "foreground", "consistency", "object")
        weights = [getattr(recipe.network, f"{kind}_weight") for kind in kinds]
        return weights, recipe.loop.crop, Schedule(recipe.loop, 118_000).steps

    assert figures("tois-paper") == ([5, 2, 2, 2], 1024, 380_000)
    assert figures("tois-paper-uvo") == ([5, 1, 1, 2], 640, 120_000)
    assert figures("tois-paper-cityscapes")[0] == [4, 2, 2, 2]
    schedule = Schedule(resolve(read_recipe("tois-paper")).loop, 118_000)
    rates = [schedule.rate(step) for step in (0, 341_999, 342_000, 361_000)]
    assert rates == pytest.approx([1, 1, 0.1, 0.01])


def test_unlabelled_images_join_after_the_warm_up_and_are_part_of_the_run(train, shapes, tmp_path):
    folder = tmp_path / "more"
    folder.mkdir()
    with pytest.raises(InputError, match="holds no images"):
        train(unlabelled=folder)
    with pytest.raises(InputError, match="labelled or scored already"):
        train(unlabelled=shapes.parent / "train")
    Image.new("RGB", (50, 90), "blue").save(folder / "a.png")
    with pytest.raises(UsageError, match="or tois with its consistency loss"):
        train("mask2former-paper", unlabelled=folder)

    train(steps=4, unlabelled=folder, settings={"unlabelled_after": 0.5})
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    assert ["unlabelled_consistency" in line for line in lines] == [False, False, True, True]
    Image.new("RGB", (50, 90), "red").save(folder / "a.png")
    with pytest.raises(UsageError, match="images of `unlabelled` have changed"):
        owseg.train(shapes, tmp_path / "run", resume=True)


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("changes", [{}, {"encoders": [SWIN]}], ids=["resnet-50", "swin"])
def test_full_size_on_real_photos(tmp_path, changes):
    settings = {"batch_size": 1, "choose_min_score": False} | changes
    run = owseg.train(
        SHARED / "data/nuts", tmp_path, recipe="tois-paper", steps=1, settings=settings
    )
    assert json.loads((tmp_path / "metrics.jsonl").read_bytes())["foreground"] > 0
    photo = next((SHARED / "data/nuts").rglob("0.jpg"))
    model = owseg.load(run.model, settings={"image_size": 320})
    assert len(model.predict(photo, proposals=5)) == 5
