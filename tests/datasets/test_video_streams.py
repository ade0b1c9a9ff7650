"""Recordings as cameras leave them: damaged, cut off, raw, or in HDR."""

import io
import socket
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from films import record, shot
from owseg import InputError
from owseg.datasets import video
from owseg.datasets.video import Video, is_video

FRAMES = [shot((t, 0), red=(20 + 4 * t, 20, 30)).pixels for t in range(20)]


def packet_starts(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


def jpeg(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@pytest.mark.parametrize("bad", [[12], [3, 7, 19]])
def test_bad_packets_cost_only_their_own_frames(tmp_path, caplog, bad):
    path = record(tmp_path / "a.mov", FRAMES)
    starts = packet_starts(path)
    with path.open("r+b") as file:
        for i in bad:
            file.seek(starts[i])
            file.write(b"\xff" * 16)
    good, frames = [i for i in range(20) if i not in bad], Video(path).frames(1)
    assert [frame.seconds for frame in frames] == pytest.approx(np.divide(good, 10))
    assert np.array_equal(Video(path).photo(len(good) - 1), FRAMES[good[-1]])
    assert caplog.text.count(f"{len(bad)} packets are passed over") == 1


@pytest.mark.parametrize("bad", [1, 5, 18])
def test_frames_that_a_bad_block_of_an_mkv_takes_along_are_warned_of(tmp_path, caplog, bad):
    path = record(tmp_path / "a.mkv", FRAMES, "mpeg4")
    assert (len(Video(path).frames(1)), caplog.text) == (20, "")
    start = packet_starts(path)[bad]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(4))
    assert len(Video(path).frames(1)) == len(list(Video(path).photos())) < 20
    assert caplog.text.count("a.mkv is damaged") == 2
    assert av.logging.get_level() is None


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.flv"])
def test_a_recording_that_is_cut_off_gives_the_frames_before_the_cut(tmp_path, name):
    path = record(tmp_path / name, FRAMES, "h264", movflags="faststart")
    path.write_bytes(path.read_bytes()[: packet_starts(path)[15] + 9])
    assert 14 <= len(list(Video(path).photos())) <= 16


def test_a_recording_without_its_index_is_refused_for_that(tmp_path):
    path = record(tmp_path / "a.mp4", FRAMES, "h264")
    path.write_bytes(path.read_bytes()[: packet_starts(path)[15]])
    with pytest.raises(InputError, match="stopped before its index was written"):
        Video(path).frames(1)


@pytest.mark.parametrize("name", ["a.mjpeg", "a.MJPG", "capture", "a.cgi"])
@pytest.mark.parametrize(
    "header", [b"", b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"]
)
def test_jpegs_end_to_end_are_a_video(tmp_path, caplog, name, header):
    parts = [jpeg(each) for each in FRAMES[:3]]
    parts = [header % len(part) + part + b"\r\n" if header else part for part in parts]
    (path := tmp_path / name).write_bytes(b"".join(parts) + header[:9])
    assert is_video(path)
    assert np.abs(np.subtract(list(Video(path).photos()), FRAMES[:3], dtype=int)).mean() < 4
    assert not caplog.text


@pytest.mark.parametrize(("name", "codec"), [("a.swf", "flv"), ("a.wtv", "mpeg2video")])
def test_rare_containers_are_read(tmp_path, name, codec):
    assert is_video(path := record(tmp_path / name, FRAMES[:4], codec))
    assert len(Video(path).frames(1)) == 4


def test_a_photo_with_a_second_picture_is_no_video(tmp_path):
    (tmp_path / "stereo.jpg").write_bytes(jpeg(FRAMES[0]) + jpeg(FRAMES[1]))
    (tmp_path / "preview").write_bytes(jpeg(FRAMES[0]) + jpeg(FRAMES[0][::4, ::4]))
    (tmp_path / "plain").write_bytes(jpeg(FRAMES[0]))
    assert not any(map(is_video, tmp_path.iterdir()))


def test_a_title_need_not_be_utf8(tmp_path):
    path = record(tmp_path / "a.avi", FRAMES[:2], "mpeg4")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9\xff\xfe!"))
    assert len(Video(path).frames(1)) == 2


@pytest.mark.parametrize("refused", [video.REFUSED_FORMATS, set()])
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile {}\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_leads_to_no_other_file_or_address(tmp_path, monkeypatch, refused, name, text):
    monkeypatch.setattr(video, "_input_formats", lambda: ",".join(av.formats_available - refused))
    record(tmp_path / "a.ts", FRAMES, "h264")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        for target in ("a.ts", f"http://127.0.0.1:{server.getsockname()[1]}/a.ts"):
            (tmp_path / name).write_text(text.format(target))
            with pytest.raises(InputError):
                Video(tmp_path / name).frames(1)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("codec", "layout", "ground", "shape", "shown"),
    [
        ("png", "rgba", (255, 255, 255, 0), (255, 255, 255, 255), (0, 255)),
        ("qtrle", "argb", (0, 0, 0, 0), (255, 0, 0, 0), (255, 0)),
        ("png", "gray16be", 8000, 8200, (0, 255)),
    ],
)
def test_a_shape_in_alpha_or_in_deep_grey_stays_visible(
    tmp_path, codec, layout, ground, shape, shown
):
    is_grey = np.isscalar(ground)
    pixels = np.full((32, 32), ground, "u2") if is_grey else np.full((32, 32, 4), ground, "u1")
    pixels[8:24, 8:24] = shape
    with av.open(str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream(codec, 10, width=32, height=32, pix_fmt=layout)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format=layout)))
        container.mux(stream.encode())
    picture = np.array(Video(tmp_path / "a.mov").photo(0))
    assert (picture[0, 0].tolist(), picture[16, 16].tolist()) == tuple([each] * 3 for each in shown)


def hdr_frame(path: Path, curve, signal):
    """Store one R'G'B' colour as 10-bit BT.2020, and return what is read."""
    luma = np.dot(signal, [0.2627, 0.678, 0.0593])
    blue, red = (signal[2] - luma) / 1.8814, (signal[0] - luma) / 1.4746
    frame = av.VideoFrame(32, 32, "yuv444p10le")
    for plane, value in zip(
        frame.planes, [64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red], strict=True
    ):
        plane.update(np.full(plane.buffer_size // 2, round(value), "<u2").tobytes())
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 10, width=32, height=32, pix_fmt="yuv444p10le")
        for each in (stream.codec_context, frame):
            each.color_trc, each.color_primaries, each.colorspace, each.color_range = curve, 9, 9, 1
        container.mux([*stream.encode(frame), *stream.encode()])
    return Video(path).photo(0).getpixel((9, 9))


@pytest.mark.parametrize(
    ("curve", "signal", "shown"),
    [
        # BT.2408, table 1: a grey card is 26 nits, at 38% on either curve, and white is 203 nits.
        (16, [0.38] * 3, [108] * 3),
        (18, [0.38] * 3, [108] * 3),
        (16, [0.58] * 3, [241] * 3),
        (18, [0.75] * 3, [241] * 3),
        (16, [0.75] * 3, [254] * 3),
        (18, [0.0] * 3, [0] * 3),
    ],
)
def test_hdr_is_tone_mapped(tmp_path, curve, signal, shown):
    assert hdr_frame(tmp_path / "a.mkv", curve, signal) == pytest.approx(shown, abs=4)


def test_hdr_colours_keep_their_saturation(tmp_path):
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    power = (203e-4 * np.dot(to_bt2020, np.divide([200, 90, 70], 255) ** 2.4)) ** (2610 / 16384)
    signal = ((3424 + 77216 * power) / (4096 + 76544 * power)) ** (2523 / 32)
    assert hdr_frame(tmp_path / "a.mkv", 16, signal) == pytest.approx([200, 90, 70], abs=6)
