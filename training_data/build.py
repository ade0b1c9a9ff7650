"""Make the training set of `accurate` and of `default`'s last stage. The cards say what follows.

    python training_data/build.py COCO_TRAIN CLONES OUT

CLONES holds a checkout, named OWNER/NAME, of emanhamed/Houses-dataset and of each repository in
sets.json. OUT gets the photos, train.json, parts.json, held-out.json and a feature cache.

The two CSV files are model-labelled. They box every object in some rooms, and the objects of
other kinds than COCO's in its photos.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from box_masks import BoxMasks, read_boxes
from PIL import Image, ImageOps

from owseg.core.images import read_image, size_of
from owseg.core.instances import Instances
from owseg.core.masks import Masks
from owseg.core.progress import track
from owseg.core.sample import Sample
from owseg.datasets.loading import inspect, read_dataset
from owseg.training.data.splits import snapped_to_boxes, split
from owseg.training.recipe import LoopSettings

HERE = Path(__file__).parent
ROOMS = "emanhamed/Houses-dataset/Houses Dataset"
HOLDOUT = 0.08
HELD_OUT_ROOM = 16
"""One room in so many is held out."""

LONG_SIDE = 640


def stored(photo: Image.Image, path: Path) -> Sample:
    path.parent.mkdir(parents=True, exist_ok=True)
    photo.save(path, quality=95)
    return unlabelled(path, size_of(photo))


def unlabelled(path: Path, size: tuple[int, int]) -> Sample:
    return Sample(path.name, (path.name,), size, Instances.empty(size), path)


class TrainingSet:
    """COCO's records for some photos. Parts are the model-labelled objects of unusual kinds."""

    def __init__(self) -> None:
        self.images: list[dict] = []
        self.annotations: list[dict] = []
        self.parts: list[dict] = []
        self.classes: dict[str, int] = {}

    def add(self, sample: Sample, *groups: Instances, parts: Instances | None = None) -> None:
        image = {"image_id": len(self.images) + 1}
        height, width = sample.size
        name = str(sample.path.absolute())
        self.images.append(
            {"id": image["image_id"], "file_name": name, "height": height, "width": width}
        )
        for objects in groups:
            for i, mask in enumerate(objects.masks.to_coco()):
                left, top, right, bottom = objects.boxes[i].tolist()
                category = self.classes.setdefault(objects.categories[i], len(self.classes) + 1)
                self.annotations.append(
                    image
                    | {"id": len(self.annotations) + 1, "category_id": category}
                    | {"segmentation": mask, "bbox": [left, top, right - left, bottom - top]}
                    | {"iscrowd": int(objects.is_crowd[i])}
                )
        if parts is not None:
            for mask in parts.masks[np.argsort(-parts.masks.areas(), kind="stable")].to_coco():
                self.parts.append(image | {"category_id": 1, "segmentation": mask, "score": 1})

    def write(self, path: Path) -> None:
        categories = [{"id": i, "name": name} for name, i in self.classes.items()]
        content = {"images": self.images, "annotations": self.annotations, "categories": categories}
        path.write_text(json.dumps(content), encoding="utf-8")


def add_coco(to: TrainingSet, samples: list[Sample], masks: BoxMasks, out: Path) -> None:
    """The first stages learned from these photos for many epochs, so they are now mirrored."""
    boxes = read_boxes(HERE / "coco-boxes.csv")
    for original in track([each for each in samples if each.path.name in boxes], "COCO"):
        sample = stored(ImageOps.mirror(original.photo()), out / "coco" / original.path.name)
        objects = snapped_to_boxes(original.objects)
        flipped = objects.boxes.copy()
        flipped[:, 0::2] = sample.size[1] - flipped[:, 2::-2]
        mirrored = Masks.from_dense(objects.masks.dense()[..., ::-1])
        others = masks(sample, boxes[sample.id], is_mirrored=True)
        objects = replace(objects, masks=mirrored, boxes=flipped)
        to.add(sample, objects, others[others.is_crowd], parts=others[~others.is_crowd])


def rooms(folder: Path, masks: BoxMasks) -> Iterator[tuple[Sample, Instances]]:
    for name, boxes in track(read_boxes(HERE / "rooms-boxes.csv").items(), "Rooms"):
        sample = unlabelled(folder / name, size_of(read_image(folder / name)))
        yield sample, masks(sample, boxes)


def public_sets(clones: Path, out: Path) -> Iterator[tuple[Sample, Instances]]:
    """Yield the chosen photos of each set in sets.json, shrunk, with people's masks."""
    for source in json.loads((HERE / "sets.json").read_bytes()):
        root = clones / source["repository"]
        splits = (inspect(root / each, True, crowds="objects") for each in source["annotations"])
        by_name = {s.path.name: s for each in splits for s in each.dataset.samples if s.path}
        for number, name in enumerate(source["photos"]):
            photo, objects = by_name[name].photo(), by_name[name].objects
            photo.thumbnail((LONG_SIDE, LONG_SIDE), Image.Resampling.LANCZOS)
            sample = stored(photo, out / source["name"] / f"{number}.jpg")
            objects = objects[~np.isin(objects.categories, source["without"])]
            masks = Masks.from_dense(objects.masks.coverage(sample.size) >= 0.5)
            names = [source["name"]] * len(masks)
            yield sample, Instances.from_masks(masks, categories=names)[masks.areas() > 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("coco_train", "clones", "out"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    coco, masks = read_dataset(options.coco_train, True), BoxMasks(options.out / "cache")
    kept, held_out = split(coco.samples, LoopSettings(holdout=HOLDOUT), ())
    training, choosing = TrainingSet(), TrainingSet()
    add_coco(training, kept, masks, options.out)
    for number, (sample, objects) in enumerate(rooms(options.clones / ROOMS, masks)):
        is_part = ~np.isin(objects.categories, coco.categories) & ~objects.is_crowd
        if number % HELD_OUT_ROOM:
            training.add(sample, objects[~is_part], parts=objects[is_part])
        else:
            choosing.add(sample, objects)
    for sample, objects in public_sets(options.clones, options.out):
        training.add(sample, objects)
    for sample in held_out:
        choosing.add(sample, snapped_to_boxes(sample.objects))
    training.write(options.out / "train.json")
    choosing.write(options.out / "held-out.json")
    (options.out / "parts.json").write_text(json.dumps(training.parts), encoding="utf-8")


if __name__ == "__main__":
    main()
