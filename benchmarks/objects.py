"""Measure how distinct and whole the objects in a COCO file are: predictions or annotations.

python benchmarks/objects.py out/instances.json
"""

import argparse

import numpy as np

from owseg.datasets.loading import read_dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    counts, largest_iou, nested = [], 0.0, 0
    for sample in read_dataset(parser.parse_args().file).samples:
        masks = sample.objects[~sample.objects.is_crowd].masks
        others = ~np.eye(len(masks), dtype=bool)
        counts.append(len(masks))
        largest_iou = max(largest_iou, masks.iou(masks)[others].max(initial=0))
        nested += ((masks.share_inside(masks) >= 0.9) & others).any(axis=1).sum()
    print(f"objects a photo:          median {np.median(counts):g}, most {max(counts)}")
    print(f"largest IoU of two masks: {largest_iou:.3f}")
    print(
        f"90% inside another mask:  {nested} of {sum(counts)}, {nested / max(sum(counts), 1):.1%}"
    )


if __name__ == "__main__":
    main()
