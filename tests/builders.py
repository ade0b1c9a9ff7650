"""Small images, masks and datasets for the tests."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_mask

from owseg import Instances, Masks

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared")

mask_stacks = arrays(bool, st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(1, 12)))


def rectangles(boxes, size=(100, 100)):
    dense = np.zeros((len(boxes), *size), bool)
    for mask, (left, top, right, bottom) in zip(dense, boxes, strict=True):
        mask[top:bottom, left:right] = True
    return dense


def instances(boxes, size=(100, 100), **fields):
    return Instances.from_masks(Masks.from_dense(rectangles(boxes, size)), **fields)


def coco_rle(mask):
    """Encode with pycocotools, independently of the code under test."""
    record = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": record["size"], "counts": record["counts"].decode()}


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def write_shapes(folder, count=4):
    """Write `train.json` and `train/`: photos of a red square and a green disc on dark noise."""
    random = np.random.default_rng(0)
    (folder / "train").mkdir(parents=True)
    rows, columns = np.indices((96, 128))
    images, annotations = [], []
    for image_id in range(count):
        pixels = random.integers(0, 40, (96, 128, 3), np.uint8)
        (x, y), (cx, cy) = random.integers((2, 2), (22, 54)), random.integers((88, 22), (106, 74))
        square = rectangles([(x, y, x + 38, y + 38)], (96, 128))[0]
        disc = np.hypot(rows - cy, columns - cx) < 20
        for category, mask, colour in ((1, square, (230, 40, 40)), (2, disc, (40, 230, 40))):
            pixels[mask] = colour
            annotations.append(
                {"image_id": image_id, "category_id": category, "segmentation": coco_rle(mask)}
            )
        Image.fromarray(pixels).save(folder / "train" / f"{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png", "height": 96, "width": 128})
    categories = [{"id": 1, "name": "square"}, {"id": 2, "name": "disc"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    return write_json(folder / "train.json", content)
