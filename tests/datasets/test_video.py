import json
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import owseg
from owseg import InputError
from owseg.datasets.video import Video, is_video, write_video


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


NOISE = np.random.default_rng(0).integers(0, 256, (16, 32, 3), np.uint8)


def clip(path, container, codec="mpeg4", prepare=lambda stream: None):
    with av.open(str(path), "w", format=container) as file:
        pixel_format = "rgb24" if codec == "png" else "yuv420p"
        stream = file.add_stream(codec, rate=25, width=32, height=16, pix_fmt=pixel_format)
        prepare(stream)
        for _ in range(8):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(NOISE)))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_every_display_matrix_is_applied(tmp_path, turns, is_mirrored):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=is_mirrored)

    turned = np.rot90(NOISE, turns)
    shown = Video(clip(tmp_path / "a.mov", "mov", "png", prepare)).photo(0)
    assert np.array_equal(shown, turned[:, ::-1] if is_mirrored else turned)


def test_anamorphic_frames_are_widened_before_they_are_turned(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(90)

    assert Video(clip(tmp_path / "a.mp4", "mp4", prepare=prepare)).photo(0).size == (16, 48)


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [
        ("download", "mp4", "mpeg4"),
        ("a.ts", "mpegts", "mpeg2video"),
        ("a.jpg", "matroska", "mpeg4"),
        ("a.m1v", "mpeg1video", "mpeg1video"),
    ],
)
def test_a_video_is_known_by_its_content(tmp_path, name, container, codec):
    path = clip(tmp_path / name, container, codec)
    assert is_video(path)
    assert len(Video(path).frames(1)) == 8


def test_photos_text_and_playlists_are_no_videos(tmp_path):
    Image.fromarray(NOISE).save(tmp_path / "photo.mp4", "PNG")
    clip(tmp_path / "a.mp4", "mp4")
    (tmp_path / "notes.txt").write_text("some words\n" * 400)
    (tmp_path / "playlist").write_text("ffconcat version 1.0\nfile a.mp4\n")
    (tmp_path / "empty").touch()
    assert [path.name for path in tmp_path.iterdir() if is_video(path)] == ["a.mp4"]


def test_written_videos_state_the_colour_space_that_they_are_in(tmp_path):
    Image.new("RGB", (33, 17), (0, 255, 0)).save(tmp_path / "a.png")
    write_video(tmp_path / "a.mp4", [(0, tmp_path / "a.png")])
    with av.open(tmp_path / "a.mp4") as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_range) == (1, 1)
    # Green has a luma of 16 + 219 * 0.7152 in BT.709, and of 145 in BT.601.
    assert bytes(frame.planes[0])[0] == pytest.approx(173, abs=2)
