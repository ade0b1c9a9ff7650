import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import owseg
from owseg import InputError, UsageError
from owseg.core.regions import Candidates
from owseg.datasets.loading import read_dataset
from runners import FakeRunner


@pytest.fixture
def photos(shapes, tmp_path):
    return shutil.copytree(shapes.parent / "train", tmp_path / "photos")


def test_a_path_a_pil_image_and_an_array_agree(tiny_model, photos):
    image = Image.open(photos / "0.png")
    path, *others = map(tiny_model.predict, (str(photos / "0.png"), image, np.asarray(image)))
    assert len(path) == 2
    assert [other.masks for other in others] == [path.masks] * 2


def test_masks_are_in_the_frame_of_the_photo(tiny_model, photos):
    image = Image.open(photos / "0.png")
    small, large = (tiny_model.predict(each) for each in (image, image.resize((1283, 961))))
    assert large.masks.size == (961, 1283)
    assert np.allclose(np.sort(large.boxes, axis=0) / 10, np.sort(small.boxes, axis=0), atol=2)
    assert np.array_equal(large.boxes, large.masks.boxes())


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (500, 3)])
def test_slivers(tiny_model, size):
    assert tiny_model.predict(np.zeros((*size, 3), np.uint8), proposals=5).masks.size == size


def test_proposals_are_ranked_and_a_shorter_list_is_a_prefix(tiny_model, photos):
    five, ten = (tiny_model.predict(photos / "0.png", proposals=k) for k in (5, 10))
    assert len(ten) == 10
    assert (np.diff(ten.scores) <= 0).all()
    assert five.masks == ten.masks[:5]
    cut = tiny_model.predict(photos / "0.png", proposals=10, min_score=ten.scores[2])
    assert cut.masks == ten.masks[:3]


def test_the_file_opens_in_pycocotools_and_as_training_data(tiny_model, photos, tmp_path):
    run = owseg.predict(photos, tmp_path / "out", model=tiny_model, label="shape")
    coco, expected = COCO(run.instances), tiny_model.predict(photos / "0.png")
    records = coco.imgToAnns[1]
    assert (coco.imgs[1]["file_name"], coco.cats[1]["name"]) == ("0.png", "shape")
    assert np.array_equal([coco.annToMask(each) for each in records], expected.masks.dense())
    assert [each["score"] for each in records] == expected.scores.tolist()
    assert {each["iscrowd"] for each in records} == {0}
    assert (run.images, run.objects) == (4, len(coco.anns))
    assert read_dataset(tmp_path / "out", photos=True).samples[0].path.samefile(photos / "0.png")


def test_images_in_memory_and_with_no_objects(tiny_model, tmp_path):
    sources = [np.zeros((40, 50, 3), np.uint8), Image.new("L", (9, 9))]
    run = owseg.predict(sources, tmp_path, model=tiny_model, min_score=1)
    content = json.loads(run.instances.read_bytes())
    assert ([image["width"] for image in content["images"]], content["annotations"]) == (
        [50, 9],
        [],
    )


def test_an_unreadable_file_is_skipped_and_the_rest_kept(tiny_model, photos, tmp_path):
    (photos / "1.png").write_text("not a picture")
    run = owseg.predict(photos, tmp_path / "out", model=tiny_model)
    assert (run.images, len(run.failures)) == (3, 1)
    assert "1.png is not an image" in run.failures[0]
    assert len(list((tmp_path / "out" / "overlays").iterdir())) == 3


def test_a_run_with_no_results_does_not_block_the_next(tiny_model, photos, tmp_path):
    (photos / "1.png").write_text("not a picture")
    with pytest.raises(InputError, match="No image could be read"):
        owseg.predict(photos / "1.png", tmp_path / "out", model=tiny_model)
    assert owseg.predict(photos / "0.png", tmp_path / "out", model=tiny_model).images == 1


def test_earlier_output_is_never_overwritten(tiny_model, photos, tmp_path):
    first = owseg.predict(photos / "0.png", tmp_path / "out", model=tiny_model)
    before = first.instances.read_bytes()
    with pytest.raises(UsageError, match=r"already holds instances\.json"):
        owseg.predict(photos, tmp_path / "out", model=tiny_model)
    assert first.instances.read_bytes() == before


def test_an_interrupt_keeps_the_finished_images(tiny_model, photos, tmp_path):
    calls = iter(range(9))

    def find(pixels, count):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return Candidates.from_grids(pixels[None, ..., 0] - 127.5, 1, np.ones(1))

    with pytest.raises(KeyboardInterrupt):
        owseg.predict(
            photos,
            tmp_path / "out",
            model=replace(tiny_model, runner=FakeRunner(find)),
        )
    assert [sample.names[0] for sample in read_dataset(tmp_path / "out").samples] == [
        "0.png",
        "1.png",
    ]
