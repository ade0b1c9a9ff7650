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


AWKWARD_SIZE = (41, 63)


def awkward_masks():
    """A 10 px square, a ring, two pieces, the first pixel, and a ragged blob at the far corner."""
    rows, columns = np.indices(AWKWARD_SIZE)
    distance = np.hypot(rows - 14, columns - 30)
    square, one, other, first, blob = rectangles(
        [(3, 5, 13, 15), (3, 30, 12, 38), (20, 28, 31, 35), (0, 0, 1, 1), (45, 22, 63, 41)],
        AWKWARD_SIZE,
    )
    blob &= np.random.default_rng(0).random(AWKWARD_SIZE) < 0.8
    return np.stack([square, (distance > 5) & (distance < 11), one | other, first, blob])


AWKWARD_LABELS = ["tile", 'a <b>&"c"', "tile", "née: 1", "tile"]


def write_awkward(folder):
    """Write a COCO file of those masks on a.png, and of nothing on b/a.png and a.jpg."""
    names, (height, width) = ["a.png", "b/a.png", "a.jpg"], AWKWARD_SIZE
    (folder / "images/b").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    for name in names:
        Image.fromarray(pixels).save(folder / "images" / name)
    kinds = list(dict.fromkeys(AWKWARD_LABELS))
    annotations = [
        {
            "image_id": 0,
            "category_id": kinds.index(label),
            "segmentation": coco_rle(mask),
            "score": 0.9 - i / 8,
        }
        for i, (label, mask) in enumerate(zip(AWKWARD_LABELS, awkward_masks(), strict=True))
    ]
    content = {
        "images": [
            {"id": i, "file_name": name, "height": height, "width": width}
            for i, name in enumerate(names)
        ],
        "annotations": annotations,
        "categories": [{"id": i, "name": name} for i, name in enumerate(kinds)],
    }
    return write_json(folder / "data.json", content)


def save(path, values, dtype=np.uint8, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(values, dtype)).save(path, **options)
    return path
