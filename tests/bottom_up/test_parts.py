import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from skimage import data

import owseg
from builders import SHARED, coco_rle, needs_shared, rectangles, write_json
from owseg import InputError, UsageError
from owseg.bottom_up.settings import PartSettings
from owseg.bottom_up.sources import ALGORITHMS, PartSource
from owseg.bottom_up.store import PartStore
from owseg.datasets.loading import read_dataset

BY_CONTENT = ["selective-search", "mcg"]


@pytest.fixture
def photos(shapes, tmp_path):
    return shutil.copytree(shapes.parent / "train", tmp_path / "photos")


def stored(folder):
    return sorted(folder.glob("store/*/*/*.json"))


@pytest.mark.parametrize("source", BY_CONTENT)
def test_plain_shapes_are_among_the_parts(shapes, tmp_path, source):
    run = owseg.parts(shapes, tmp_path, source=source)
    for truth, found in zip(
        *(read_dataset(each).samples for each in (shapes, tmp_path)), strict=True
    ):
        assert (truth.objects.masks.iou(found.objects.masks).max(axis=1) > 0.7).all()
    assert len(COCO(run.instances).anns) == run.parts
    assert read_dataset(tmp_path, photos=True).samples[0].path.name == "0.png"


@pytest.mark.parametrize("source", BY_CONTENT)
def test_size_limits_scale_with_the_image(source):
    for size in ((200, 150), (1600, 1200)):
        masks = ALGORITHMS[source].run(Image.fromarray(data.coffee()).resize(size), PartSettings())
        shares, boxes = masks.areas() / np.prod(size), masks.boxes()
        sides = boxes[:, 2:] - boxes[:, :2]
        assert masks.size == size[::-1]
        assert 0.0015 < shares.min() < 0.003
        assert 0.05 < shares.max() < 0.285
        assert (sides.max(axis=1) / sides.min(axis=1)).max() < 8.3
        assert len(set(masks.counts)) == len(masks)


@pytest.mark.parametrize("source", ALGORITHMS)
@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 2), (40, 30)])
def test_blank_images_and_slivers(source, size):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    for pixels in (noise, noise * 0):
        masks = ALGORITHMS[source].run(Image.fromarray(pixels), PartSettings())
        assert masks.size == size
        assert masks.areas().all()


def test_the_grid_tiles_the_image_in_cells_of_64_pixels_at_640():
    for scale in (1, 2):
        masks = ALGORITHMS["grid"].run(Image.new("RGB", (640 * scale, 100 * scale)), PartSettings())
        assert (masks.dense().sum(axis=0) == 1).all()
        assert (masks.boxes()[[1, -1]] / scale).tolist() == [[64, 0, 128, 64], [576, 64, 640, 100]]


@pytest.mark.parametrize("source", BY_CONTENT)
def test_workers_do_not_change_the_result(photos, tmp_path, source):
    runs = [owseg.parts(photos, tmp_path / str(n), source=source, workers=n) for n in (1, 2)]
    assert runs[0].instances.read_bytes() == runs[1].instances.read_bytes()


def test_only_new_content_and_new_settings_are_computed(photos, tmp_path, monkeypatch):
    computed, compute = [], PartSource.compute
    monkeypatch.setattr(PartSource, "compute", lambda *a: computed.append(a[1].id) or compute(*a))

    def made(**settings):
        computed.clear()
        owseg.parts(photos, tmp_path / "out", workers=1, settings=settings)
        return list(computed)

    assert len(made()) == 4
    whole = (tmp_path / "out/instances.json").read_bytes()
    stored(tmp_path / "out")[0].unlink()
    assert len(made()) == 1
    assert (tmp_path / "out/instances.json").read_bytes() == whole
    (photos / "0.png").rename(photos / "renamed.png")
    Image.open(photos / "1.png").rotate(180).save(photos / "1.png")
    assert made(part_limit=2, part_cell=32) == ["1.png"]
    assert len(COCO(tmp_path / "out/instances.json").anns) == 8
    assert len(made(part_scales=[80])) == 4


def test_unreadable_photos_are_named_and_skipped(photos, tmp_path):
    (photos / "empty.jpg").touch()
    (photos / "1.png").write_bytes((photos / "1.png").read_bytes()[:2000])
    run = owseg.parts(photos, tmp_path / "out", source="grid")
    assert run.images == 3
    assert sorted(failure.split()[0] for failure in run.failures) == [
        str(photos / "1.png"),
        str(photos / "empty.jpg"),
    ]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_parts_are_in_the_frame_of_the_upright_photo(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / f"a.{suffix}", exif=exif)
    for _ in range(2):  # The second call finds the first one's file among the photos.
        run = owseg.parts(tmp_path, tmp_path, source="grid")
        assert ([s.size for s in read_dataset(run.instances).samples], run.failures) == (
            [(40, 20)],
            [],
        )


def test_a_coco_file_is_a_source(shapes, tmp_path):
    masks = rectangles([(0, 0, 5, 5), (0, 0, 0, 0), (10, 10, 30, 20)], (96, 128))
    results = [
        {"image_id": image_id, "segmentation": coco_rle(mask), "score": score}
        for image_id in (2, 99)
        for mask, score in zip(masks, (0.2, 0.9, 0.7), strict=True)
    ]
    file = write_json(tmp_path / "sam.json", results)
    run = owseg.parts(shapes, tmp_path / "out", source=file)
    boxes = [sample.objects.boxes.tolist() for sample in read_dataset(run.instances).samples]
    assert boxes == [[], [], [[10, 10, 30, 20], [0, 0, 5, 5]], []]
    with pytest.raises(InputError, match="none of the images"):
        owseg.parts(shapes, tmp_path / "out", source=write_json(file, results[3:]))
    with pytest.raises(UsageError, match="boxes alone"):
        owseg.parts(
            shapes,
            tmp_path / "out",
            source=write_json(file, [{"image_id": 2, "bbox": [0, 0, 1, 1]}]),
        )


def test_a_dataset_file_with_more_images_is_joined_by_name(shapes, photos, tmp_path):
    (photos / "0.png").unlink()
    run = owseg.parts(photos, tmp_path / "out", source=shapes)
    assert owseg.evaluate(shapes, predictions=run.instances).mask["AR@10"] == 75


def test_no_other_file_is_overwritten(shapes, tmp_path):
    run = owseg.parts(shapes, tmp_path, source="grid")
    with pytest.raises(UsageError, match="would be overwritten"):
        owseg.parts(shapes, tmp_path, source=run.instances)
    shutil.copy(shapes, run.instances)
    with pytest.raises(UsageError, match="would be overwritten"):
        owseg.parts(shapes, tmp_path, source="grid")
    assert run.instances.read_bytes() == shapes.read_bytes()


def test_the_stored_format(shapes, tmp_path):
    """Version 1, spelled out: stores must stay readable."""
    dataset = read_dataset(shapes, photos=True)
    store = PartStore(tmp_path, PartSource.named("grid", PartSettings()))
    store.fill(dataset.samples[:1], dataset)
    (path,) = stored(tmp_path)
    assert path.parts[-3] == "grid-505786575a657ec1"
    mask = rectangles([(1, 2, 5, 9)], (96, 128))
    content = {"format_version": 1, "size": [96, 128], "scores": [0.5], "boxes": [[1, 2, 5, 9]]}
    content["counts"] = [coco_rle(mask[0])["counts"]]
    write_json(path, content)
    assert np.array_equal(store.read(dataset.samples[0]).masks.dense(), mask)
    for text, cause in ((json.dumps(content | {"format_version": 2}), "upgrade"), ("{", "JSON")):
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            store.read(dataset.samples[0])


@pytest.mark.slow
@needs_shared
def test_on_real_photos_mcg_ranks_better_than_selective_search(tmp_path):
    content = json.loads((SHARED / "data/coco/val.json").read_bytes())
    content["images"] = content["images"][:12]
    ids = {image["id"] for image in content["images"]}
    content["annotations"] = [each for each in content["annotations"] if each["image_id"] in ids]
    file, recalls = write_json(tmp_path / "val.json", content), []
    for source in BY_CONTENT:
        run = owseg.parts(file, tmp_path, source=source, images=SHARED / "data/coco/val")
        recalls.append(owseg.evaluate(file, predictions=run.instances).mask["AR@100"])
    assert 2 < recalls[0] < recalls[1]
