import io
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from owseg import InputError, UsageError
from owseg.core.images import exif_orientation, input_size, is_image, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


def tiff_encode(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


PIXELS[0, :2] = [[0], [255]]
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


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_a_grey_tiff_is_read_upright_or_as_it_is_stored(tmp_path, orientation, dtype):
    stored, path = STORED_AS[orientation][..., 0], tmp_path / "a.tif"
    tifffile.imwrite(path, stored.astype(dtype), extratags=[(0x0112, "H", 1, orientation, True)])
    assert np.array_equal(read_image(path), np.dstack([GREY] * 3))
    assert np.array_equal(read_image(path, upright=False), np.dstack([stored] * 3))


@pytest.mark.parametrize("mode", ["RGBA", "CMYK", "P"])
def test_colour_modes_give_the_same_pixels(tmp_path, mode):
    indexed = Image.fromarray(np.arange(GREY.size, dtype=np.uint8).reshape(GREY.shape))
    indexed.putpalette(PIXELS.tobytes())
    (indexed if mode == "P" else Image.fromarray(PIXELS).convert(mode)).save(tmp_path / "a.tiff")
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
        (PIXELS.astype(complex), "real numbers"),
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
    (tmp_path / "huge.pgm").write_bytes(b"P5 50000 50000 255 ")
    with pytest.raises(InputError, match="over 2,000 megapixels"):
        read_image(tmp_path / "huge.pgm")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_photo_beyond_pillows_limit_is_read_and_the_limit_stays(tmp_path, monkeypatch, name):
    Image.fromarray(PIXELS).save(tmp_path / name, compression="tiff_lzw")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2)
    monkeypatch.setattr("owseg.core.images.MOST_ARRAY_PIXELS", 4)
    assert np.array_equal(read_image(tmp_path / name), PIXELS)
    assert Image.MAX_IMAGE_PIXELS == 2


def test_input_sides_are_multiples_of_32():
    assert input_size((427, 640), 640) == (416, 640)
    assert input_size((4000, 3000), 640) == (640, 480)
    assert input_size((1, 5000), 640) == (32, 640)


RANGES = [
    ("uint16", 1, 0),
    ("uint16", 4, 0),
    ("uint16", 16, 30000),
    (">u2", 4, 0),
    ("int8", 1, -128),
    ("int16", 8, -1000),
    ("int32", 10**6, -5),
    ("uint32", 1, 2**31),
    ("float16", 1, 0),
    ("float32", 0.25, -20),
    ("float32", 1e-6, 0),
    ("float64", 1e20, 0),
]


@pytest.mark.parametrize(("dtype", "step", "lowest"), RANGES)
@pytest.mark.parametrize("pixels", [GREY, PIXELS], ids=["grey", "rgb"])
def test_deep_data_is_stretched_by_its_own_range(tmp_path, pixels, dtype, step, lowest):
    values = (pixels.astype(float) * step + lowest).astype(dtype)
    kind = "rgb" if pixels is PIXELS else "minisblack"
    tifffile.imwrite(tmp_path / "a.tif", values, photometric=kind, compression="lzw")
    assert np.array_equal(read_image(tmp_path / "a.tif"), read_image(pixels))
    assert np.array_equal(read_image(values), read_image(pixels))


@pytest.mark.parametrize("dtype", ["uint16", "int32", "float32"])
def test_deep_pil_images_are_stretched(dtype):
    image = Image.fromarray(GREY.astype(dtype) * 4 + 9)
    assert np.array_equal(read_image(image), read_image(GREY))


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff_encode])
def test_the_low_bytes_of_16_bit_colour_are_kept(tmp_path, encode):
    (path := tmp_path / "a").write_bytes(encode(PIXELS.astype(np.uint16) * 4))
    assert np.array_equal(read_image(path), PIXELS)
    with Image.open(path) as opened:
        assert np.array_equal(read_image(opened), PIXELS)


def test_transparent_deep_pixels_are_white_and_outside_the_range(tmp_path):
    values = np.array([[[100, 65535], [300, 65535], [150, 65535], [9000, 0]]], np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    assert np.asarray(read_image(tmp_path / "a.png"))[0, :, 0].tolist() == [0, 255, 64, 255]


@pytest.mark.filterwarnings("error")
def test_missing_data_is_black_and_outside_the_range(tmp_path):
    values = np.array([[10, 20, 50, np.nan, -9999, -3.4e38, np.inf]], np.float32)
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(42113, "s", 0, "-9999", True)])
    assert np.asarray(read_image(tmp_path / "a.tif"))[0, :, 0].tolist() == [
        0,
        64,
        255,
        0,
        0,
        0,
        255,
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("value", "grey"), [(700, 0), (-3.5, 0), (np.nan, 0), (0.2, 51)])
def test_an_image_of_one_value(value, grey):
    assert np.unique(read_image(np.full((2, 2), value))).tolist() == [grey]


def test_floats_from_0_to_1_keep_their_brightness():
    assert np.asarray(read_image(np.array([[0.2, 0.6, np.nan]])))[0, :, 0].tolist() == [51, 153, 0]


@pytest.mark.parametrize("orientation", STORED_AS)
def test_deep_files_come_out_upright(tmp_path, orientation):
    values, exif = STORED_AS[orientation].astype(np.uint16), Image.Exif()
    exif[0x0112] = orientation
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=[(0x0112, "H", 1, orientation, True)])
    Image.fromarray(values[..., 0]).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PIXELS)
    assert np.array_equal(read_image(tmp_path / "a.png"), read_image(GREY))
    assert exif_orientation(tmp_path / "a.tif") == orientation


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("layout", ["contig", "separate"])
def test_further_bands_get_a_line(tmp_path, caplog, dtype, layout):
    values = np.dstack([PIXELS, PIXELS[::-1], GREY]).astype(dtype)
    stored = values if layout == "contig" else values.transpose(2, 0, 1)
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=layout)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PIXELS)
    assert ["a.tif has 7 bands" in line for line in caplog.messages] == [True]


@pytest.mark.parametrize(("is_overview", "lines"), [(False, 1), (True, 0)])
def test_further_pages_get_a_line_but_overviews_do_not(tmp_path, caplog, is_overview, lines):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(PIXELS)
        tiff.write(PIXELS[::2, ::2], subfiletype=int(is_overview))
    assert np.array_equal(read_image(tmp_path / "a.tif"), PIXELS)
    assert caplog.text.count("a.tif has 2 pages") == len(caplog.messages) == lines


def test_heic_comes_out_upright():
    # It is stored as 64x32, red on the left and blue on the right, to be turned clockwise.
    pixels = np.asarray(read_image(Path(__file__).with_name("turned.heic")))
    assert pixels.shape == (64, 32, 3)
    assert pixels[[8, 56], 16].ravel() == pytest.approx([255, 0, 0, 0, 0, 255], abs=8)


@pytest.mark.parametrize("kind", ["tif", "png", "heic"])
def test_a_file_cut_at_any_point_is_named(tmp_path, kind):
    deep = PIXELS.astype(np.uint16)
    whole = {
        "tif": tiff_encode(deep, compression="lzw"),
        "png": imagecodecs.png_encode(deep),
        "heic": Path(__file__).with_name("turned.heic").read_bytes(),
    }[kind]
    for length in range(0, len(whole) * 2 // 3, 7):
        (tmp_path / "cut").write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut"):
            read_image(tmp_path / "cut")


def test_threads_read_without_touching_the_warning_filters(tmp_path, monkeypatch):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    filters, seen, open_image = warnings.filters, [], Image.open
    monkeypatch.setattr(Image, "open", lambda f: seen.append(warnings.filters) or open_image(f))
    with ThreadPoolExecutor(4) as pool:
        photos = list(pool.map(read_image, [tmp_path / "a.png"] * 8))
    assert all(np.array_equal(photo, PIXELS) for photo in photos)
    assert [each is filters for each in seen] == [True] * 8


def test_hot_and_dead_pixels_have_no_say_in_the_range():
    values = np.full((100, 100), 1000, np.uint16)
    values[20:40], values[60:62, 60:62] = 1100, 1255
    values[5, 5], values[90, 90] = 65535, 0
    grey = np.asarray(read_image(values))[..., 0]
    assert [grey[at] for at in [(0, 0), (30, 0), (60, 60), (5, 5), (90, 90)]] == [
        0,
        100,
        255,
        255,
        0,
    ]


@pytest.mark.parametrize("suffix", [".ppm", ".jp2"])
def test_ten_bits_of_colour_in_sixteen_are_stretched(tmp_path, suffix):
    values, path = PIXELS.astype(np.uint16) * 4, tmp_path / f"a{suffix}"
    if suffix == ".ppm":
        path.write_bytes(b"P6 9 6 65535\n" + values.astype(">u2").tobytes())
    else:
        path.write_bytes(imagecodecs.jpeg2k_encode(values, reversible=True))
    assert np.array_equal(read_image(path), PIXELS)


def cut_outs(*colours, alpha=255):
    pixels = np.zeros((12, 10 * len(colours), 4), np.uint8)
    for i, colour in enumerate(colours):
        pixels[3:9, 10 * i + 2 : 10 * i + 8] = (*colour, alpha)
    return pixels


@pytest.mark.parametrize("alpha", [255, 1])
@pytest.mark.parametrize(
    ("colours", "background"),
    [
        ([(200, 0, 0), (0, 0, 0)], 255),
        ([(255, 255, 255)], 0),
        ([(200, 0, 0), (200, 0, 0), (245, 250, 240)], 0),
        ([(255, 255, 255), (0, 0, 0)], 128),
    ],
)
def test_cut_outs_get_a_background_that_shows_them(colours, background, alpha):
    pixels = np.asarray(read_image(cut_outs(*colours, alpha=alpha)))
    assert pixels[0, 0].tolist() == [background] * 3
    assert list(map(tuple, pixels[5, 5::10].tolist())) == colours


def test_white_within_an_outline_stays_on_white():
    pixels = cut_outs((0, 0, 0))
    pixels[4:8, 3:7] = 255
    assert np.asarray(read_image(pixels))[0, 0].tolist() == [255] * 3


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_an_alpha_that_was_never_filled_in_hides_nothing(dtype):
    assert np.array_equal(read_image(np.dstack([PIXELS, 0 * GREY]).astype(dtype)), PIXELS)


@pytest.mark.parametrize("name", ["a.dng", "a.NEF", "renamed.tif"])
def test_a_raw_file_is_not_read_as_its_thumbnail(tmp_path, name):
    with tifffile.TiffWriter(tmp_path / name) as tiff:
        tiff.write(PIXELS[::2, ::2], subfiletype=1, subifds=1)
        tiff.write(GREY.astype(np.uint16), photometric="cfa")
    assert is_image(tmp_path / name)  # Otherwise FFmpeg would be asked to play it.
    with pytest.raises(InputError, match=f"{name} is a camera's raw file"):
        read_image(tmp_path / name)


def test_an_overview_that_was_saved_alone_is_read(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, subfiletype=1)
    assert np.array_equal(read_image(tmp_path / "a.tif"), PIXELS)


@pytest.mark.parametrize("compression", ["jpeg2000", "lerc", "jpegxl", "webp", "zstd", "png"])
def test_8_bit_tiff_in_a_compression_that_pillow_lacks(tmp_path, compression):
    pixels = np.tile(PIXELS, (8, 8, 1))
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression=compression)
    assert np.array_equal(read_image(tmp_path / "a.tif"), pixels)


def test_without_a_heif_decoder_the_file_is_named_with_the_extra():
    script = """
import sys
sys.modules["pi_heif"] = sys.modules["pillow_heif"] = None
from owseg.core.images import read_image
read_image(sys.argv[1])
"""
    command = [sys.executable, "-c", script, Path(__file__).with_name("turned.heic")]
    said = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "InputError" in said
    assert "turned.heic cannot be read: HEIC needs the heic extra" in said


def test_a_files_bytes_are_read_as_the_file_is(tmp_path):
    deep = PIXELS.astype(np.uint16) * 4
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif)
    Image.fromarray(PIXELS).save(tmp_path / "b.tif", exif=exif)
    tifffile.imwrite(tmp_path / "a.tif", deep)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    for path in [*tmp_path.iterdir(), Path(__file__).with_name("turned.heic")]:
        assert np.array_equal(read_image(path.read_bytes()), read_image(path))
    for content in (b"", b"a.jpg", (tmp_path / "a.jpg").read_bytes()[:-40]):
        with pytest.raises(InputError, match=r"^The image "):
            read_image(content)
