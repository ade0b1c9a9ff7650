import numpy as np
import pytest

import owseg
from builders import save, write_json
from owseg import InputError
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, A, B, C, coco, corners, found, write


def export(folder, body):
    return write(
        folder / "annotations.xml", f"<annotations><version>1.1</version>{body}</annotations>"
    )


def one_image(folder, shapes):
    save(folder / "images/a.jpg", PHOTO)
    return export(folder, f'<image id="0" name="a.jpg" width="40" height="20">{shapes}</image>')


def polygon(box, attributes='label="nut"'):
    return f'<polygon {attributes} points="{";".join(f"{x},{y}" for x, y in corners(box))}"/>'


def test_polygons_masks_boxes_and_ellipses(tmp_path):
    # The mask's box has a blank column on its left, and a blank row below.
    shapes = f"""
        <polygon label="tile" points="2.00,4.00;10.00,4.00;10.00,12.00;2.00,12.00" group_id="3"/>
        <box label="tile" xtl="2" ytl="4" xbr="10" ybr="12" group_id="3"/>
        <mask label="brush" rle="{"1, 10, " * 10}11" left="19" top="0" width="11" height="11"/>
        <box label="lone" xtl="32" ytl="12" xbr="40" ybr="20"/><tag label="day"/>"""
    one_image(tmp_path, shapes)
    assert found(tmp_path) == [[("tile", A, False), ("brush", B, False), ("lone", C, True)]]
    ellipse = one_image(
        tmp_path, '<ellipse label="egg" cx="20" cy="10" rx="4" ry="8" rotation="90"/>'
    )
    assert read_dataset(ellipse).samples[0].objects.boxes.tolist() == [[12, 6, 28, 14]]


@pytest.mark.parametrize(("degrees", "half_sides"), [(90, (2, 6)), (-225, (8 / 2**0.5,) * 2)])
def test_a_turned_box_is_ignored_where_it_lies(tmp_path, degrees, half_sides):
    path = one_image(
        tmp_path, f'<box label="a" xtl="14" ytl="8" xbr="26" ybr="12" rotation="{degrees}"/>'
    )
    objects = read_dataset(path).samples[0].objects
    assert objects.is_crowd.all()
    assert objects.boxes[0] == pytest.approx(
        [*np.subtract((20, 10), half_sides), *np.add((20, 10), half_sides)]
    )


def test_shapes_that_are_no_outline_are_counted(tmp_path):
    report = owseg.check(one_image(tmp_path, "<skeleton/><polyline/><skeleton/>" + polygon(A)))
    assert (report.instances, report.errors) == (1, 0)
    assert [problem.cause for problem in report.problems] == [
        "a <skeleton> is no outline, and is left out (2 in all)",
        "a <polyline> is no outline, and is left out",
    ]


def test_a_projects_video_frames_are_found_in_their_subsets(tmp_path):
    body = "<meta><project/><dumped>today</dumped></meta>"
    for subset, box in (("Train", A), ("Validation", B)):
        save(tmp_path / f"images/{subset}/frame_000000.PNG", PHOTO)
        body += f'<image name="frame_000000" subset="{subset}">{polygon(box)}</image>'
    samples = read_dataset(export(tmp_path, body), True).samples
    assert [(each.path.parent.name, each.split, each.is_finished) for each in samples] == [
        ("Train", "train", True),
        ("Validation", "val", True),
    ]


def test_tracks_are_read_frame_by_frame(tmp_path):
    for frame in range(4):
        save(tmp_path / f"images/frame_00000{frame}.PNG", PHOTO)
    size = "<original_size><width>40</width><height>20</height></original_size>"
    nut = polygon(A, 'frame="1"') + polygon(B, 'frame="2"') + polygon(B, 'frame="3" outside="1"')
    fig = polygon(C, 'frame="2" outside="0"')
    tracks = f'<track id="0" label="nut">{nut}</track><track id="1" label="fig">{fig}</track>'
    path = export(tmp_path, f"<meta><task>{size}</task></meta>{tracks}")
    assert found(path) == [[("nut", A, False)], [("nut", B, False), ("fig", C, False)]]
    assert [each.path.stem[-1] for each in read_dataset(path, True).samples] == ["1", "2"]
    assert read_dataset(path, False).samples[1].objects.track_ids.tolist() == [0, 1]


def test_split_crowd_and_score_come_back(tmp_path):
    save(tmp_path / "in/valid/a.jpg", PHOTO)
    write_json(tmp_path / "in/valid/a.json", coco("a.jpg", iscrowd=1, score=1e-05))
    owseg.convert(tmp_path / "in", tmp_path / "out", formats="cvat")
    (sample,) = read_dataset(tmp_path / "out", True).samples
    assert (sample.split, sample.objects.scores.tolist()) == ("val", [pytest.approx(1e-05)])
    assert found(tmp_path / "out") == [[("nut", A, True)]]


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        (
            '<mask label="a" rle="1, 9" left="0" top="0" width="2" height="2"/>',
            "a.jpg, shape 1: its RLE covers 10 pixels",
        ),
        (
            '<mask label="a" rle="0, 400000000" left="0" top="0" width="20000" height="20000"/>',
            "megapixels",
        ),
        ("<polygon", "not valid XML"),
        ('</image><track task_id="1"/><track task_id="2"/><image>', "CVAT for images"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, shapes, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(one_image(tmp_path, shapes))


def numbered_task(folder, names, frames, mode="annotation", more=""):
    for name in names:
        save(folder / "images" / name, PHOTO)
    shapes = "".join(polygon(A, f'frame="{frame}"') for frame in frames)
    task = f"<task><name>yard</name><size>3</size><mode>{mode}</mode>{more}</task>"
    return export(folder, f'<meta>{task}</meta><track id="0" label="nut">{shapes}</track>')


@pytest.mark.parametrize(
    ("names", "frames", "mode", "more"),
    [
        (["a.jpg", "b.jpg", "c/a.jpg"], [1, 2], "annotation", ""),
        ([f"frame_00000{i}.png" for i in (1, 2, 3)], [1, 2], "annotation", ""),
        ([f"frame_00000{i}.png" for i in (1, 2, 3)], [1, 2], "interpolation", ""),
        (
            ["9.jpg", "10.jpg", "11.jpg"],
            [15, 20],
            "interpolation",
            "<start_frame>10</start_frame><frame_filter>step=5</frame_filter>",
        ),
    ],
)
def test_a_frames_number_is_its_place_among_the_photos(tmp_path, names, frames, mode, more):
    numbered_task(tmp_path, names, frames, mode, more)
    elsewhere = (tmp_path / "images").rename(tmp_path / "elsewhere")
    samples = read_dataset(tmp_path, True, images=elsewhere).samples
    assert [each.path for each in samples] == [elsewhere / name for name in names[1:]]
    assert [(each.frame.video, each.frame.number) for each in samples] == [
        ("yard", frame) for frame in frames
    ]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a.jpg", "b.jpg"], "3 photos only by number, and 2"),
        (["1.jpg", "2.jpg", "10.jpg"], "sorted"),
    ],
)
def test_photos_whose_places_are_unclear_are_refused(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        read_dataset(numbered_task(tmp_path, names, [1]))
