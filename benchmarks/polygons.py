"""How many points the polygons of some masks have, and how well they draw those masks.

python benchmarks/polygons.py RESULTS.json [--masks 2000] [--enlarge 6.25]
"""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from owseg.formats.polygons import one_polygon


def decode(segmentation, enlarge):
    """Return a mask cropped to its box, and enlarged with smooth edges."""
    left, top, width, height = coco_mask.toBbox(segmentation).astype(int)
    crop = Image.fromarray(coco_mask.decode(segmentation)[top:, left:][:height, :width] * 255)
    size = round(width * enlarge), round(height * enlarge)
    return np.asarray(crop.resize(size, Image.Resampling.BILINEAR)) > 127


def measure(mask):
    """Return the area, the points of the exact and the simplified polygon, and the latter's IoU."""
    exact, simple = (one_polygon(0, 0, mask, tolerance) for tolerance in (0, None))
    drawn = coco_mask.frPyObjects([simple.ravel().astype(float).tolist()], *mask.shape)
    truth = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return mask.sum(), len(exact), len(simple), coco_mask.iou(drawn, [truth], [0])[0, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a COCO results list with RLE masks")
    parser.add_argument("--masks", type=int, default=2000, help="about how many to measure")
    parser.add_argument("--enlarge", type=float, default=1)
    options = parser.parse_args()
    records = json.loads(options.results.read_bytes())
    chosen = (each["segmentation"] for each in records[:: max(1, len(records) // options.masks)])
    masks = (decode(each, options.enlarge) for each in chosen if coco_mask.area(each))
    rows = np.array([measure(mask) for mask in masks])
    for title, part in (("All", rows), ("Under 32 x 32 px", rows[rows[:, 0] < 32**2])):
        if len(part):
            exact, simple = np.median(part[:, 1:3], axis=0)
            print(
                f"{title}: {len(part)} masks, median points {exact:.0f} exact and "
                f"{simple:.0f} simplified, mean IoU {part[:, 3].mean():.4f}"
            )


if __name__ == "__main__":
    main()
