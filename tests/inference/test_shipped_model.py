"""The shipped models on real photos. The first run downloads their encoders."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data, filters, segmentation

import owseg
from builders import SHARED, needs_shared
from owseg.inference.model_folder import SHIPPED, WEIGHTS, read_record
from owseg.training.plan import plan_new_run
from owseg.training.recipe import read_recipe, resolve


@pytest.fixture(scope="module")
def model():
    return owseg.load()


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("default", "more-objects"), ("accurate", "accurate"), ("tois", "tois-open-world")],
)
def test_each_is_small_and_has_its_recipes_network(name, recipe):
    assert (SHIPPED / name / WEIGHTS).stat().st_size <= 25 * 10**6
    network = resolve(read_recipe(recipe)).network
    assert type(network)(**read_record(SHIPPED / name).settings) == network


def test_fast_is_whole_within_40_megabytes_and_is_what_distillation_starts_from():
    files = (path for path in (SHIPPED / "fast").rglob("*") if path.is_file())
    assert sum(path.stat().st_size for path in files) <= 40 * 10**6
    plan = plan_new_run(None, None, {"distil": "default"}, has_val=False)
    assert plan.start == SHIPPED / "fast"
    assert read_record(plan.start).own_encoders == list(plan.recipe.network.encoders)


def test_it_finds_nearly_all_of_24_coins_which_are_no_class_of_coco(model):
    boxes = model.predict(data.coins()).boxes
    sides, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, 2:] + boxes[:, :2]) / 2
    is_coin = ((sides > 30) & (sides < 75)).all(axis=1)
    rows, _ = np.histogram(centres[is_coin, 1], bins=[0, 90, 160, 230, 303])
    assert set(rows.tolist()) <= {5, 6}
    assert len(boxes) <= 26


def test_its_average_recall_of_the_coins_is_high(model):
    # The truth is a watershed of the edges, which separates these coins from their background.
    grey = data.coins()
    basins = segmentation.watershed(filters.sobel(grey), (grey < 30) + 2 * (grey > 150))
    pieces, count = ndimage.label(ndimage.binary_fill_holes(basins == 2))
    truth = owseg.Masks.from_dense([pieces == i + 1 for i in range(count)])
    truth = truth[truth.areas() > 500]
    iou = truth.iou(model.predict(grey, proposals=100).masks).max(axis=1)
    assert len(truth) == 24
    assert (iou[:, None] >= np.linspace(0.5, 0.95, 10)).mean() > 0.96


def test_a_person_is_one_mask(model):
    masks = model.predict(data.astronaut()).masks.dense()
    (face,) = np.flatnonzero(masks[:, 120, 225])
    hair, chest, sleeve, backdrop = (40, 225), (330, 180), (420, 50), (60, 330)
    assert [masks[face][point] for point in (hair, chest, sleeve, backdrop)] == [True] * 3 + [False]


@pytest.mark.parametrize("grey", [0, 128, 255])
def test_a_blank_image_has_no_objects(model, grey):
    objects = model.predict(np.full((120, 320, 3), grey, np.uint8))
    assert objects.masks.dense().shape == (0, 120, 320)


@pytest.mark.slow
@needs_shared
def test_it_recalls_nuts(model):
    scores = owseg.evaluate(SHARED / "data/nuts", model=model, proposals=100)
    assert scores.mask["AR@100"] > 92


@pytest.mark.parametrize("name", ["fast", "accurate", "tois"])
def test_the_other_models_find_the_astronaut_and_nothing_on_a_blank(name):
    model = owseg.load(name)
    assert model.name == name
    masks = model.predict(data.astronaut(), proposals=20).masks.dense()
    assert (masks[:, 120, 225] & masks[:, 330, 180] & ~masks[:, 60, 330]).any()
    assert not len(model.predict(np.full((60, 320, 3), 128, np.uint8)))


def test_fine_tuning_accurate_keeps_its_settings():
    plan = plan_new_run(None, "accurate", {}, has_val=False)
    assert (plan.recipe.network.second_zoom, plan.start) == (1.8, SHIPPED / "accurate")
