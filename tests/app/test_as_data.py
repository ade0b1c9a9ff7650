"""A project as the data of the other verbs."""

import pytest

import owseg
from builders import coco_rle, rectangles, write_json
from fake_model import FakeModel, centres
from owseg.naming.described import described_proposals
from owseg.naming.from_data import choose_examples, fit_examples

SIZE = (240, 320)


@pytest.fixture
def project(api, tmp_path):
    """The first two of four photos are finished, with their blue square alone."""
    for photo in (1, 2):
        api.open(photo)
        api.edit("add", point=centres(photo - 1)["blue"], class_=api.classes()["square"])
        api.edit("finish")
    return tmp_path / "project"


def test_check_view_and_parts_read_the_finished_photos(project, tmp_path):
    report = owseg.check(project)
    assert (report.format, report.images, report.instances) == ("project", 2, 2)
    assert owseg.view(project, tmp_path / "page").images == 2
    assert owseg.parts(project, tmp_path / "parts", source="grid", workers=1).images == 2


def test_predictions_for_unfinished_photos_are_not_scored(project, tmp_path):
    (square,) = rectangles([(194, 42, 254, 102)], SIZE)
    mask = {"category_id": 2, "score": 0.9, "segmentation": coco_rle(square)}
    content = {
        "images": [
            {"id": i, "file_name": f"00{i}.png", "height": 240, "width": 320} for i in range(4)
        ],
        "annotations": [mask | {"id": i, "image_id": i} for i in (0, 3)],
        "categories": [{"id": 2, "name": "square"}],
    }
    scores = owseg.evaluate(project, predictions=write_json(tmp_path / "found.json", content))
    assert scores.names == {"found": 1, "right": 1}


def test_what_a_finished_photo_leaves_out_is_unwanted_however_alike(api, shapes, tmp_path):
    """The red disc and the green dot look the same here, and only the dot is labelled."""

    class ColourBlind(FakeModel):
        def encode(self, image):
            encoded = super().encode(image)
            encoded._pixels = encoded._pixels * 0 + 200
            return encoded

    api.edit("add", point=centres(0)["green"], class_=api.classes()["dot"])
    api.edit("finish")
    examples = fit_examples(ColourBlind().encode, choose_examples(tmp_path / "project", {}))
    found = examples.objects(described_proposals(ColourBlind().encode(shapes / "001.png")))
    assert found.categories.tolist() == ["dot"]
    assert found.masks.areas()[0] < 400


def test_converting_says_how_many_photos_are_not_finished(project, tmp_path, caplog):
    owseg.convert(project, tmp_path / "out", formats="coco")
    assert "2 of its 4 photos are not finished" in caplog.text
