"""Time the loading of a file of COCO train2017's size against pycocotools, and compare memory.

    python benchmarks/loading.py FILE [--images N] [--decode]

FILE is generated if it does not exist. Each side runs in a process of its own, and is timed in CPU
seconds. Both parse the file and index it by image, and leave its polygons undrawn. With --decode,
both then draw every mask as RLE, and owseg also checks each record, as every verb does.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

MASKS_PER_IMAGE = 860 / 118

OPEN = {
    "pycocotools": "from pycocotools.coco import COCO; coco = COCO(path)",
    "owseg": "from owseg.formats.readers import list_dataset; list_dataset(Path(path))",
}
DECODE = {
    "pycocotools": OPEN["pycocotools"] + "; masks = [coco.annToRLE(a) for a in coco.anns.values()]",
    "owseg": "from owseg.datasets.loading import read_dataset; read_dataset(path)",
}
REPORT = "usage = resource.getrusage(0); print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)"


def generate(path: Path, images: int) -> None:
    """Write star-shaped polygons of 8 to 46 points, which gives a file of about COCO's bytes."""
    random, shapes = np.random.default_rng(0), []
    for _ in range(2000):
        angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(8, 47)))
        reach = random.uniform(0.7, 1, len(angles)) * np.exp(random.uniform(2, 5))
        ring = np.column_stack([np.cos(angles), np.sin(angles)]) * reach[:, None] + (320, 240)
        box = np.round([*ring.min(axis=0), *np.ptp(ring, axis=0)], 2).tolist()
        shape = {"segmentation": [ring.round(2).ravel().tolist()], "area": box[2] * box[3] / 2}
        shapes.append(json.dumps(shape | {"iscrowd": 0, "bbox": box})[:-1])
    listed = [
        {"id": i, "file_name": f"{i:012}.jpg", "height": 480, "width": 640} for i in range(images)
    ]
    kinds = [{"id": i, "name": f"class {i}"} for i in range(1, 81)]
    with path.open("w") as file:
        file.write(json.dumps({"images": listed, "categories": kinds})[:-1] + ', "annotations": [')
        for i, image in enumerate(random.integers(images, size=round(images * MASKS_PER_IMAGE))):
            ids = f'"image_id": {image}, "category_id": {i % 80 + 1}, "id": {i + 1}'
            file.write(f"{',' if i else ''}{shapes[i % len(shapes)]}, {ids}}}")
        file.write("]}")


def measure(code: str, path: Path) -> tuple[float, float]:
    script = f"import resource, sys; from pathlib import Path; path = sys.argv[1]; {code}; {REPORT}"
    one_core = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}  # Workers' time would go uncounted.
    run = subprocess.run(
        [sys.executable, "-c", script, path], stdout=subprocess.PIPE, check=True, env=one_core
    )
    seconds, peak = map(float, run.stdout.split()[-2:])
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--decode", action="store_true")
    options = parser.parse_args()
    if not options.file.exists():
        generate(options.file, options.images)
    print(f"{options.file.stat().st_size / 1e6:.0f} MB")
    codes = DECODE if options.decode else OPEN
    figures = np.array([measure(code, options.file) for code in codes.values()])
    for name, (seconds, gigabytes) in zip(codes, figures, strict=True):
        print(f"{name:<12}{seconds:6.1f} s {gigabytes:6.2f} GB")
    print("ratio       {:6.2f}   {:6.2f}".format(*figures[1] / figures[0]))


if __name__ == "__main__":
    main()
