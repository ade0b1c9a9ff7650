import struct
import zlib
from io import BytesIO
from pathlib import Path
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

import owseg
from builders import write_json
from owseg.core.gps import copy_without_gps
from owseg.core.images import read_image
from sketches import SIZE, coco

GPS, ORIENTATION, MAKE = 0x8825, 0x0112, 0x010F
SECONDS = 12347
PIXELS = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)
XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="r"><rdf:Description
 xmlns:e="e" xmlns:gps="g" e:GPSLatitude="48,51.777N" e:GpsLongtitude='+2.777' gps:Make="Acme">
<e:GPSAltitude>777/1</e:GPSAltitude><e:GPSVersionID/><e:Rating>5</e:Rating>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def exif(orientation=6, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags[ORIENTATION], tags[MAKE] = orientation, "Acme"
    tags[GPS] = {1: "N", 2: (48.0, 51.0, float(SECONDS)), 18: "the datum"}
    (stored := Image.Exif()).load(tags.tobytes())  # Pillow's TIFF writer takes only a loaded one.
    return stored


def has_position(content):
    traces = [struct.pack(f"{order}II", SECONDS, 1) for order in "<>"]
    return any(each in content for each in [*traces, b"the datum", b".777", b"777/1"])


def copied(source):
    before, target = source.read_bytes(), source.with_stem("copy")
    copy_without_gps(source, target)
    assert source.read_bytes() == before
    assert not has_position(target.read_bytes())
    assert np.array_equal(read_image(target), read_image(source))
    return target


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_the_position_goes_and_all_else_stays(tmp_path, suffix, order):
    source = tmp_path / f"a.{suffix}"
    Image.fromarray(PIXELS).save(source, exif=exif(order=order), xmp=XMP)
    assert has_position(source.read_bytes())
    target = copied(source)
    assert target.stat().st_size == source.stat().st_size
    assert read_image(target).size == SIZE
    with Image.open(target) as image:
        assert GPS not in image.getexif()
        assert image.getexif()[MAKE] == "Acme"
    with Image.open(target) as image:
        image.verify()  # This checks a PNG's checksums.


def test_xmp_stays_valid_and_keeps_its_other_properties(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", xmp=XMP)
    with Image.open(copied(tmp_path / "a.jpg")) as image:
        description = fromstring(image.info["xmp"])[0][0]
    assert description.attrib == {"{g}Make": "Acme"}
    assert [each.text for each in description] == [None, "5"]


def test_further_frames_and_a_motion_photos_video(tmp_path):
    Image.fromarray(PIXELS).save(frame := BytesIO(), "JPEG", exif=exif())
    video = b"\0\0\0\x1d\xa9xyz\0\x11\x15\xc7+48.7770+002.777/"
    (tmp_path / "a.jpg").write_bytes(frame.getvalue() * 2 + video)
    assert copied(tmp_path / "a.jpg").read_bytes()[-29:] == b"\0\0\0\x1dfree" + bytes(21)


def test_heic(tmp_path):
    # An EXIF block is the same wherever it lies, and our HEIF library cannot write one.
    block = b"\0\0\0\6" + exif().tobytes()
    box = struct.pack(">I4s", 8 + len(block), b"mdat") + block
    (tmp_path / "a.heic").write_bytes(Path(__file__).with_name("turned.heic").read_bytes() + box)
    copied(tmp_path / "a.heic")


def test_the_compressed_text_of_a_png(tmp_path):
    block, text = exif().tobytes(), PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", f"\nexif\n{len(block):8}\n{block.hex()}\n", zip=True)
    text.add_itxt("XML:com.adobe.xmp", XMP.decode(), zip=True)
    text.add_text("exif:GPSLatitude", "48.777")
    text.add(b"zTXt", b"Title\0\0" + zlib.compress(b"A nut"))
    Image.fromarray(PIXELS).save(tmp_path / "a.png", pnginfo=text)
    with Image.open(copied(tmp_path / "a.png")) as image:
        assert dict(image.getexif()) == {ORIENTATION: 6, MAKE: "Acme"}
        assert not has_position(image.info["xmp"])
        assert image.info["Title"] == "A nut"


def test_a_bigtiff(tmp_path):
    image = Image.fromarray(PIXELS)
    image.save(tmp_path / "a.tif", big_tiff=True, tiffinfo=exif(1))
    assert has_position((tmp_path / "a.tif").read_bytes())
    with tifffile.TiffFile(copied(tmp_path / "a.tif")) as tiff:
        assert tiff.is_bigtiff
        assert GPS not in tiff.pages.first.tags


def test_pixels_that_look_like_headers_are_left_alone(tmp_path):
    random = np.random.default_rng(0)
    words = random.integers(0, 300, 3000).astype("<u4")
    words[::10] = int.from_bytes(b"II*\0", "little")
    Image.frombytes("RGB", (100, 40), words.tobytes()).save(tmp_path / "a.ppm")
    assert copied(tmp_path / "a.ppm").read_bytes() == (tmp_path / "a.ppm").read_bytes()


def test_a_file_cut_at_any_point_is_copied(tmp_path):
    for kind in ("JPEG", "PNG"):
        Image.fromarray(PIXELS[:2, :2]).save(whole := BytesIO(), kind, exif=exif(), xmp=XMP)
        for length in range(0, 300, 3):
            (tmp_path / "a").write_bytes(whole.getvalue()[:length])
            copy_without_gps(tmp_path / "a", tmp_path / "b")
            assert not has_position((tmp_path / "b").read_bytes())


@pytest.mark.parametrize(("orientation", "reading"), [(1, "apply"), (3, "ignore")])
def test_no_format_writes_a_position(tmp_path, orientation, reading):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", exif=exif(orientation), xmp=XMP)
    formats = ["yolo", "cvat", "label-studio", "labelme", "id-maps", "cutouts"]
    data = write_json(tmp_path / "a.json", coco("a.jpg"))
    owseg.convert(data, tmp_path / "out", formats=formats, exif=reading)
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert sum(file.suffix == ".jpg" for file in files) == 5
    assert not any(has_position(file.read_bytes()) for file in files)
