"""`predict` with `resume=True` adds to a folder, and loses nothing that is in it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import owseg
from owseg import UsageError
from owseg.core.storage.output import OutputFolder
from owseg.datasets.loading import read_dataset
from owseg.inference.model_folder import SHIPPED


def pixels(width):
    """A bright bar of 10 x `width` pixels, which is two objects if it is wider than 32."""
    array = np.zeros((20, 64, 3), np.uint8)
    array[5:15, :width] = 255
    return array


def photo(path, width):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(width)).save(path)


def areas(folder="out"):
    """Return each image's id, name and total mask area."""
    content = json.loads(Path(folder, "instances.json").read_bytes())
    records = content["annotations"]
    return [
        (i["id"], i["file_name"], sum(r["area"] for r in records if r["image_id"] == i["id"]))
        for i in content["images"]
    ]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_second_folder_is_added_even_with_equal_names(model):
    photo("monday/b.png", 10)
    photo("tuesday/a.png", 20)
    photo("tuesday/b.png", 30)
    owseg.predict("monday", "out", model=model, formats=["labelme", "yolo"])
    monday = contents("out/labelme")
    run = owseg.predict("tuesday", "out", model=model, resume=True)
    expected = [(1, "b.png", 100), (2, "../tuesday/a.png", 200), (3, "../tuesday/b.png", 300)]
    assert (areas(), run.images, model.log.photos) == (expected, 3, 3)
    assert monday.items() <= contents("out/labelme").items()
    for data in ("out", "out/labelme", "out/yolo"):
        samples = read_dataset(data, photos=True, split="all").samples
        drawn = sorted((np.asarray(s.photo())[..., 0] > 127).sum() for s in samples)
        assert drawn == [100, 200, 300]
    owseg.predict(".", "out", model=model, resume=True)
    assert (areas(), model.log.photos) == (expected, 3)


def test_ids_stay_when_photos_come_go_or_change(model):
    for name, width in (("b", 10), ("c", 11), ("d", 12), ("e", 13)):
        photo(f"photos/{name}.png", width)
    owseg.predict("photos", "out", model=model)
    photo("photos/a.png", 20)
    photo("photos/b.png", 21)
    Path("photos/c.png").unlink()
    Path("photos/d.png").write_text("no longer a picture")
    os.utime("photos/e.png", (0, 0))
    run = owseg.predict("photos", "out", model=model, resume=True)
    assert areas() == [(1, "b.png", 210), (2, "c.png", 110), (4, "e.png", 130), (5, "a.png", 200)]
    assert (model.log.photos, len(run.failures)) == (4 + 2, 1)
    assert not Path("out/viewer/0.jpg").exists()


def test_copies_and_labels_outlive_their_photos(model):
    photo("monday/a.png", 10)
    photo("tuesday/b.png", 20)
    formats = ["labelme", "yolo", "cvat", "label-studio", "id-maps", "cutouts"]
    owseg.predict("monday", "out", model=model, formats=formats)
    before, original = contents("out"), Path("monday/a.png").read_bytes()
    shutil.rmtree("monday")
    for _ in range(2):
        assert owseg.predict("tuesday", "out", model=model, resume=True).images == 2
    assert before.keys() <= contents("out").keys()
    assert Path("out/labelme/a.png").read_bytes() == original
    for name in formats[:-1]:
        report = owseg.check(f"out/{name}", split="all")
        assert (report.images, report.instances, report.errors) == (2, 2, 0)


@pytest.mark.parametrize("moved", ["photos", "out"])
def test_a_moved_folder_is_recognised(model, moved):
    photo("photos/a.png", 10)
    owseg.predict("photos", "out", model=model)
    shutil.copytree(moved, f"deeper/{moved}", copy_function=shutil.copyfile)
    shutil.rmtree(moved)
    photos, out = (f"deeper/{each}" if each == moved else each for each in ("photos", "out"))
    owseg.predict(photos, out, model=model, resume=True)
    assert (areas(out), model.log.photos) == ([(1, "a.png", 100)], 1)
    assert owseg.check(out).errors == 0


def test_arrays_are_added_and_known_again(model):
    owseg.predict([pixels(10), pixels(10)], "out", model=model)
    owseg.predict([pixels(20), pixels(10)], "out", model=model, resume=True)
    assert ([area for _, _, area in areas()], model.log.photos) == ([100, 100, 200], 3)


def test_options_are_kept_and_formats_can_be_added(model):
    photo("photos/a.png", 50)
    options = {"label": "nut", "proposals": 1, "formats": "label-studio", "url_prefix": "/p/"}
    owseg.predict("photos", "out", model=model, **options)
    photo("photos/b.png", 50)
    run = owseg.predict("photos", "out", model=model, formats="yolo", resume=True)
    assert (list(run.outputs), owseg.check("out").classes) == (["label-studio", "yolo"], {"nut": 2})
    tasks = json.loads(Path("out/label-studio/tasks.json").read_bytes())
    assert [task["data"]["image"] for task in tasks] == ["/p/a.png", "/p/b.png"]
    with pytest.raises(UsageError, match="`label='bolt'`, since it was begun with `label='nut'`"):
        owseg.predict("photos", "out", model=model, label="bolt", resume=True)
    Path("out/cvat").mkdir()
    with pytest.raises(UsageError, match="already holds cvat"):
        owseg.predict("photos", "out", model=model, formats="cvat", resume=True)


def test_corrections_and_files_moved_in_stay(model):
    photo("photos/a.png", 10)
    owseg.predict("photos", "out", model=model, formats="labelme")
    photo("out/labelme/mine.png", 5)
    Path("out/labelme/a.json").write_text("corrected")
    os.utime("out/labelme/a.json", (0, 0))
    before = contents("out/labelme")
    photo("photos/b.png", 20)
    owseg.predict("photos", "out", model=model, resume=True)
    assert before.items() < contents("out/labelme").items()

    photo("photos/a.png", 30)
    with pytest.raises(UsageError, match=r"a\.json has changed"):
        owseg.predict("photos", "out", model=model, resume=True)
    assert before.items() < contents("out/labelme").items()
    Path("out/labelme/a.json").rename("a.json")
    owseg.predict("photos", "out", model=model, resume=True)
    assert (areas(), model.log.photos) == ([(1, "a.png", 300), (2, "b.png", 200)], 3)


def test_a_corrected_coco_file_is_reported_before_any_work(model):
    photo("photos/a.png", 10)
    run = owseg.predict("photos", "out", model=model)
    run.instances.write_text(corrected := run.instances.read_text().replace("object", "nut"))
    photo("photos/b.png", 10)
    with pytest.raises(UsageError, match=r"instances\.json has changed"):
        owseg.predict("photos", "out", model=model, resume=True)
    assert (run.instances.read_text(), model.log.photos) == (corrected, 1)


def test_a_changed_photo_keeps_no_cutout_of_its_earlier_version(model):
    photo("photos/a.png", 50)
    owseg.predict("photos", "out", model=model, formats="cutouts")
    photo("photos/a.png", 10)
    owseg.predict("photos", "out", model=model, resume=True)
    assert [path.name for path in Path("out/cutouts/a").iterdir()] == ["1.png"]


@pytest.mark.parametrize("source", ["out/labelme", "out/overlays/*.jpg", "link"])
def test_its_own_output_is_no_source(model, source):
    photo("photos/a.png", 10)
    owseg.predict("photos", "out", model=model, formats="labelme")
    Path("link").symlink_to("out/viewer")
    before = contents("out")
    with pytest.raises(UsageError, match="among the results"):
        owseg.predict(source, "out", model=model, resume=True)
    assert contents("out") == before


def test_an_output_among_the_photos_is_passed_over(model):
    photo("photos/a.png", 10)
    for _ in range(2):
        run = owseg.predict("photos", "photos", model=model, formats="yolo", resume=True)
    assert (run.images, model.log.photos) == (1, 1)


def test_every_verb_respects_the_lock(model, shapes):
    calls = [
        lambda: owseg.predict(pixels(10), "out", model=model),
        lambda: owseg.view(shapes, "out"),
        lambda: owseg.parts(shapes, "out", source="grid"),
        lambda: owseg.export("out"),
    ]
    with OutputFolder("out"):
        for call in calls:
            with pytest.raises(UsageError, match="Another owseg"):
                call()
    assert not Path("out").exists()


def test_coco_names_give_their_ids_in_every_call(model):
    for name in ("val/000000000139.png", "more/000000000007.png"):
        photo(name, 10)
        owseg.predict(name, "out", model=model, resume=True)
    photo("other/a.png", 10)
    owseg.predict("other", "out", model=model, resume=True)
    assert [number for number, _, _ in areas()] == [139, 7, 140]


def test_photos_that_are_gone_for_a_new_format_are_counted(model, caplog):
    photo("monday/a.png", 10)
    photo("tuesday/b.png", 20)
    owseg.predict("monday", "out", model=model)
    shutil.rmtree("monday")
    owseg.predict("tuesday", "out", model=model, formats="labelme", resume=True)
    assert "1 earlier photos, such as a.png, are gone" in caplog.text
    assert Path("out/labelme/a.json").exists()


def test_photos_that_share_only_the_top_folder_spell_out_no_path(model, tmp_path):
    photo("monday/a.png", 10)
    photo("tuesday/b.png", 20)
    owseg.predict("monday", "out", model=model)
    # As if the first photo had come from another disk, which is now unplugged.
    request = Path("out/.owseg-progress/request.json")
    request.write_text(json.dumps(json.loads(request.read_text()) | {"root": "/no/such/disk"}))
    owseg.predict("tuesday", "out", model=model, resume=True)
    assert tmp_path.name in Path("out/instances.json").read_text()
    assert tmp_path.name not in Path("out/index.html").read_text()
    assert Path("out/overlays/tuesday/b.jpg").exists()


def test_a_batch_that_was_moved_into_a_dataset_is_read(model):
    for day in ("monday", "tuesday", "friday"):
        photo(f"{day}/a.png", 10)
    Path("labelled").mkdir()
    for day in ("monday", "tuesday"):
        owseg.predict(day, f"out-{day}", model=model, formats="labelme")
        shutil.move(f"out-{day}/labelme", f"labelled/{day}")
    owseg.predict("friday", "labelled/unchecked", model=model, formats="labelme")
    samples = read_dataset("labelled", photos=True).samples
    assert [sample.names[0] for sample in samples] == ["monday/a.png", "tuesday/a.png"]


def test_a_changed_photo_that_is_not_given_keeps_its_labels_and_its_copy(model, caplog):
    photo("monday/a.bmp", 10)
    photo("monday/a.png", 11)
    photo("tuesday/b.png", 20)
    owseg.predict("monday", "out", model=model, formats="labelme")
    before = contents("out/labelme")
    photo("monday/a.bmp", 30)
    owseg.predict("tuesday", "out", model=model, resume=True)
    assert [area for *_, area in areas()] == [100, 110, 200]
    assert before.items() <= contents("out/labelme").items()
    assert "1 photos, such as a.bmp, have changed" in caplog.text


def test_another_photo_of_the_same_size_and_time_is_segmented(model):
    for width in (10, 20):
        photo("photos/a.bmp", width)
        os.utime("photos/a.bmp", (0, 0))
        owseg.predict("photos", "out", model=model, resume=True)
        assert areas() == [(1, "a.bmp", 10 * width)]


def test_a_moved_output_knows_its_photos_among_new_ones(model):
    photo("monday/a.png", 10)
    photo("tuesday/b.png", 20)
    owseg.predict("monday", "out", model=model)
    os.renames("out", "deeper/out")
    owseg.predict(["monday", "tuesday"], "deeper/out", model=model, resume=True)
    assert areas("deeper/out") == [(1, "a.png", 100), (2, "../tuesday/b.png", 200)]
    assert owseg.check("deeper/out").errors == 0


def test_a_model_folder_that_is_named_graphs_is_found_again_from_elsewhere(monkeypatch):
    """The package has a folder of that name beside its models."""
    shutil.copytree(SHIPPED / "default", "graphs")
    photo("photos/a.png", 10)
    owseg.predict("photos", "out", model="graphs", device="cpu", settings={"image_size": 64})
    monkeypatch.chdir("photos")
    assert owseg.predict(".", "../out", resume=True, device="cpu").images == 1
