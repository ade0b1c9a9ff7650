"""Train and score rows of the small benchmark, and save each image's hits in results/.

    python benchmarks/small/run.py COCO_FOLDER ROW... [--seed N] [--work DIR] [--choosing]

COCO_FOLDER holds train.json and val.json beside their photos. Features, parts and runs are kept
under --work, so rows share them, and a stopped row goes on from its checkpoint.

--choosing scores photos of train.json that the row has no labels of, and saves nothing. They are
those outside its share of the photos, or with all photos, those that have no VOC object. Choose
between rows by that, and not by the photos that are reported.
"""

import argparse
import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from rows import BUDGETS, RESULTS, ROWS, TOIS_ROWS, TRAININGS, Row
from subsets import subset

import owseg
from owseg.bottom_up.settings import PartSettings
from owseg.bottom_up.sources import PartSource
from owseg.bottom_up.store import PartStore
from owseg.core.memory import tune_for_images
from owseg.core.progress import track
from owseg.core.regions import Candidates
from owseg.core.sample import Dataset, Sample
from owseg.datasets.classes import VOC
from owseg.datasets.loading import read_dataset
from owseg.evaluation.metrics import AP_BUDGET, Tally, average_precision, tallies
from owseg.evaluation.protocols import PROTOCOLS
from owseg.inference.model_folder import RECORD, read_record
from owseg.inference.weights import open_network
from owseg.nn.features import Features
from owseg.nn.network import Network
from owseg.training.data.feature_cache import FeatureCache
from owseg.training.data.splits import snapped_to_boxes

PROPOSALS = 300
CACHE_GB = 70
AP_DRAWS = 500


@dataclass(frozen=True)
class CachedRunner:
    """Runs a network on one image's stored features, in place of its pixels."""

    network: Network
    features: Features
    batch_size = 1

    def encode(self, pixels: NDArray[np.uint8]) -> tuple[Features, tuple[int, ...]]:
        return self.features, pixels.shape[1:3]

    @torch.inference_mode()
    def propose(self, encoded: tuple[Features, tuple[int, ...]], count: int) -> list[Candidates]:
        return self.network.propose(*encoded, count)


def part_masks(source: str, val: Dataset, work: Path) -> Iterator[owseg.Instances]:
    store = PartStore(work / "parts", PartSource.named(source, PartSettings()))
    for error in store.fill(val.samples, val).values():
        raise error
    return map(store.read, val.samples)


def trained(name: str, seed: int, data: Path, work: Path) -> Path:
    """Train, or finish training. A run with other settings or data is refused, not reused."""
    run, training = work / "runs" / f"{name}-{seed}", TRAININGS[name]
    folders = {"cache_dir": str(work / "features"), "parts_dir": str(work / "parts")}
    if training.part_model:
        folders["parts"] = str(trained(training.part_model, seed, data, work))
    return owseg.train(
        subset(data, training.photos, training.instances, work / "data"),
        run,
        images=data.with_suffix(""),
        unlabelled=data.with_suffix("") if training.unlabelled else None,
        recipe=Path(__file__).with_name(f"{training.recipe}.toml"),
        init=trained(training.start, seed, data, work) if training.start else None,
        seen="voc",
        seed=seed,
        settings=training.settings | folders | {"cache_gb": CACHE_GB},
        resume=(run / "last" / RECORD).exists(),
        device="cpu",
    ).model


def proposals(folder: Path, row: Row, val: Dataset, work: Path) -> Iterator[owseg.Instances]:
    config, encoder, network = open_network(folder, read_record(folder), row.changes)
    cache = FeatureCache(work / "features", CACHE_GB, encoder, config, torch.device("cpu"))
    for sample in track(val.samples, "Scoring"):
        runner = CachedRunner(network.eval(), cache.features(sample))
        model = owseg.Model(row.title, config, runner)
        yield model.predict(sample.photo(), proposals=PROPOSALS)


def snapped(train: Dataset, samples: Iterable[Sample]) -> Dataset:
    return replace(
        train, samples=[replace(s, objects=snapped_to_boxes(s.objects)) for s in samples]
    )


def unlearned(train: Dataset) -> Dataset:
    def has_no_voc_object(sample: Sample) -> bool:
        return sample.objects.is_crowd[np.isin(sample.objects.categories, VOC)].all()

    return snapped(train, filter(has_no_voc_object, train.samples))


def choosing_photos(data: Path, photos: float, work: Path) -> Dataset:
    train = read_dataset(data, photos=True)
    if photos == 1:
        return unlearned(train)
    images = json.loads(subset(data, photos, 1, work / "data").read_bytes())["images"]
    learned = {image["file_name"] for image in images}
    return snapped(train, (each for each in train.samples if each.path.name not in learned))


def hits_by_image(tally: Tally, budget: int) -> list[int]:
    """Count the objects found in each image, once for each IoU threshold, over all classes."""
    return [int(each.hit[:, :budget].sum()) for each in tally.matches]


def resampled_ap(tally: Tally, predictions: list[owseg.Instances]) -> list[float]:
    """Return the AP of each bootstrap draw of the photos. Every row gets the same draws."""
    pairs = zip(predictions, tally.matches, strict=True)
    scores = [found.ranked().scores[each.ranks[:AP_BUDGET]] for found, each in pairs]
    order = np.argsort(-np.concatenate(scores), kind="stable")
    photos = np.repeat(np.arange(len(scores)), [len(each) for each in scores])[order]
    hits = np.hstack([each.hit[:, :AP_BUDGET] for each in tally.matches])[:, order]
    counted = ~np.hstack([each.ignored[:, :AP_BUDGET] for each in tally.matches])[:, order]
    aps = []
    for draw in np.random.default_rng(0).integers(len(scores), size=(AP_DRAWS, len(scores))):
        times = np.bincount(draw, minlength=len(scores))
        objects, repeats = int(times @ tally.objects_by_image), times[photos] * counted
        each = [average_precision(own, objects) for own in map(np.repeat, hits, repeats)]
        aps.append(round(100 * float(np.mean(each)), 2))
    return aps


def hit_counts(name: str, val: Dataset, predictions: Iterator[owseg.Instances]) -> dict:
    pairs = list(zip((sample.objects for sample in val.samples), predictions, strict=True))
    masks, boxes = tallies(pairs, PROTOCOLS["oln"], VOC)
    every_class = tallies(pairs, PROTOCOLS["oln"])[0]
    content = {"objects": masks.objects_by_image, "mask AP": round(masks.figures()["AP"], 3)}
    for kind, tally in (("mask", masks), ("box", boxes)):
        content |= {f"{kind} AR@{budget}": hits_by_image(tally, budget) for budget in BUDGETS}
    content["all classes"] = {
        "objects": every_class.objects_by_image,
        "mask AP": round(every_class.figures()["AP"], 3),
        "mask AR@100": hits_by_image(every_class, 100),
    }
    if name in TOIS_ROWS:
        content["all classes"]["resampled AP"] = resampled_ap(every_class, [p for _, p in pairs])
    recall, ap = masks.figures()["AR@100"], content["all classes"]["mask AP"]
    print(f"{name}: unseen mask AR@100 {recall:.2f}, all-class AP {ap:.2f}", flush=True)
    return content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("coco", type=Path)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("runs/small"))
    parser.add_argument("--choosing", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    tune_for_images()

    train, work = options.coco / "train.json", options.work
    models: dict[str, Path] = {}
    for name in options.rows:
        row = ROWS[name]
        if options.choosing:
            val = choosing_photos(train, TRAININGS[row.training].photos, work)
        else:
            val = read_dataset(options.coco / "val.json", photos=True)
        if row.source:
            seed, found = 0, part_masks(row.source, val, work)
        else:
            if row.training not in models:
                models[row.training] = trained(row.training, options.seed, train, work)
            seed, found = options.seed, proposals(models[row.training], row, val, work)
        content = json.dumps(hit_counts(name, val, found), separators=(",", ":"))
        if not options.choosing:
            (RESULTS / f"{name}.{seed}.json").write_text(content + "\n")


if __name__ == "__main__":
    main()
