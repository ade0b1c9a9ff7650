"""The limits on what an annotation file may hold."""

import json

import pytest

import owseg
from builders import save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, coco, write

DEEP = "[" * 10**5 + "]" * 10**5


def test_deep_json_is_refused_as_a_dataset_and_as_results(tmp_path):
    deep, data = write(tmp_path / "deep.json", DEEP), write_json(tmp_path / "a.json", coco("a.jpg"))
    with pytest.raises(InputError, match=r"deep\.json is nested too deeply"):
        owseg.check(deep)
    with pytest.raises(InputError, match=r"deep\.json is nested too deeply"):
        owseg.evaluate(data, predictions=deep)


@pytest.mark.parametrize("field", ["segmentation", "bbox", "category_id", "image_id", "area"])
def test_nesting_within_a_record_is_that_records_error(tmp_path, field):
    text = json.dumps(coco("a.jpg", **{field: "DEEP"})).replace('"DEEP"', "[" * 500 + "]" * 500)
    with pytest.raises(InputError, match=r"annotations\[0\]"):
        read_dataset(write(tmp_path / "a.json", text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<annotations>" + "<a>" * 100 + "</a>" * 100 + "</annotations>", "over 100 levels"),
        (
            '<!DOCTYPE a [<!ENTITY x "y"><!ENTITY z "&x;&x;">]><annotations>&z;</annotations>',
            "entities",
        ),
        ('<!DOCTYPE a [<!ENTITY x SYSTEM "other.txt">]><annotations>&x;</annotations>', "entities"),
    ],
)
def test_xml_beyond_the_limits_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        owseg.check(write(tmp_path / "annotations.xml", text))


HUGE = 50_000


@pytest.mark.parametrize(
    "content",
    [
        {
            "images": [{"id": 1, "file_name": "a.jpg", "height": HUGE, "width": HUGE}],
            "annotations": [],
        },
        {"shapes": [], "imagePath": "a.jpg", "imageHeight": HUGE, "imageWidth": HUGE},
        {"image": {"file_name": "a.jpg", "height": HUGE, "width": HUGE}, "annotations": []},
        {"videos": [{"id": 1, "file_names": [], "height": HUGE, "width": HUGE}], "annotations": []},
    ],
)
def test_a_stated_size_has_the_limit_of_a_photo(tmp_path, content):
    with pytest.raises(InputError, match="2,000 megapixels"):
        read_dataset(write_json(tmp_path / "a.json", content))


def test_cvat_runs_that_overflow_are_an_error(tmp_path):
    save(tmp_path / "a.jpg", PHOTO)
    mask = (
        f'<mask label="a" rle="{2**63 - 1}, {2**63 - 1}, 6" left="0" top="0" width="2" height="2"/>'
    )
    path = write(
        tmp_path / "a.xml", f'<annotations><image name="a.jpg">{mask}</image></annotations>'
    )
    with pytest.raises(InputError, match="its box has 4"):
        read_dataset(path)
