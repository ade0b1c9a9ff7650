import numpy as np
import pytest
from PIL import Image

import owseg
from builders import save, write_json
from owseg.core.sample import FramePosition
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, C, found, painted, write


def frame(root, name, *values, palette=True):
    save(root / f"JPEGImages/{name}.jpg", PHOTO)
    path = save(root / f"Annotations/{name}.png", painted(*values))
    if palette:
        image = Image.fromarray(painted(*values).astype(np.uint8))
        image.putpalette([level for i in range(256) for level in (i, 255 - i, 0)])
        image.save(path)


def tracks(data, **reading):
    samples = read_dataset(data, True, **reading).samples
    return [(each.frame, each.split, each.objects.track_ids.tolist()) for each in samples]


def test_davis_2017(tmp_path):
    for size in ("480p", "Full-Resolution"):
        frame(tmp_path, f"{size}/bear/00000", 1, 2, 255)
        frame(tmp_path, f"{size}/bear/00001", 0, 0, 2)
        frame(tmp_path, f"{size}/swan/00000", 1)
    write(tmp_path / "ImageSets/2016/train.txt", "bear\nswan\n")
    write(tmp_path / "ImageSets/2017/train.txt", "bear\r\n")
    write(tmp_path / "ImageSets/2017/val.txt", "swan\n\n")
    write_json(tmp_path / "davis_semantics.json", {"bear": {"1": "bear", "2": "cub"}})
    assert found(tmp_path) == [
        [("bear", A, False), ("cub", B, False)],
        [("cub", C, False)],
        [("object", A, False)],
    ]
    expected = [
        (FramePosition("bear", 0), "train", [1, 2]),
        (FramePosition("bear", 1), "train", [2]),
        (FramePosition("swan", 0), "val", [1]),
    ]
    assert tracks(tmp_path) == tracks(tmp_path / "Annotations/Full-Resolution") == expected
    assert tracks(tmp_path / "Annotations/480p/swan") == expected[2:]
    assert read_dataset(tmp_path).samples[0].void.boxes().tolist() == [list(C)]
    (tmp_path / "JPEGImages").rename(tmp_path / "frames")
    assert tracks(tmp_path / "Annotations/480p", images=tmp_path / "frames/480p") == expected


def test_davis_2016_is_black_and_white(tmp_path):
    frame(tmp_path, "480p/bear/00000", 255, palette=False)
    row = "/JPEGImages/480p/bear/00000.jpg /Annotations/480p/bear/00000.png \n"
    write(tmp_path / "ImageSets/480p/val.txt", row)
    assert tracks(tmp_path) == [(FramePosition("bear", 0), "val", [1])]


def test_youtube_vos(tmp_path):
    for split, video in (("train", "0a"), ("valid", "1b")):
        frame(tmp_path / split, f"{video}/00005", 0, 3)
        objects = {"3": {"category": "ape", "frames": ["00005"]}}
        write_json(tmp_path / split / "meta.json", {"videos": {video: {"objects": objects}}})
    assert tracks(tmp_path) == [
        (FramePosition("0a", 5), "train", [3]),
        (FramePosition("1b", 5), "val", [3]),
    ]
    assert found(tmp_path / "valid") == [[("ape", B, False)]]
    write_json(tmp_path / "valid/meta.json", {"videos": []})
    with pytest.raises(owseg.InputError, match=r"meta\.json, videos"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("void", [255, (255, 255, 255), (224, 224, 192)])
def test_the_void_is_no_object_without_a_palette_even_alone_in_a_frame(tmp_path, void):
    for name, values in (("00000", (1, 0, 255)), ("00001", (0, 0, 255))):
        ids = painted(*values)
        if void != 255:
            ids = np.select([ids[..., None] == 1, ids[..., None] == 255], [(0, 128, 0), void])
        save(tmp_path / f"JPEGImages/bear/{name}.jpg", PHOTO)
        save(tmp_path / f"Annotations/bear/{name}.png", ids)
    assert found(tmp_path) == [[("object", A, False)], []]
    voids = [each.void.boxes().tolist() for each in read_dataset(tmp_path).samples]
    assert voids == [[list(C)]] * 2
