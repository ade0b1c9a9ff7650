"""Predict, export, edit, import, train."""

import json
import shutil
import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import owseg
from owseg import InputError
from owseg.datasets.loading import read_dataset
from owseg.formats.writers import WRITERS


@pytest.fixture
def photos(shapes, tmp_path):
    return shutil.copytree(shapes.parent / "train", tmp_path / "photos")


def test_corrections_made_in_cvat_are_what_the_next_model_learns(
    tiny_run, tiny_model, photos, shapes, tmp_path
):
    run = owseg.predict(photos, tmp_path / "out", model=tiny_model, formats="cvat")
    file = run.outputs["cvat"] / "annotations.xml"
    tree = ElementTree.parse(file)
    # Someone deletes the discs, which lie on the right, and redraws one square as a polygon.
    for image in tree.iterfind("image"):
        for mask in [mask for mask in image if int(mask.get("left")) > 55]:
            image.remove(mask)
    first = tree.find("image")
    first.remove(first[0])
    left, top, right, bottom = read_dataset(shapes).samples[0].objects.boxes[0]
    points = f"{left},{top};{right},{top};{right},{bottom};{left},{bottom}"
    ElementTree.SubElement(first, "polygon", label="object", points=points)
    tree.write(file)

    # With partial labels, nothing would teach that a deleted object is background.
    settings = {"labels": "complete", "learning_rate": 0.003, "holdout": 0}
    tuned = owseg.train(file, tmp_path / "run", init=tiny_run.model, steps=40, settings=settings)
    assert json.loads((tuned.model / "model.json").read_bytes())["training"]["objects"] == 4
    assert len(tiny_model.predict(photos / "1.png")) == 2
    assert (owseg.load(tuned.model).predict(photos / "1.png").boxes[:, 0] < 55).tolist() == [True]


def test_every_format_takes_a_photo_with_no_objects_and_one_in_memory(tiny_model, photos, tmp_path):
    sources = [photos / "0.png", np.zeros((30, 50, 3), np.uint8)]
    run = owseg.predict(
        sources,
        tmp_path / "out",
        model=tiny_model,
        formats=[name for name in WRITERS if not WRITERS[name].is_per_video],
        min_score=1,
    )
    for name in ("yolo", "cvat", "label-studio", "labelme", "id-maps"):
        report = owseg.check(run.outputs[name])
        assert (report.images, report.instances, report.problems) == (2, 0, [])


def test_output_among_the_photos_is_not_segmented_again(tiny_model, photos):
    for name in ("first", "second"):
        run = owseg.predict(
            photos, photos / name, model=tiny_model, formats=["yolo", "cutouts"], stages=True
        )
        assert run.images == 4


def test_a_results_list_is_joined_by_name_and_keeps_cocos_ids(tiny_model, photos, shapes, tmp_path):
    run = owseg.predict(photos, tmp_path / "a", model=tiny_model, formats="coco-results")
    from_list, from_file = (
        owseg.evaluate(shapes, predictions=path)
        for path in (run.outputs["coco-results"] / "results.json", run.instances)
    )
    assert from_list == from_file
    run = owseg.predict(
        shutil.copy(photos / "0.png", tmp_path / "000000000139.png"),
        tmp_path / "b",
        model=tiny_model,
    )
    assert read_dataset(run.instances).samples[0].id == "139"


def test_one_photo_gives_the_same_objects_however_it_is_saved(tiny_model, photos, tmp_path):
    photo, folder, exif = Image.open(photos / "0.png"), tmp_path / "saved", Image.Exif()
    exif[0x0112] = 6
    versions = {
        "a.JPG": (photo, {"quality": 95}),
        "a.webp": (photo, {"lossless": True}),
        "x/a.JPG": (photo.convert("CMYK"), {"quality": 95}),
        "y/a.JPG": (photo.rotate(90, expand=True), {"quality": 95, "exif": exif}),
        "é [1] %.TIF": (photo.convert("RGBA"), {}),
        "palette.png": (photo.quantize(), {}),
    }
    for name, (image, options) in versions.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, **options)
    (folder / "._a.jpg").write_bytes(b"\0\5\26\7")
    run, expected = (
        owseg.predict(folder, tmp_path / "out", model=tiny_model),
        tiny_model.predict(photo).masks,
    )
    samples = read_dataset(run.instances, photos=True).samples
    assert ({sample.names[0] for sample in samples}, run.failures) == (set(versions), [])
    for sample in samples:
        assert len(sample.objects) == 2
        assert (expected.iou(sample.objects.masks).max(axis=1) > 0.9).all()


def test_the_masks_of_a_large_photo_are_never_dense(tiny_model):
    photo = Image.effect_noise((64, 64), 90).resize((4096, 4096)).convert("RGB")
    tracemalloc.start()
    try:
        found = tiny_model.predict(photo, proposals=130)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Dense masks take a byte for each pixel. Drawing one takes a float for each, twice at most.
    assert len(found) > 40
    assert peak < 12 * 4096**2


def test_training_runs_the_checks_first(shapes, tmp_path):
    data = shutil.copytree(shapes.parent, tmp_path / "data")
    Image.new("RGB", (96, 128)).save(data / "train/3.png")
    with pytest.raises(InputError, match=r"image 3\.png: .* is 96x128, but .* for 128x96"):
        owseg.train(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()
