import numpy as np
import pytest
from PIL import Image

from owseg import InputError, UsageError
from owseg.core.images import input_size, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = PIXELS[..., 0]

STORED_AS = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_every_exif_orientation_comes_out_upright(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(STORED_AS[orientation]).save(path, exif=exif)
    assert np.array_equal(read_image(path), PIXELS)
    with Image.open(path) as opened:
        assert np.array_equal(read_image(opened), PIXELS)


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P"])
def test_colour_modes_give_the_same_pixels(tmp_path, mode):
    image = Image.fromarray(PIXELS)
    (image.quantize() if mode == "P" else image.convert(mode)).save(tmp_path / "a.tiff")
    assert np.array_equal(read_image(tmp_path / "a.tiff"), PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, suffix):
    image = Image.fromarray(GREY.astype(np.uint16) * 257)
    (image.convert("I") if suffix == "pgm" else image).save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_image(tmp_path / f"a.{suffix}"), np.dstack([GREY] * 3))


def test_transparent_pixels_are_white():
    assert np.asarray(read_image(np.zeros((2, 2, 4), np.uint8))).min() == 255


@pytest.mark.parametrize("array", [PIXELS, PIXELS / 255, PIXELS.astype(np.uint16) * 257])
def test_arrays_of_each_type(array):
    assert np.array_equal(read_image(array), PIXELS)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (PIXELS.transpose(2, 0, 1), r"got \(3, 6, 9\)"),
        (PIXELS.astype(float), "floats from 0 to 1"),
        (np.zeros((0, 0, 3), np.uint8), "shape"),
        (None, "got NoneType"),
    ],
)
def test_what_would_be_a_guess_is_refused(source, cause):
    with pytest.raises(UsageError, match=cause):
        read_image(source)


def test_a_truncated_file_is_named(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.fromarray(np.tile(PIXELS, (20, 20, 1))).save(path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cut\.jpg cannot be read.*truncated"):
        read_image(path)


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(InputError, match="over 178 megapixels"):
        read_image(tmp_path / "huge.pgm")


def test_input_sides_are_multiples_of_32():
    assert input_size((427, 640), 640) == (416, 640)
    assert input_size((4000, 3000), 640) == (640, 480)
    assert input_size((1, 5000), 640) == (32, 640)
