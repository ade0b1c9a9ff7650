"""Each writer against its ecosystem's own library, and each of their writers against our reader.

These libraries are heavy, so `make test-peers` runs this in an environment of its own.
"""

import json

import datumaro
import numpy as np
import pytest
import supervision
from label_studio_sdk.converter import brush
from label_studio_sdk.label_interface import LabelInterface
from scipy import ndimage

import owseg
from builders import AWKWARD_LABELS, awkward_masks, write_awkward, write_json
from owseg import Instances
from owseg.datasets.loading import read_dataset
from owseg.formats.writers import WRITERS

MASKS = awkward_masks()


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    # The file's class ids start at 0, which Datumaro reads as no label.
    classes = list(dict.fromkeys(AWKWARD_LABELS))
    formats = [name for name, kind in WRITERS.items() if not kind.is_per_video]
    owseg.convert(write_awkward(folder / "in"), folder, formats=formats, classes=classes)
    return folder


def datumaro_shapes(dataset):
    kinds = (datumaro.Mask, datumaro.Polygon)
    return max(
        ([each for each in item.annotations if isinstance(each, kinds)] for item in dataset),
        key=len,
    )


def datumaro_masks(dataset):
    """Draw each object as Datumaro does, joining the shapes of a group."""
    masks = {}
    for i, shape in enumerate(datumaro_shapes(dataset.transform("polygons_to_masks"))):
        key = shape.group or -i - 1
        masks[key] = masks.get(key, False) | (shape.image > 0)
    return [masks[key] for key in sorted(masks, key=abs)]


@pytest.mark.parametrize("path", ["instances.json", "coco-polygons/instances.json", "cvat"])
def test_datumaro(out, tmp_path, path):
    if path == "cvat":
        dataset = datumaro.Dataset.import_from(str(out / path), "cvat")
    else:
        # It wants COCO's own layout, and takes a.jpg for a.png.
        content = json.loads((out / path).read_bytes())
        content["images"].pop()
        write_json(tmp_path / "annotations/instances_train.json", content)
        (tmp_path / "images/train").mkdir(parents=True)
        dataset = datumaro.Dataset.import_from(str(tmp_path), "coco_instances")
    labels = dataset.categories()[datumaro.AnnotationType.label]
    assert {labels[shape.label].name for shape in datumaro_shapes(dataset)} == set(AWKWARD_LABELS)
    assert np.array_equal(datumaro_masks(dataset), MASKS)


def test_masks_that_datumaro_flags_as_crowds_come_back_as_objects(out, tmp_path):
    dataset = datumaro.Dataset.import_from(str(out / "cvat/annotations.xml"), "cvat")
    dataset.export(str(tmp_path), "coco_instances", segmentation_mode="mask", reindex=True)
    (file,) = tmp_path.rglob("*.json")
    assert {each["iscrowd"] for each in json.loads(file.read_bytes())["annotations"]} == {1}
    objects = max((sample.objects for sample in read_dataset(file).samples), key=len)
    assert np.array_equal(objects.masks[~objects.crowd].dense(), MASKS)


def test_label_studio(out):
    config = LabelInterface((out / "label-studio/config.xml").read_text())
    tasks = json.loads((out / "label-studio/tasks.json").read_bytes())
    assert all(config.validate_task({"data": task["data"]}) for task in tasks)
    assert config.validate_prediction(tasks[0]["predictions"][0])
    regions = tasks[0]["predictions"][0]["result"]
    decoded = [brush.decode_rle(each["value"]["rle"]).reshape(41, 63, 4) for each in regions]
    assert np.array_equal(decoded, np.stack([MASKS * 255] * 4, axis=3))


def test_label_studios_own_brush_masks_are_read(out, tmp_path):
    task = json.loads((out / "label-studio/tasks.json").read_bytes())[0]
    task["annotations"] = task.pop("predictions")
    for region, mask in zip(task["annotations"][0]["result"], MASKS[::-1], strict=True):
        region["value"]["rle"] = brush.mask2rle(mask.astype(np.uint8) * 255)
    (tmp_path / "export.json").write_text(json.dumps([task]))
    assert np.array_equal(read_dataset(tmp_path).samples[0].objects.masks.dense(), MASKS[::-1])


def supervision_masks(dataset):
    return max((detections for _, _, detections in dataset), key=len).mask


def test_supervision_reads_rle_and_its_false_crowds_come_back_as_objects(out, tmp_path):
    dataset = supervision.DetectionDataset.from_coco(
        str(out / "in/images"), str(out / "instances.json"), force_masks=True
    )
    assert np.array_equal(supervision_masks(dataset), MASKS)
    detections = supervision.Detections(
        supervision.mask_to_xyxy(MASKS), MASKS, class_id=np.zeros(5, int)
    )
    photo = str(out / "in/images/a.png")
    supervision.DetectionDataset(["tile"], [photo], {photo: detections}).as_coco(
        annotations_path=str(tmp_path / "a.json")
    )
    assert any(
        each["iscrowd"] for each in json.loads((tmp_path / "a.json").read_bytes())["annotations"]
    )
    assert not read_dataset(tmp_path).samples[0].objects.crowd[[1, 2, 4]].any()


def test_supervision_reads_yolo(out):
    folder = out / "yolo"
    dataset = supervision.DetectionDataset.from_yolo(
        *(str(folder / each) for each in ("images", "labels", "data.yaml")), force_masks=True
    )
    # It draws with OpenCV, which also paints the pixels right of and below a polygon's edge.
    drawn, grown = (
        supervision_masks(dataset),
        np.array(
            [ndimage.binary_dilation(mask, [[0, 0, 0], [0, 1, 1], [0, 1, 1]]) for mask in MASKS]
        ),
    )
    assert dataset.classes == list(dict.fromkeys(AWKWARD_LABELS))
    assert (drawn >= MASKS).all()
    assert np.array_equal(drawn[0], grown[0])
    assert (drawn[1] & grown[1]).sum() / (drawn[1] | grown[1]).sum() >= 0.95


def test_to_supervision(out):
    objects = read_dataset(out / "instances.json").samples[0].objects
    detections = objects.to_supervision()
    assert np.array_equal(detections.mask, MASKS)
    assert (detections.xyxy[0].tolist(), detections.confidence[0]) == ([3, 5, 13, 15], 0.9)
    assert (detections["class_name"].tolist(), detections.class_id.tolist()) == (
        AWKWARD_LABELS,
        [2, 0, 2, 1, 2],
    )
    assert supervision.MaskAnnotator().annotate(np.zeros((41, 63, 3), np.uint8), detections).any()
    assert len(Instances.empty((41, 63)).to_supervision()) == 0
