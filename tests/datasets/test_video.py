import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

import owseg
from owseg import InputError


def film(path, pictures, rotation=0):
    """Store pictures without loss, at 10 a second, for a player to turn by `rotation`."""
    with av.open(path, "w") as container:
        stream = container.add_stream("png", rate=10, pix_fmt="rgb24")
        stream.set_display_rotation(rotation)
        stored = [each.rotate(-rotation, expand=True) for each in pictures]
        stream.width, stream.height = stored[0].size
        for picture in stored:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


@pytest.fixture
def pictures(shapes):
    return [Image.open(shapes.parent / f"train/{i}.png").crop((0, 0, 127, 95)) for i in range(4)]


def masks(run):
    return [each["segmentation"] for each in json.loads(run.instances.read_bytes())["annotations"]]


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_frames_get_the_masks_of_the_same_photos(tiny_model, pictures, tmp_path, rotation):
    video = film(tmp_path / "a clip.MOV", pictures, rotation)
    run = owseg.predict(video, tmp_path / "out", model=tiny_model, every=3, formats="id-maps")
    assert masks(run) == masks(owseg.predict(pictures[::3], tmp_path / "photos", model=tiny_model))
    assert run.objects == 4
    images = json.loads(run.instances.read_bytes())["images"]
    assert [each["file_name"] for each in images] == [f"a clip.MOV/00000{i}.jpg" for i in (0, 3)]
    assert owseg.check(run.outputs["id-maps"]).instances == 4

    with av.open(tmp_path / "out/overlay-videos/a clip.mp4") as container:
        frames = list(container.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.3])
    overlay = Image.open(tmp_path / "out/overlays/a clip.MOV/000003.jpg").resize((128, 96))
    assert np.abs(np.subtract(frames[1].to_image(), overlay, dtype=int)).mean() < 12


def test_a_broken_video_is_named_and_one_in_a_folder_is_passed_over(
    tiny_model, shapes, pictures, tmp_path
):
    photos = shutil.copytree(shapes.parent / "train", tmp_path / "photos")
    film(photos / "live.mov", pictures)
    (photos / "broken.mp4").write_text("no film")
    run = owseg.predict([photos, photos / "broken.mp4"], tmp_path / "out", model=tiny_model)
    assert (run.images, len(run.failures)) == (4, 1)
    with pytest.raises(InputError, match=r"broken\.mp4 cannot be read"):
        owseg.predict(photos / "broken.mp4", tmp_path / "none", model=tiny_model)
