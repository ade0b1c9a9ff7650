"""Fine-tune the shipped model with the default settings, and score it on other photos.

    python benchmarks/fine_tuning.py DATA WORK [--photos 12] [--hide CLASS]

DATA is a COCO file. The model learns from its first photos, by the numbers in their names, and is
scored on the others. With --hide it learns without that class's labels, and is scored on it alone.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import owseg
from owseg.core.storage.files import write_json
from owseg.datasets.loading import read_dataset
from owseg.evaluation.table import before_and_after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--photos", type=int, default=12)
    parser.add_argument("--hide")
    options = parser.parse_args()

    content = json.loads(options.data.read_bytes())
    folder = read_dataset(options.data, photos=True).samples[0].path.parent.resolve()
    images = sorted(content["images"], key=lambda each: (len(each["file_name"]), each["file_name"]))
    seen = {
        kind["id"]: kind["name"] for kind in content["categories"] if kind["name"] != options.hide
    }

    def part(name: str, some: list[dict], is_whole: bool) -> Path:
        ids = {image["id"] for image in some}
        own = [each for each in content["annotations"] if each["image_id"] in ids]
        own = [each for each in own if is_whole or each["category_id"] in seen]
        changes = {"images": some, "annotations": own, "info": {"image_folder": str(folder)}}
        write_json(options.work / name, content | changes)
        return options.work / name

    train = part("train.json", images[: options.photos], is_whole=False)
    test = part("test.json", images[options.photos :], is_whole=True)
    start, run = time.perf_counter(), options.work / "run"
    subprocess.run([sys.executable, "-m", "owseg", "train", train, "-o", run], check=True)
    print(f"It took {(time.perf_counter() - start) / 60:.1f} minutes. On the other photos:")
    others = list(seen.values()) if options.hide else None
    scores = (owseg.evaluate(test, model=m, proposals=100, seen=others) for m in ("default", run))
    print(before_and_after(*scores, classes=options.hide or "all classes"))


if __name__ == "__main__":
    main()
