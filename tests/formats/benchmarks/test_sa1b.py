from builders import coco_rle, rectangles, save, write_json
from owseg.datasets.loading import read_dataset
from sketches import PHOTO, SIZE, A, B, found


def test_a_file_for_each_photo(tmp_path):
    for number, box in ((1, A), (2, B)):
        photo = save(tmp_path / f"sa_000000/sa_{number}.jpg", PHOTO)
        image = {"image_id": number, "file_name": photo.name, "height": 20, "width": 40}
        record = {
            "segmentation": coco_rle(rectangles([box], SIZE)[0]),
            "bbox": [*box[:2], box[2] - box[0] - 1, box[3] - box[1] - 1],
            "predicted_iou": 0.9,
        }
        path = write_json(photo.with_suffix(".json"), {"image": image, "annotations": [record]})
    assert found(tmp_path) == found(path.parent) == [[("object", A, False)], [("object", B, False)]]
    assert [sample.id for sample in read_dataset(path).samples] == ["2"]
