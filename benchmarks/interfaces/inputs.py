"""Seeded photos and annotations of a small and a large size, written once to a work folder."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from skimage import data

SAMPLES = ("coffee", "astronaut", "chelsea", "rocket")


@dataclass(frozen=True)
class Input:
    """A COCO dataset of star-shaped polygons, with a results list that has `guesses` for each."""

    title: str
    images: int
    objects: int
    size: tuple[int, int] = (480, 640)
    guesses: int = 0
    has_photos: bool = True

    def folder(self, work: Path) -> Path:
        """Return the folder of its instances.json, results.json and images/."""
        folder = work / f"{self.images}-{self.objects}-{self.size[1]}-{self.guesses}"
        if not (folder / "instances.json").exists():
            (folder / "images").mkdir(parents=True, exist_ok=True)
            self._write(folder)
        return folder

    def _write(self, folder: Path) -> None:
        random, (height, width) = np.random.default_rng(0), self.size
        images, annotations, results = [], [], []
        for i in range(self.images):
            images.append({"id": i, "file_name": f"{i}.jpg", "height": height, "width": width})
            if self.has_photos:
                photo(i, self.size).save(folder / "images" / f"{i}.jpg", quality=90)
        for i in range(self.objects):
            ring, ids = star(random, self.size), {"image_id": i % self.images, "category_id": i % 8}
            annotations.append(ids | {"id": i + 1} | polygon_record(ring))
            results += [ids | _guess(ring, self.size, random) for _ in range(self.guesses)]
        kinds = [{"id": i, "name": f"class {i}"} for i in range(8)]
        (folder / "results.json").write_text(json.dumps(results))
        content = {"info": {}, "images": images, "categories": kinds, "annotations": annotations}
        (folder / "instances.json").write_text(json.dumps(content))


SMALL = Input("20 photos", 20, 150, guesses=13)
FEW = Input("3 photos", 3, 20)
DENSE = Input("24 MP", 1, 1000, (4000, 6000), guesses=1)
MANY = Input("100,000 objects", 13_700, 100_000, has_photos=False)
SCORED = Input("300 photos", 300, 2200, guesses=13, has_photos=False)


def star(random: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Draw 8 to 46 points at 7 to 150 px around a centre, which is about as COCO has them."""
    angles = np.sort(random.uniform(0, 2 * np.pi, random.integers(8, 47)))
    reach = random.uniform(0.7, 1, len(angles)) * np.exp(random.uniform(2, 5))
    ring = np.column_stack([np.cos(angles), np.sin(angles)]) * reach[:, None]
    return (ring + random.uniform(0, size[::-1])).clip(0, size[::-1])


def polygon_record(ring: np.ndarray) -> dict:
    box = np.round([*ring.min(axis=0), *np.ptp(ring, axis=0)], 2).tolist()
    outline = [ring.round(2).ravel().tolist()]
    return {"segmentation": outline, "area": box[2] * box[3] / 2, "iscrowd": 0, "bbox": box}


def _guess(ring: np.ndarray, size: tuple[int, int], random: np.random.Generator) -> dict:
    moved = ring + random.normal(0, 0.15, 2) * np.ptp(ring, axis=0)
    (mask,) = coco_mask.frPyObjects([moved.ravel().tolist()], *size)
    return {"segmentation": mask | {"counts": mask["counts"].decode()}, "score": random.random()}


def photo(number: int, size: tuple[int, int]) -> Image.Image:
    """Resize one of scikit-image's photos, and add the noise that makes a JPEG slow to decode."""
    sample = Image.fromarray(getattr(data, SAMPLES[number % len(SAMPLES)])())
    pixels = np.asarray(sample.resize(size[::-1]))
    noise = np.random.default_rng(number).integers(0, 8, (*size, 1), np.uint8)
    return Image.fromarray(np.minimum(pixels, 247) + noise)


def crowded_photo(work: Path) -> Path:
    """Write scikit-image's photo of 24 coins, repeated 12 times."""
    Image.fromarray(np.tile(data.coins(), (3, 4))).save(path := work / "coins.jpg", quality=90)
    return path
