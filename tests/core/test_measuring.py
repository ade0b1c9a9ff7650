import numpy as np
import pytest
from hypothesis import given, settings
from PIL import Image
from skimage.measure import regionprops

from builders import awkward_masks, instances, mask_stacks
from owseg import Instances, Masks, UsageError
from owseg.core import measuring
from owseg.core.measuring import ObjectFilter, covered_pixels
from owseg.core.units import PixelScale


def check_against_regionprops(dense, size=1):
    photo = np.random.default_rng(0).integers(0, 256, (*dense.shape[1:], 3), np.uint8)
    objects = Instances.from_masks(Masks.from_dense(dense))
    table = objects.measure(size, photo)
    assert covered_pixels(objects.masks) == dense.any(axis=0).sum()
    for i, mask in enumerate(dense):
        row = {name: column[i] for name, column in table.items()}
        if not mask.any():
            assert (row["area"], row["perimeter"], row["touches_border"]) == (0, 0, False)
            assert np.isnan(row["centroid_x_px"])
            continue
        (region,) = regionprops(mask.astype(np.uint8), photo, spacing=(size, size))
        angle = np.radians(row.pop("orientation_deg"))
        assert row == pytest.approx(
            {
                "centroid_x_px": region.centroid[1] / size,
                "centroid_y_px": region.centroid[0] / size,
                **dict(
                    zip(["top_px", "left_px", "bottom_px", "right_px"], region.bbox, strict=True)
                ),
                "area": region.area,
                "perimeter": region.perimeter,
                "equivalent_diameter": region.equivalent_diameter_area,
                "major_axis": region.axis_major_length,
                "minor_axis": region.axis_minor_length,
                "solidity": region.solidity,
                "touches_border": mask.sum() > mask[1:-1, 1:-1].sum(),
                "mean_red": region.intensity_mean[0],
                "mean_green": region.intensity_mean[1],
                "mean_blue": region.intensity_mean[2],
            },
            abs=1e-5,
        )
        if region.axis_major_length > region.axis_minor_length + 1e-3:  # A disc has no direction.
            assert np.sin(angle - region.orientation) == pytest.approx(0, abs=1e-6)


@settings(max_examples=60, deadline=None)
@given(mask_stacks)
def test_any_masks_agree_with_regionprops(dense):
    check_against_regionprops(dense)


@pytest.mark.parametrize("batch_bytes", [1, 300, 2**17])
def test_blobs_agree_with_regionprops_in_any_batches(monkeypatch, batch_bytes):
    monkeypatch.setattr(measuring, "BATCH_BYTES", batch_bytes)
    monkeypatch.setattr(measuring, "STRIP_PIXELS", 50 * batch_bytes)
    coarse = np.random.default_rng(batch_bytes).random((12, 4, 5), np.float32)
    blobs = [np.asarray(Image.fromarray(each).resize((63, 41))) > 0.7 for each in coarse]
    dense = np.array([*blobs, blobs[0] & False, *awkward_masks(), blobs[0] | True])
    check_against_regionprops(dense, size=0.5)


def test_an_object_in_the_far_corner_of_a_huge_image():
    size, crop = (15000, 17000), awkward_masks()[1]
    huge = Masks((measuring.rle.encode_crop(crop, 14950, 16900, size),), size)
    far, near = (Instances.from_masks(m).measure() for m in (huge, Masks.from_dense([crop])))
    assert far["centroid_x_px"] == pytest.approx(near["centroid_x_px"] + 16900)
    for name in ("area_px", "perimeter_px", "minor_axis_px", "solidity"):
        assert far[name] == pytest.approx(near[name])


@pytest.mark.parametrize(
    ("pixel_size", "area", "length"),
    [
        (None, {"area_px": 40}, {"perimeter_px": 24}),
        ("0.5mm", {"area_mm2": 10}, {"perimeter_mm": 12}),
        ("2 µm", {"area_um2": 160}, {"perimeter_um": 48}),
        (0.5, {"area": 10}, {"perimeter": 12}),
        (PixelScale("m", np.diag([1.0, 2.0])), {"area_m2": 80}, {}),
    ],
)
def test_a_columns_name_ends_in_its_unit(pixel_size, area, length):
    table = instances([(5, 5, 15, 9)], scores=[0.5], categories=["nut"]).measure(pixel_size)
    expected = area | length | {"class": "nut", "score": 0.5}
    assert {name: table[name][0] for name in expected} == expected


@pytest.mark.parametrize("pixel_size", [0, -1, "0,5um", "1 furlong", "um", float("nan"), [1, 2]])
def test_a_wrong_pixel_size_is_refused(pixel_size):
    with pytest.raises(UsageError, match="`pixel_size` must be"):
        instances([]).measure(pixel_size)


def test_no_objects_give_empty_columns():
    table = Instances.empty((3, 4)).measure(photo=np.zeros((3, 4, 3), np.uint8))
    assert {len(column) for column in table.values()} == {0}


def test_filters():
    masks = instances([(1, 1, 3, 3), (5, 5, 15, 9), (90, 50, 100, 60)]).masks
    assert ObjectFilter(min_area=40).keeps(masks).tolist() == [False, True, True]
    assert ObjectFilter(max_area=40).keeps(masks).tolist() == [True, True, False]
    assert ObjectFilter(drop_border=True).keeps(masks).tolist() == [True, True, False]
    with pytest.raises(UsageError, match="less than `min_area`"):
        ObjectFilter(5, 4)


def test_a_notebook_gets_a_picture_and_a_table_whose_names_stay_text():
    html = instances([(5, 5, 15, 9)] * 25, categories=["<b>nut"] * 25)._repr_html_()
    assert (html.count("<img"), html.count("<td>&lt;b&gt;nut</td>")) == (1, 20)
    assert "<td>40</td>" in html
    assert "Objects: 0" in Instances.empty((3, 4))._repr_html_()
