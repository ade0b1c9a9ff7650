import owseg
from builders import coco_rle, rectangles, save, write_json
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, SIZE, A, B, coco, found


def test_uvo_videos(tmp_path):
    names = [f"clip/{i}.png" for i in range(3)]
    for name in names:
        save(tmp_path / "frames" / name, PHOTO)
    a, b = map(coco_rle, rectangles([A, B], SIZE))
    content = {
        "videos": [{"id": 1, "height": 20, "width": 40, "file_names": names}],
        "annotations": [
            {"video_id": 1, "category_id": 1, "segmentations": [a, None, b]},
            {"video_id": 1, "category_id": 1, "segmentations": [None, None, a]},
        ],
        "categories": [{"id": 1, "name": "object"}],
    }
    expected = [[("object", A, False)], [("object", B, False), ("object", A, False)]]
    assert found(write_json(tmp_path / "v.json", content), images=tmp_path / "frames") == expected
    samples = read_dataset(tmp_path / "v.json", False).samples
    assert [each.objects.track_ids.tolist() for each in samples] == [[0], [0, 1]]


def test_frames_of_videos_that_are_gone_are_left_out_with_a_count(tmp_path):
    content = coco("here/0.png")
    content["images"] += [
        content["images"][0] | {"id": i, "file_name": f"gone/{i}.png"} for i in (1, 2)
    ]
    path = write_json(tmp_path / "FrameSet/UVO_frame_val.json", content)
    assert owseg.check(path).errors == 3
    save(tmp_path / "uvo_videos_sparse_frames/here/0.png", PHOTO)
    report = owseg.check(path)
    assert (report.images, report.instances, report.errors) == (1, 1, 0)
    assert report.problems[0].cause == "a frame has not been downloaded, and is left out (2 in all)"
