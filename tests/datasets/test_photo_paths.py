import pytest
import tifffile

import owseg
from builders import save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, coco


@pytest.mark.parametrize(
    ("stated", "on_disk"),
    [
        ("..\\..\\media\\upload\\3\\89abcdef-a.jpg", "89abcdef-a.jpg"),
        ("../../media/upload/3/89abcdef-a.jpg", "a.jpg"),
        ("images/3/a.jpg", "a.jpg"),
        ("/data/local-files/?d=a%20b.jpg", "a b.jpg"),
        ("caf\u00e9.jpg", "cafe\u0301.jpg"),
    ],
)
def test_a_photo_is_found_however_its_path_was_stored(tmp_path, stated, on_disk):
    photo = save(tmp_path / "set/images" / on_disk, PHOTO)
    data = write_json(tmp_path / "set/result.json", coco(stated))
    for images in (None, photo.parent):
        assert read_dataset(data, True, images=images).samples[0].path == photo


def test_a_photo_that_its_own_folder_lacks_is_not_taken_from_another(tmp_path):
    save(tmp_path / "a.jpg", PHOTO)
    data = write_json(tmp_path / "data.json", coco("monday/a.jpg"))
    assert "1 photos are found by the end of their path" in owseg.check(data).notes[0]
    (tmp_path / "monday").mkdir()
    with pytest.raises(InputError, match="its photo is not in"):
        read_dataset(data, True)


def test_check_tells_of_bands_once_and_training_never_again(tmp_path, caplog):
    bands = PHOTO.repeat(2, axis=2).astype("uint16")
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="contig")
    (sample,) = read_dataset(write_json(tmp_path / "a.json", coco("a.tif")), True).samples
    assert sample.photo().size == (40, 20)
    assert caplog.text.count("has 6 bands") == 1
