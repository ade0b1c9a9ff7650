"""The tables and GeoJSON files, against values worked by hand, rasterio and scikit-image."""

import csv
import json
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given, settings
from rasterio import Affine
from rasterio.features import rasterize
from rasterio.warp import transform_geom
from skimage.measure import label

import owseg
from builders import mask_stacks, save, write_json
from owseg import UsageError
from owseg.formats.geojson import polygons
from owseg.formats.simplification import signed_area
from sketches import PHOTO, SIZE, A, B, C, coco, painted

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
UTM = Affine(0.1, 0, 500000, 0, -0.1, 4000000)


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def features(path):
    return json.loads(path.read_bytes())["features"]


def geotiff(path, transform=UTM, crs="EPSG:32617", **tags):
    shape = {"height": SIZE[0], "width": SIZE[1], "count": 1, "dtype": "uint8"}
    with rasterio.open(path, "w", crs=crs, transform=transform, **shape) as raster:
        raster.update_tags(**tags)
        raster.write(painted(200).astype(np.uint8), 1)
    return write_json(path.with_suffix(".json"), coco(path.name))


def converted(data, **options):
    output = data.parent / "out"
    owseg.convert(data, output, formats=["coco", "csv", "geojson"], **options)
    return output


@pytest.fixture
def data(tmp_path):
    """A crowd and three objects on a.png, of which two overlap, and nothing on b.png."""
    for name in ("a.png", "b.png"):
        save(tmp_path / name, np.dstack([painted(200, 10), painted(100), painted(0)]))
    content = coco("a.png", C, classes=[(1, "fig"), (2, "nut")], iscrowd=1)
    for box, kind in ((A, 2), (B, 1), ((2, 4, 6, 6), 2)):
        content["annotations"] += coco("a.png", box, category_id=kind)["annotations"]
    content["images"].append(content["images"][0] | {"id": 1, "file_name": "b.png"})
    return write_json(tmp_path / "data.json", content)


def test_the_tables(data):
    output = converted(data, pixel_size="0.5mm")
    assert (output / "csv/objects.csv").read_bytes().startswith(b"\xef\xbb\xbfimage,id,class,")
    shown = ["image", "id", "class", "area_mm2", "left_px", "touches_border", "mean_red"]
    assert [[row[name] for name in shown] for row in rows(output / "csv/objects.csv")] == [
        ["a.png", "2", "nut", "16", "2", "0", "200"],
        ["a.png", "3", "fig", "25", "20", "1", "10"],
        ["a.png", "4", "nut", "2", "2", "0", "200"],
    ]
    annotations = json.loads((output / "instances.json").read_bytes())["annotations"]
    assert {each["id"]: each["area"] for each in annotations} == {1: 64, 2: 64, 3: 100, 4: 8}
    shown = ["image", "count", "count_fig", "count_nut", "covered_area_mm2", "coverage"]
    assert [[row[name] for name in shown] for row in rows(output / "csv/images.csv")] == [
        ["a.png", "3", "1", "2", "41", "0.205"],
        ["b.png", "0", "0", "0", "0", "0"],
    ]


def test_filters_reach_every_format_and_spare_crowds(data):
    output = converted(data, min_area=10, drop_border=True)
    report = owseg.check(output / "instances.json")
    assert (report.instances, report.crowds) == (1, 1)
    assert [row["area_px"] for row in rows(output / "csv/objects.csv")] == ["64"]
    assert len(features(output / "geojson/a.geojson")) == 1


def test_names_stay_text(tmp_path):
    changed = ["=1+1", "+a", "@a", " -a", "007", "1-2", "1e5", "3.10", "MARCH1", "1-Sep", "TRUE"]
    same = ["12", "0", "3 nuts", 'née, "a"\nb', "Marker1", "may"]
    classes = list(enumerate(changed + same, start=1))
    content = coco("a.png", classes=classes)
    content["annotations"] = [content["annotations"][0] | {"category_id": i} for i, _ in classes]
    output = converted(write_json(tmp_path / "a.json", content), photos=False)
    found = [row["class"] for row in rows(output / "csv/objects.csv")]
    assert found == [f"'{name}" for name in changed] + same


def test_a_pixel_size_needs_its_unit(data):
    with pytest.raises(UsageError, match=r"needs a unit, as in 0\.5um"):
        converted(data, pixel_size="0.5")


def test_any_other_image_is_in_pixels_for_qupath(data):
    output = converted(data)
    first = features(output / "geojson/a.geojson")[0]
    assert first["geometry"] == {
        "type": "Polygon",
        "coordinates": [[[2, 4], [10, 4], [10, 12], [2, 12], [2, 4]]],
    }
    properties = first["properties"]
    assert (properties["objectType"], properties["classification"]) == (
        "detection",
        {"name": "nut"},
    )
    assert (properties["id"], properties["measurements"]["area_px"]) == (2, 64)
    assert features(output / "geojson/b.geojson") == []


@settings(max_examples=100, deadline=None)
@given(mask_stacks)
def test_polygons_draw_their_mask_and_no_ring_touches_itself(dense):
    for mask in dense[dense.any(axis=(1, 2))]:
        found = polygons(0, 0, mask)
        assert len(found) == label(mask, connectivity=1).max()
        for polygon in found:
            assert [signed_area(ring) > 0 for ring in polygon] == [True] + [False] * len(
                polygon[1:]
            )
            assert all(len(np.unique(ring, axis=0)) == len(ring) for ring in polygon)
        closed = [[[*ring.tolist(), ring[0].tolist()] for ring in each] for each in found]
        drawn = rasterize([{"type": "MultiPolygon", "coordinates": closed}], mask.shape)
        assert np.array_equal(drawn, mask)


@pytest.mark.parametrize(
    ("crs", "transform", "tags", "pixel_area"),
    [
        ("EPSG:32617", UTM, {}, 0.01),
        ("EPSG:32617", Affine(0.08, 0.06, 4e5, 0.06, -0.08, 4e6), {"AREA_OR_POINT": "Point"}, 0.01),
        ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5), {}, (1200 / 3937) ** 2),
        ("+proj=aea +lat_1=29.5 +lat_2=45.5 +lat_0=20 +lon_0=-90 +datum=WGS84", UTM, {}, 0.01),
        # At 60 degrees north, Web Mercator doubles lengths, and a degree is 55.8 by 111.4 km.
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8399738), {}, 0.2508),
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60), {}, 0.558 * 1.114),
    ],
)
def test_a_geotiffs_objects_lie_where_rasterio_has_them(tmp_path, crs, transform, tags, pixel_area):
    output = converted(geotiff(tmp_path / "a.tif", transform, crs, **tags))
    (feature,), (row,) = features(output / "geojson/a.geojson"), rows(output / "csv/objects.csv")
    centre = {
        "type": "Point",
        "coordinates": [float(row[f"{n}itude_deg"]) for n in ("long", "lat")],
    }
    with rasterio.open(tmp_path / "a.tif") as raster:
        outline, centre = (
            transform_geom("EPSG:4326", raster.crs, each) for each in (feature["geometry"], centre)
        )
        drawn = rasterize([outline], SIZE, transform=raster.transform)
        expected = raster.xy(8, 6, offset="ul")
    assert np.array_equal(drawn, painted(1))
    assert centre["coordinates"] == pytest.approx(expected, abs=abs(transform.a) / 100)
    assert float(row["area_m2"]) == pytest.approx(64 * pixel_area, rel=1e-3)
    ring = np.array(feature["geometry"]["coordinates"][0])
    assert signed_area(ring - ring[0]) > 0


def test_a_geotiff_that_is_stored_sideways(tmp_path):
    keys = (1, 1, 0, 2, 1024, 0, 1, 2, 2048, 0, 1, 4326)
    tags = [(274, "H", 1, 6), (33550, "d", 3, (0.01, 0.01, 0)), (34735, "H", 12, keys)]
    tags.append((33922, "d", 6, (0, 0, 0, 10, 50, 0)))
    tifffile.imwrite(tmp_path / "a.tif", np.rot90(painted(200)).astype(np.uint8), extratags=tags)
    (row,) = rows(converted(write_json(tmp_path / "a.json", coco("a.tif"))) / "csv/objects.csv")
    # Upright, the centre is (6, 8). It is stored in column 8, and in row 40 - 6.
    assert (float(row["longitude_deg"]), float(row["latitude_deg"])) == (10.08, 49.66)


def test_maps_and_photos_in_one_table_fill_their_own_columns(tmp_path, caplog):
    save(tmp_path / "c.png", PHOTO)
    data = [geotiff(tmp_path / "a.tif"), geotiff(tmp_path / "b.tif", crs=None)]
    data.append(write_json(tmp_path / "c.json", coco("c.png")))
    owseg.convert(data, tmp_path / "out", formats="csv")
    found = [(row["area_m2"], row["area_px"]) for row in rows(tmp_path / "out/csv/objects.csv")]
    assert found == [("0.64", ""), ("", "64"), ("", "64")]
    assert "b.tif cannot be placed on a map: it names no coordinate system" in caplog.text


def test_without_the_extra_a_table_is_in_pixels_and_geojson_refused(tmp_path, monkeypatch, caplog):
    data = geotiff(tmp_path / "a.tif")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    owseg.convert(data, tmp_path / "table", formats="csv")
    assert rows(tmp_path / "table/csv/objects.csv")[0]["area_px"] == "64"
    assert "needs the geo extra" in caplog.text
    with pytest.raises(UsageError, match="needs the geo extra"):
        converted(data)
