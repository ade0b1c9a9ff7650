import json
import shutil

import pytest
from PIL import Image

import owseg
from builders import SHARED, needs_shared, write_json
from owseg import InputError, UsageError
from owseg.core.images import input_size
from owseg.core.storage.hub import PINS
from owseg.methods.mask_rcnn.heads import RoiHeads
from owseg.training.data.sampler import StepSampler
from owseg.training.recipe import RECIPES, read_recipe, resolve
from owseg.training.run_folder import RunFolder
from owseg.training.schedule import Schedule

PAPER_RECIPES = sorted(
    p.stem for p in RECIPES.glob("*.toml") if read_recipe(p).get("method") in ("udos", "maskrcnn")
)


@pytest.fixture
def train(shapes, tiny_rcnn_settings, tmp_path):
    def run(name="run", recipe="udos-paper", steps=2, settings=(), **options):
        settings = tiny_rcnn_settings | dict(settings)
        return owseg.train(
            shapes,
            tmp_path / name,
            recipe=recipe,
            steps=steps,
            settings=settings,
            device="cpu",
            **options,
        )

    return run


@pytest.fixture(scope="module")
def tiny_udos(shapes, tiny_rcnn_settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("udos")
    options = {"steps": 250, "settings": tiny_rcnn_settings, "device": "cpu", "val": shapes}
    return owseg.train(shapes, folder, recipe="udos-paper", **options)


def test_udos_overfits_and_scores_the_same_once_loaded(tiny_udos, shapes):
    assert tiny_udos.scores.mask["AR@10"] > 70
    model = owseg.load(tiny_udos.model, device="cpu")
    assert owseg.evaluate(shapes, model=model, proposals=100) == tiny_udos.scores


def test_mask_rcnn_overfits(train, shapes):
    assert train(recipe="maskrcnn-paper", steps=200, val=shapes).scores.mask["AP"] > 70


@pytest.mark.parametrize("recipe", PAPER_RECIPES)
def test_every_recipe_trains_and_predicts(train, shapes, recipe):
    model = owseg.load(train(recipe=recipe).model)
    assert len(model.predict(shapes.parent / "train/0.png", proposals=5).scores) == 5


@pytest.mark.parametrize("name", PAPER_RECIPES)
def test_every_recipe_has_pinned_weights_and_no_class_loss_for_a_refiner(name):
    network = resolve(read_recipe(name)).network
    assert set(network.encoders) <= set(PINS)
    assert not (getattr(network, "refinement", False) and network.class_score == "last")


def test_the_papers_schedule_and_image_size():
    recipe = resolve(read_recipe("udos-paper"))
    schedule = Schedule(recipe.loop, samples=16000)
    rates = [schedule.rate(step) for step in (0, 999, 5999, 6000, 6999, 7000)]
    assert (schedule.steps, rates) == (10000, pytest.approx([0.001, 1, 1, 0.1, 0.1, 0.01]))
    sampler = StepSampler(schedule, [(800, 1056)] * 16000)
    flips = [draw.is_flipped for step in range(50) for draw in sampler.batches(step)[0]]
    assert 0.4 < sum(flips) / len(flips) < 0.6
    sizes = [input_size(s, recipe.network.training_side(s)) for s in ((480, 640), (900, 300))]
    assert sizes == [(800, 1056), (1344, 448)]


def test_a_head_can_be_switched_off_after_training_but_not_on(tiny_udos, shapes):
    photo = shapes.parent / "train/0.png"
    changes = [{}, {"refinement": False}, {"box_iou": False}, {"class_score": "first"}]
    changes.append({"grouping": False, "refinement": False, "mask_iou": False})
    best = {
        owseg.load(tiny_udos.model, settings=each).predict(photo, 9).scores[0] for each in changes
    }
    assert len(best) == 5
    with pytest.raises(InputError, match="do not fit"):
        owseg.load(tiny_udos.model, settings={"mask_layers": 1})
    with pytest.raises(InputError, match=r"refiner\.classifier"):
        owseg.load(tiny_udos.model, settings={"class_score": "last"})


def test_sgd_with_flips_parts_and_a_trained_stage_resumes_to_the_same_bits(train, monkeypatch):
    settings = {"optimizer": "sgd", "trained_stages": 1, "checkpoint_every": 2, "parts": "grid"}

    def stop_at_step_3(self, step, losses):
        if step == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(RunFolder, "add_metrics", stop_at_step_3)
    with pytest.raises(KeyboardInterrupt):
        train(steps=4, settings=settings)
    monkeypatch.undo()
    with pytest.raises(UsageError, match="part_cell was 64 and is now 32"):
        train(steps=4, settings=settings | {"part_cell": 32}, resume=True)
    runs = [
        train(steps=4, settings=settings, resume=True),
        train("whole", steps=4, settings=settings),
    ]
    assert len({(run.model / "model.safetensors").read_bytes() for run in runs}) == 1


def test_training_uses_the_store_of_owseg_parts(train, shapes, tmp_path, monkeypatch):
    owseg.parts(shapes, tmp_path / "parts")
    monkeypatch.delattr("owseg.bottom_up.sources.PartSource.compute")
    run = train(settings={"parts_dir": str(tmp_path / "parts")})
    assert not (run.model.parent / "parts").exists()
    assert str(tmp_path / "parts") not in (run.model / "model.json").read_text()


def test_a_changed_file_of_parts_cannot_be_resumed(train, shapes, tmp_path):
    file = shutil.copy(shapes, tmp_path / "masks.json")
    train(settings={"parts": str(file)})
    content = json.loads(file.read_bytes())
    write_json(file, content | {"annotations": content["annotations"][1:]})
    with pytest.raises(UsageError, match="or parts of"):
        train(settings={"parts": str(file)}, resume=True)


def test_parts_change_what_the_default_method_learns_in_its_first_stage(
    shapes, tiny_settings, tmp_path
):
    def first_losses(parts):
        # The IoU head learns only from boxes near a target. Untrained, the smallest are 24 px wide,
        # as these cells are on the toy photos.
        settings = tiny_settings | {"parts": parts, "part_cell": 120}
        owseg.train(shapes, tmp_path / parts, steps=1, settings=settings)
        return json.loads((tmp_path / parts / "metrics.jsonl").read_bytes())

    plain, with_parts = first_losses("none"), first_losses("grid")
    changed = {name for name in plain if plain[name] != with_parts[name]}
    assert changed == {"loss", "part_object", "part_box", "part_box_iou"}


def test_init_takes_an_rcnn_model(tiny_udos, shapes, tmp_path):
    run = owseg.train(
        shapes,
        tmp_path,
        init=tiny_udos.model,
        steps=1,
        val=shapes,
        settings={"learning_rate": 1e-6},
    )
    assert run.scores.mask["AR@10"] > 70


@pytest.mark.parametrize("method", ["owsegnet", "udos"])
def test_stages_are_drawn_and_leave_the_answer_alone(tiny_run, tiny_udos, shapes, tmp_path, method):
    model, photo = (
        (tiny_run if method == "owsegnet" else tiny_udos).model,
        shapes.parent / "train/0.png",
    )
    plain, staged = (
        owseg.predict(photo, tmp_path / str(on), model=model, stages=on) for on in (False, True)
    )
    assert plain.instances.read_bytes() == staged.instances.read_bytes()
    assert '"stages/0.jpg"' in staged.page.read_text()
    assert Image.open(tmp_path / "True/stages/0.jpg").height == 2 * (96 + 28)
    stages = owseg.load(model).stages(photo)
    assert list(stages)[:3] == ["Parts", "Groups", "Refined"]
    assert [len(masks) for masks in stages.values()][3:] == [1, 3]


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("recipe", ["udos-paper", "maskrcnn-paper"])
def test_full_size_on_real_photos(tmp_path, recipe, monkeypatch):
    masks = RoiHeads.masks

    def sure_of_the_whole_box(*arguments):
        outputs = masks(*arguments)
        return outputs | {"logits": 0 * outputs["logits"] + 10}

    monkeypatch.setattr(RoiHeads, "masks", sure_of_the_whole_box)
    run = owseg.train(
        SHARED / "data/nuts",
        tmp_path,
        recipe=recipe,
        steps=1,
        settings={"batch_size": 1, "choose_min_score": False, "masks_per_image": 8},
    )
    losses = json.loads((tmp_path / "metrics.jsonl").read_bytes())
    # Each background cell then costs 10. A round nut leaves 21% of its own box, and more of a
    # loose one. Targets that were empty, full or out of place would give 0% or nearly 100%.
    on_nuts = losses["refiner_mask"] / 3 if recipe == "udos-paper" else losses["part_mask"]
    assert 0.15 < on_nuts / 10 < 0.6
    photo = next((SHARED / "data/nuts").rglob("0.jpg"))
    assert len(owseg.load(run.model, settings={"detections": 20}).predict(photo, proposals=5)) == 5
