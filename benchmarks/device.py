"""Count the kernels that owseg launches on a GPU and its waits for the host, without a GPU.

    python benchmarks/device.py predict COCO_FILE [--images FOLDER] [--model M] [--batch 8]
    python benchmarks/device.py train COCO_FILE [--images FOLDER] [--recipe udos-paper] [--batch 2]

The counts come from the pretend device of tests/pretend_device.py. A wait is a copy in either
direction, or an operator whose result the host needs. The photos are 640 x 480, with 5-10 objects.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import owseg
from owseg.training.recipe import read_recipe

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from pretend_device import Costs, pretend_device

# Smaller and narrower, to spare the CPU. The numbers of layers, boxes and queries are the recipe's.
SMALL = {"short_side": 256, "image_size": 427, "workers": 0}
NARROW = {
    "udos": {"width": 16, "box_width": 32, "iou_width": 16, "mask_width": 16},
    "tois": {"width": 32, "mask_width": 32, "pixel_hidden": 32, "decoder_hidden": 32, "crop": 256},
}
NARROW |= {"maskrcnn": NARROW["udos"], "mask2former": NARROW["tois"]}


def typical_images(data: Path, count: int) -> dict:
    """Return a COCO dataset of the first `count` typical images."""
    content = json.loads(data.read_bytes())
    objects = Counter(each["image_id"] for each in content["annotations"])
    images = [
        image
        for image in content["images"]
        if (image["width"], image["height"]) == (640, 480) and 5 <= objects[image["id"]] <= 10
    ][:count]
    if len(images) < count:
        raise SystemExit(f"{data} has only {len(images)} such photos.")
    ids = {image["id"] for image in images}
    annotations = [each for each in content["annotations"] if each["image_id"] in ids]
    return content | {"images": images, "annotations": annotations}


def prediction_costs(name: str, photos: list[Path]) -> Costs:
    with pretend_device("cuda") as costs:
        model = owseg.load(name, device="cuda")
        costs.take()
        model.predict_batch(photos)
        return costs.take()


def step_costs(recipe: str, dataset: dict, images: Path) -> Costs:
    """Subtract a run of one step from a run of two, which leaves out loading and checkpoints."""
    settings = SMALL | NARROW.get(read_recipe(recipe).get("method"), {})
    settings |= {"batch_size": len(dataset["images"])}
    runs = []
    with tempfile.TemporaryDirectory() as scratch, pretend_device("pretend") as costs:
        data = Path(scratch, "data.json")
        data.write_text(json.dumps(dataset))
        options = {"recipe": recipe, "settings": settings, "images": images, "device": "pretend"}
        for steps in (1, 2):
            owseg.train(data, Path(scratch, str(steps)), steps=steps, **options)
            runs.append(costs.take())
    one, two = runs
    return Costs(two.kernels - one.kernels, two.waits - one.waits)


def report(costs: Costs, unit: str, divisor: int) -> None:
    for name, lines in vars(costs).items():
        print(f"{lines.total() / divisor:.1f} {name} per {unit}")
        for line, count in lines.most_common(12):
            print(f"{count / divisor:10.1f}  {line}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["predict", "train"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=Path, help="by default, named like the COCO file")
    parser.add_argument("--model", default="default")
    parser.add_argument("--recipe", default="udos-paper")
    parser.add_argument("--batch", type=int)
    options = parser.parse_args()
    images = options.images or options.data.with_suffix("")
    dataset = typical_images(options.data, options.batch or (2 if options.job == "train" else 8))
    if options.job == "train":
        report(step_costs(options.recipe, dataset, images), "step", 1)
    else:
        photos = [images / image["file_name"] for image in dataset["images"]]
        report(prediction_costs(options.model, photos), "photo", len(photos))


if __name__ == "__main__":
    main()
