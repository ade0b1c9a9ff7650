import pytest
from PIL import Image

import owseg
from builders import save
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, found, painted, write

IMAGE = "000123456789e012"
TABLE = f"MaskPath,ImageID,LabelName,BoxID,PredictedIoU\n{IMAGE}_m01_x.png,{IMAGE},/m/01,x,0\n"
HAT = [[("Hat, red", A, False)]]


@pytest.fixture
def table(tmp_path):
    save(tmp_path / f"validation/{IMAGE}.jpg", PHOTO)
    save(tmp_path / f"masks/0/{IMAGE}_m01_x.png", painted(1).repeat(2, 0).repeat(2, 1), bool)
    write(tmp_path / "class-descriptions-boxable.csv", '/m/01,"Hat, red"\n')
    return write(tmp_path / "validation-annotations-object-segmentation.csv", TABLE)


def test_masks_are_resized_to_their_photo(table, tmp_path):
    assert found(tmp_path) == found(table) == HAT
    assert read_dataset(table).samples[0].split == "val"
    save(tmp_path / f"masks/0/{IMAGE}_m01_x.png", painted(1).T, bool)
    with pytest.raises(InputError, match="line 2: its mask is 20x40"):
        read_dataset(table)


@pytest.mark.parametrize(
    "saved",
    [
        (TABLE.replace("\n", "\r") + " \r").encode(),
        ("sep=;\r\n" + TABLE.replace(",", ";") + ";;;;\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        ("My masks,,,\n\n" + TABLE.replace(",", " , ")).encode(),
        TABLE.replace(f",{IMAGE},", ',"1,23457E+20",').encode(),
    ],
)
def test_a_table_that_a_spreadsheet_saved(table, tmp_path, saved):
    table.write_bytes(saved)
    write(tmp_path / "class-descriptions-boxable.csv", "LabelName;DisplayName\n/m/01;Hat, red\n")
    assert found(tmp_path) == HAT


def test_fiftyones_partial_download(tmp_path):
    home = tmp_path / "validation"
    save(home / f"data/{IMAGE}.jpg", PHOTO)
    for image in (IMAGE, "0b"):
        save(home / f"labels/masks/0/{image}_m01_x.png", painted(1), bool)
    absent = "".join(f"{image}_m01_x.png,{image},/m/01,x,0\n" for image in ("0b", "1c", "2d"))
    write(home / "labels/segmentations.csv", TABLE + absent)
    write(home / "metadata/segmentation_classes.csv", "/m/01\n")
    write(home / "metadata/classes.csv", '/m/01,"Hat, red"\n')
    assert found(tmp_path) == found(home / "labels/segmentations.csv") == HAT
    assert [problem.cause for problem in owseg.check(tmp_path).problems] == [
        "an image has no downloaded mask, and is left out (2 in all)",
        "a photo has not been downloaded, and is left out",
    ]


def test_flickrs_originals_are_read_as_they_are_stored(table, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / f"validation/{IMAGE}.jpg", PHOTO, exif=exif)
    assert found(tmp_path) == HAT
