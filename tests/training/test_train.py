import json
import shutil

import pytest
from PIL import Image
from safetensors.torch import load_file

import owseg
from builders import write_json
from owseg import InputError, UsageError
from owseg.training.run_folder import RunFolder


@pytest.fixture
def train(shapes, tiny_settings, tmp_path):
    def run(name="run", data=shapes, steps=3, settings=(), **options):
        settings = tiny_settings | dict(settings)
        return owseg.train(
            data, tmp_path / name, steps=steps, settings=settings, device="cpu", **options
        )

    return run


def weights(run):
    return (run.model / "model.safetensors").read_bytes()


def record(folder):
    return json.loads((folder / "model.json").read_bytes())


def test_a_tiny_model_overfits_and_records_how(tiny_run):
    assert tiny_run.scores.mask["AR@10"] > 70
    assert tiny_run.scores.mask["AP"] > 70
    saved = record(tiny_run.model)
    assert saved["scores"]["mask"] == tiny_run.scores.mask
    assert [saved["training"][key] for key in ("images", "objects", "steps")] == [4, 8, 200]
    assert not (tiny_run.model.parent / "features").exists()


@pytest.mark.slow
def test_another_encoder_and_refiner_overfit_too(train, shapes, tiny_dino):
    run = train(steps=150, val=shapes, settings={"encoders": [tiny_dino], "mask_head": "roi"})
    assert run.scores.mask["AR@10"] > 50


def test_the_saved_recipe_repeats_the_run_and_another_seed_does_not(train, shapes, tmp_path):
    first = train()
    again = owseg.train(
        shapes, tmp_path / "again", recipe=tmp_path / "run" / "recipe.toml", device="cpu"
    )
    assert weights(again) == weights(first)
    assert weights(train("other", seed=1)) != weights(first)


def test_the_cache_does_not_change_the_result_and_keeps_to_its_limit(train, tmp_path):
    cache = tmp_path / "cache"
    limited = train("a", settings={"cache_dir": str(cache), "cache_gb": 1e-4})
    assert 0 < sum(file.stat().st_size for file in cache.glob("*/*")) < 1e5
    assert weights(limited) == weights(train("b"))


def test_resuming_a_finished_run_changes_nothing(tiny_run, shapes, tmp_path):
    run = shutil.copytree(tiny_run.model.parent, tmp_path / "run")
    resumed = owseg.train(shapes, run, resume=True, device="cpu")
    assert (weights(resumed), record(resumed.model)) == (weights(tiny_run), record(tiny_run.model))


def test_a_full_disk_leaves_the_last_checkpoint_whole(train, tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    def fill_disk_at_step_3(self, step, losses):
        if step == 3:
            monkeypatch.setattr("os.fsync", fail)

    monkeypatch.setattr(RunFolder, "add_metrics", fill_disk_at_step_3)
    with pytest.raises(OSError, match="No space"):
        train(steps=4, settings={"checkpoint_every": 2})
    monkeypatch.undo()
    assert load_file(tmp_path / "run/last/training.safetensors")["step"] == 2
    assert weights(train(steps=4, resume=True)) == weights(train("whole", steps=4))


def test_a_used_folder_and_changed_settings_or_data_are_refused(train, shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "data") / "train.json"
    train(data=data)
    with pytest.raises(UsageError, match="Pass `resume=True`"):
        train(data=data)
    with pytest.raises(UsageError, match="batch_size was 2 and is now 1"):
        train(data=data, resume=True, settings={"batch_size": 1})
    shutil.copy(data.parent / "train/1.png", data.parent / "train/0.png")
    with pytest.raises(
        UsageError, match=r"images, annotations or parts of train\.json have changed"
    ):
        train(data=data, resume=True)


def test_init_takes_a_models_network_and_weights(tiny_run, shapes, tmp_path):
    run = owseg.train(
        shapes, tmp_path, init=tiny_run.model, steps=1, val=shapes, settings={"learning_rate": 1e-5}
    )
    assert run.scores.mask["AR@10"] > 70


def test_seen_and_holdout_limit_what_is_learned(train):
    run = train(seen="disc", settings={"holdout": 0.25})
    training = record(run.model)["training"]
    assert (training["images"], training["objects"], training["seen"]) == (3, 3, ["disc"])
    assert (run.scores.images, run.scores.objects) == (1, 1)


def test_faulty_data_is_refused_before_anything_is_written(train, shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "data") / "train.json"
    (data.parent / "train/2.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"2\.png"):
        train(data=data)
    shutil.copy(data.parent / "train/1.png", data.parent / "train/2.png")
    content = json.loads(data.read_bytes())
    content["annotations"] = [each | {"iscrowd": 1} for each in content["annotations"]]
    with pytest.raises(InputError, match="no object masks to train on"):
        train(data=write_json(data, content))
    assert not (tmp_path / "run").exists()


def test_the_cache_knows_a_changed_photo_and_another_size(train, shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "data") / "train.json"
    shared = {"cache_dir": str(tmp_path / "cache")}
    train("first", data, settings=shared)
    Image.new("RGB", (128, 96), "blue").save(data.parent / "train/0.png")
    for size in (128, 96):
        cached = train(f"cached{size}", data, settings=shared | {"image_size": size})
        assert weights(cached) == weights(train(f"anew{size}", data, settings={"image_size": size}))


def test_a_box_with_no_extent_is_taken_from_its_mask(train, shapes, tmp_path):
    content = json.loads(shapes.read_bytes())
    flat = [each | {"bbox": [5, 5, 0, 9]} for each in content["annotations"]]
    data = write_json(tmp_path / "flat.json", content | {"annotations": flat})
    assert weights(train(data=data, images=shapes.parent / "train")) == weights(train("clean"))


def test_a_second_run_in_the_same_folder_is_refused_while_the_first_trains(train, monkeypatch):
    def start_another(self, step, metrics):
        monkeypatch.undo()
        train(resume=True)

    monkeypatch.setattr(RunFolder, "add_metrics", start_another)
    with pytest.raises(UsageError, match="Another owseg is writing"):
        train()


def test_a_run_deletes_only_what_it_wrote(train, tmp_path):
    run = train(steps=1).model.parent
    ours = [run / "last/.model.json.0123abcd.partial"]
    theirs = [run / "features/notes.txt", run / "features/mine/a.safetensors", run / ".a.partial"]
    for path in ours + theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
    train(steps=1, resume=True)
    assert [path.exists() for path in ours + theirs] == [False, True, True, True]
    assert len(list((run / "features").iterdir())) == 2
