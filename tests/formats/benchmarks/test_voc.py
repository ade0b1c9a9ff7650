import numpy as np
import pytest
from PIL import Image

from builders import save
from owseg import InputError
from owseg.datasets.classes import seen_classes
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, found, painted, write


def with_palette(path, values, palette=(0,) * 768):
    image = Image.open(save(path, values))
    image.putpalette(palette)
    image.save(path)


@pytest.fixture
def voc(tmp_path):
    save(tmp_path / "JPEGImages/a.JPG", PHOTO)
    with_palette(tmp_path / "SegmentationObject/a.png", painted(1, 2, 255))
    with_palette(tmp_path / "SegmentationClass/a.png", painted(18, 12, 255))
    return tmp_path


def test_a_palettes_indices_are_kept_and_void_is_dropped(voc):
    save(voc / "results/SegmentationObject/a.png", painted(1))
    assert found(voc) == [[("sofa", A, False), ("dog", B, False)]]
    dataset = read_dataset(voc)
    assert "sofa" in seen_classes("voc", dataset)
    assert dataset.class_ids["dog"] == 12


def test_classes_in_vocs_own_colours(voc):
    save(
        voc / "SegmentationClass/a.png",
        np.dstack([painted(0, 64), painted(192, 0), painted(0, 128)]),
    )
    assert found(voc) == [[("sofa", A, False), ("dog", B, False)]]


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("stored", ["colours", "palette", "indices"])
def test_a_labelmap_names_the_classes_wherever_its_background_stands(voc, position, stored):
    rows = ["nut:2,0,0::", "fig:1,0,0::"]
    rows.insert(position, "background:0,0,0::")
    write(voc / "labelmap.txt", "\n".join(["# label:color_rgb:parts:actions", *rows]))
    path = voc / "SegmentationClass/a.png"
    if stored == "colours":
        save(path, np.dstack([painted(2, 1), painted(0), painted(0)]))
    elif stored == "palette":
        with_palette(path, painted(2, 1), [0, 0, 0, 1, 0, 0, 2, 0, 0])
    else:
        save(path, painted(1, 2))
    assert found(voc) == [[("nut", A, False), ("fig", B, False)]]


def test_a_labelmap_row_without_its_colon_is_named(voc):
    write(voc / "labelmap.txt", "nut:1,2,3::\nfig 4,5,6")
    with pytest.raises(InputError, match="line 2: it is not name:R,G,B"):
        read_dataset(voc)


def test_labelmes_class_names(voc):
    write(voc / "class_names.txt", "_background_\nnut\nfig")
    with_palette(voc / "SegmentationClass/a.png", painted(1, 2))
    assert found(voc) == [[("nut", A, False), ("fig", B, False)]]


@pytest.mark.parametrize("line", ["a", " a.jpg ", "C:\\voc\\JPEGImages\\a.JPG", '"./a"'])
def test_split_lists_match_however_they_are_spelled(voc, line):
    write(voc / "ImageSets/Segmentation/Validation.txt", f"{line}\r\n\r\n")
    assert read_dataset(voc).samples[0].split == "val"


def test_a_split_list_that_matches_nothing_is_an_error(voc):
    write(voc / "ImageSets/Segmentation/val.txt", "other\n")
    with pytest.raises(InputError, match=r"val\.txt: none of its images, such as other"):
        read_dataset(voc)
