"""Three rectangles on a small photo, which the readers' tests draw in each format."""

import numpy as np

from builders import rectangles
from owseg.datasets.loading import read_dataset

SIZE = (20, 40)
A, B, C = (2, 4, 10, 12), (20, 0, 30, 10), (32, 12, 40, 20)
PHOTO = np.zeros((*SIZE, 3))


def painted(*values):
    """Make a map with these values on A, B and C."""
    return np.tensordot(values, rectangles([A, B, C][: len(values)], SIZE), 1)


def corners(box):
    return [[box[0], box[1]], [box[2], box[1]], [box[2], box[3]], [box[0], box[3]]]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def coco(name, box=A, classes=((1, "nut"),), **fields):
    """Make a COCO file's content, with one object of the last class on one photo."""
    record = {
        "image_id": 0,
        "category_id": classes[-1][0],
        "segmentation": [np.ravel(corners(box)).tolist()],
    }
    return {
        "images": [{"id": 0, "file_name": name, "height": SIZE[0], "width": SIZE[1]}],
        "annotations": [record | fields],
        "categories": [{"id": i, "name": label} for i, label in classes],
    }


def found(data, *arguments, **reading):
    """List each image's (label, box, is a crowd), having checked that each mask fills its box."""
    listed = []
    for sample in read_dataset(data, True, *arguments, **reading).samples:
        objects = sample.objects
        boxes, drawn = objects.boxes.astype(int).tolist(), objects.masks.areas() > 0
        assert np.array_equal(objects.masks.dense()[drawn], rectangles(boxes, SIZE)[drawn])
        fields = objects.categories.tolist(), map(tuple, boxes), objects.crowd.tolist()
        listed.append(list(zip(*fields, strict=True)))
    return listed
