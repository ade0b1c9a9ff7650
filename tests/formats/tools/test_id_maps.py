import imagecodecs
import numpy as np
import pytest
import tifffile

import owseg
from builders import save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, coco, found, painted

BOTH = [[("object", A, False), ("object", B, False)]]


@pytest.fixture
def masks(tmp_path):
    save(tmp_path / "images/a.jpg", PHOTO)
    (tmp_path / "masks").mkdir()
    return tmp_path / "masks"


def test_maps_beside_images_or_with_them_named(masks, tmp_path):
    save(masks / "a_mask.png", painted(300, 65535), np.uint16)
    assert found(tmp_path) == found(masks) == BOTH
    masks.rename(tmp_path / "ids")
    assert found(tmp_path / "ids", images=tmp_path / "images") == BOTH
    with pytest.raises(InputError, match="holds no annotations"):
        read_dataset(tmp_path / "ids")


def test_a_black_and_white_map_gets_a_warning(masks):
    save(masks / "a.png", painted(255, 255))
    assert "2 pieces are one object" in owseg.check(masks).problems[0].cause


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [
        ("uint8", (1, 2)),
        ("int16", (1, 300, -1)),
        ("uint32", (2**31, 2**31 + 1)),
        ("int64", (1, 2**32 + 1)),
        ("float32", (1, 2)),
    ],
)
def test_tiff_maps_of_each_type(masks, dtype, ids):
    tifffile.imwrite(masks / "a_masks.tif", painted(*ids).astype(dtype), compression="lzw")
    assert found(masks.parent) == BOTH


def test_16_bit_colours_that_differ_in_the_low_byte_stay_apart(masks):
    colours = np.dstack([painted(1, 2)] * 3).astype(np.uint16)
    (masks / "a.png").write_bytes(imagecodecs.png_encode(colours))
    assert found(masks) == BOTH


@pytest.mark.parametrize(
    ("values", "cause"),
    [(painted(0.5), "not whole numbers"), (np.stack([painted(1)] * 2), "has 2 pages")],
)
def test_probabilities_and_stacks_are_no_maps(masks, values, cause):
    tifffile.imwrite(masks / "a.tif", values)
    with pytest.raises(InputError, match=cause):
        read_dataset(masks)


def test_a_folder_for_each_split(tmp_path):
    for split, ids in (("train", (1,)), ("test", (0, 1))):
        save(tmp_path / split / "images/a.tif", PHOTO)
        save(tmp_path / split / "masks/a.tif", painted(*ids))
    samples = read_dataset(tmp_path, True).samples
    assert [(each.split, each.path.parts[-3]) for each in samples] == [
        ("test",) * 2,
        ("train",) * 2,
    ]
    assert found(tmp_path, "train") == [[("object", A, False)]]


def test_objects_that_overlap_hides_are_counted(tmp_path, caplog):
    save(tmp_path / "a.jpg", PHOTO)
    content = coco("a.jpg")
    content["annotations"] += content["annotations"] + coco("a.jpg", (0, 0, 20, 20))["annotations"]
    owseg.convert(write_json(tmp_path / "a.json", content), tmp_path / "out", formats="id-maps")
    assert owseg.check(tmp_path / "out").instances == 2
    assert "1 objects are wholly covered by others and left out, and 1 lose pixels" in caplog.text
