"""Label Studio's exports, as its tags and storages shape them."""

import base64

import numpy as np
import pytest

import owseg
from builders import rectangles, save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from owseg.formats.tools import label_studio_rle

SIZE, BOX = (50, 100), [10, 10, 30, 30]
POINTS = [[10, 20], [30, 20], [30, 60], [10, 60]]
RLE = label_studio_rle.encode(10, 10, np.ones((20, 20), bool), SIZE)


def result(kind, value, **more):
    frame = {"original_width": 100, "original_height": 50, "to_name": "image", "id": "r"}
    return frame | {"type": kind, "value": value} | more


def polygon(**more):
    return result("polygonlabels", {"points": POINTS, "polygonlabels": ["nut"]}, **more)


def export(folder, *results, data=None, photos=("a.jpg",)):
    for name in photos:
        save(folder / "images" / name, np.zeros((*SIZE, 3)))
    task = {"data": data or {"image": "a.jpg"}, "annotations": [{"result": list(results)}]}
    return write_json(folder / "export.json", [task | {"predictions": [286]}])


def found(file):
    return [
        (sample.path.name, label, box)
        for sample in read_dataset(file, True).samples
        for label, box in zip(sample.objects.categories, sample.objects.boxes.tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    "results",
    [
        [result("magicwand", {"rle": RLE}), result("labels", {"rle": RLE, "labels": ["nut"]})],
        [
            result("magicwand", {"rle": RLE}),
            result("brushlabels", {"rle": RLE, "brushlabels": ["nut"]}),
        ],
        [result("labels", {"points": POINTS, "labels": ["nut"]})],
        [result("polygon", {"points": POINTS}), result("choices", {"choices": ["nut"]})],
        [polygon(type="PolygonLabels")],
        [polygon(image_rotation=90)],
        [polygon(original_width=1, original_height=1)],
        [{"type": "brushlabels", "value": {"rle": RLE, "brushlabels": ["nut"]}}],
        [
            result(
                "vectorlabels",
                {
                    "vertices": [{"x": x, "y": y} for x, y in POINTS],
                    "closed": True,
                    "vectorlabels": ["nut"],
                },
            )
        ],
    ],
)
def test_every_way_to_draw_a_square_reads_the_same(tmp_path, results):
    file = export(tmp_path, *results)
    assert found(file) == [("a.jpg", "nut", BOX)]
    assert read_dataset(file).samples[0].objects.masks.areas().tolist() == [400]


def test_a_bitmask_is_its_opaque_pixels(tmp_path):
    png = save(tmp_path / "m.png", rectangles([BOX], SIZE)[0][..., None] * [0, 0, 0, 255])
    address = f"data:image/png;base64,{base64.b64encode(png.read_bytes()).decode()}"
    region = result("bitmasklabels", {"imageDataURL": address, "bitmasklabels": ["nut"]})
    assert found(export(tmp_path, region)) == [("a.jpg", "nut", BOX)]


def test_a_rectangle_turns_about_its_first_corner(tmp_path):
    value = {"x": 50, "y": 20, "width": 30, "height": 20, "rotation": 90}
    assert found(export(tmp_path, result("rectangle", value)))[0][2] == [40, 10, 50, 40]


def test_what_is_no_outline_is_counted_and_blocks_nothing(tmp_path):
    others = [
        *(result("keypointlabels", {"x": 1, "y": 1, "width": 1}, id=i) for i in "ab"),
        result("blob", {"points": POINTS}, id="c"),
        result("polygon", {"points": POINTS, "closed": False}, id="d"),
        {"type": "relation", "from_id": "a", "to_id": "b"},
    ]
    report = owseg.check(export(tmp_path, polygon(), *others))
    assert (report.classes, report.crowds, report.errors) == ({"nut": 1}, 0, 0)
    assert [problem.cause for problem in report.problems] == [
        "a region of type 'keypointlabels' is no outline, and is left out (2 in all)",
        "a region of type 'blob' is no outline, and is left out",
        "an open path has no area, and is left out",
    ]
    assert report.notes == ["1 results (relation) draw nothing, and are left out."]


@pytest.mark.parametrize(
    ("data", "place"),
    [
        ({"before": "a.jpg", "after": "b.jpg"}, {"to_name": "after"}),
        ({"image1": "a.jpg", "image2": "b.jpg"}, {"to_name": "img-2"}),
        ({"pages": ["a.jpg", "b.jpg"]}, {"item_index": 1}),
    ],
)
def test_a_region_goes_to_its_own_image(tmp_path, data, place):
    file = export(tmp_path, polygon(**place), data=data, photos=["a.jpg", "b.jpg"])
    assert found(file) == [("b.jpg", "nut", BOX)]


def test_only_the_config_can_tell_some_images_apart(tmp_path):
    file = export(tmp_path, polygon(), data={"x": "a.jpg", "y": "b.jpg"}, photos=["a.jpg", "b.jpg"])
    with pytest.raises(InputError, match=r"task 1: a region is on 'image', .* config\.xml"):
        found(file)
    (tmp_path / "config.xml").write_text('<View><Image name="image" value="$y"/></View>')
    assert found(file) == [("b.jpg", "nut", BOX)]


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("/data/upload/3/0f3a9c1e-a_b.jpg", "a b.jpg"),
        ("/data/upload/3/0f3a9c1e-a.jpg", "0f3a9c1e-a.jpg"),
        ("/storage-data/uploaded/?filepath=upload/3/0f3a9c1e-a.jpg", "a.jpg"),
        ("/data/local-files/?d=Users%5Cme%5Ca.jpg", "a.jpg"),
        ("gs://bucket/day/a#1.jpg", "a#1.jpg"),
        ("https://example.com/day/a%20b.jpg?Signature=x.y", "a b.jpg"),
        (
            f"/tasks/1/resolve/?fileuri={base64.urlsafe_b64encode(b's3://b/a.jpg').decode()}",
            "a.jpg",
        ),
    ],
)
def test_photos_are_found_from_any_storage(tmp_path, address, name):
    file = export(tmp_path, polygon(), data={"image": address}, photos=[name])
    assert found(file) == [(name, "nut", BOX)]


def test_two_uploads_of_one_name_are_never_one_photo(tmp_path):
    save(tmp_path / "a.jpg", np.zeros((*SIZE, 3)))
    tasks = [
        {"data": {"image": f"/data/upload/1/{digit * 8}-a.jpg"}, "annotations": [{"result": []}]}
        for digit in "01"
    ]
    with pytest.raises(InputError, match="may be another's photo"):
        read_dataset(write_json(tmp_path / "export.json", tasks))


def test_predictions_that_are_only_ids_block_nothing(tmp_path):
    save(tmp_path / "a.jpg", np.zeros((*SIZE, 3)))
    tasks = [
        {"data": {"image": "b.jpg"}, "annotations": [], "predictions": [286]},
        {"data": {"image": "a.jpg"}, "predictions": [{"result": [polygon(score=1)]}]},
    ]
    file = write_json(tmp_path / "export.json", tasks)
    (sample,) = read_dataset(file).samples
    assert (sample.objects.scores.tolist(), sample.is_finished) == ([1], False)
    assert "only the ids of its predictions" in owseg.check(file).problems[0].cause
