"""Compare ways to group a trained UDOS's parts, among them a learned one and the true groups.

    python benchmarks/small/grouping.py COCO_FOLDER TRAINING [--work DIR]

A small classifier learns whether two touching parts lie on one object. It sees training photos with
their VOC objects, and copy-paste scenes made of those. The true groups come from the annotations of
the scored photos, and so bound what any grouping can give. Scoring is as for run.py's --choosing.
"""

import argparse
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from run import CACHE_GB, unlearned
from torch import Tensor, nn

from owseg.core.images import input_size, network_input
from owseg.core.instances import Instances
from owseg.core.sample import Sample
from owseg.core.types import Size
from owseg.datasets.classes import VOC
from owseg.datasets.loading import read_dataset
from owseg.evaluation.metrics import tallies
from owseg.evaluation.protocols import PROTOCOLS
from owseg.inference.model_folder import read_record
from owseg.inference.weights import open_network
from owseg.methods.mask_rcnn.heads import ScoredRois
from owseg.methods.mask_rcnn.model import by_image
from owseg.methods.udos.grouping import Grouping, cluster, local_affinity, part_affinity
from owseg.methods.udos.model import GROUPING_BINS, Udos
from owseg.methods.udos.refinement import refine, with_groups
from owseg.nn.boxes import grow, pairwise_iou, sides
from owseg.nn.features import Features
from owseg.nn.precision import as_float32
from owseg.nn.pyramid import FeaturePyramid
from owseg.scenes.compose import compose
from owseg.scenes.library import Library
from owseg.training.data.feature_cache import FeatureCache
from owseg.training.data.splits import training_samples

PHOTOS, SCENES, PAIRS_PER_IMAGE, STEPS = 150, 75, 1500, 1500
SHARE_ON_OBJECT = 0.7


@dataclass(frozen=True)
class Parts:
    """One image's N parts. `owners` has the object that each lies on, or -1."""

    pyramid: FeaturePyramid
    found: ScoredRois
    descriptors: Tensor
    owners: Tensor

    @classmethod
    def of(cls, network: Udos, features: Features, size: Size, objects: Instances) -> "Parts":
        pyramid = network.pyramid(features, size)
        (found,) = network.detect(pyramid)
        pooled = pyramid.pool(grow(found.boxes, 0.1), found.images, GROUPING_BINS)
        (masks,) = by_image(network.segment(network.roi_heads, pyramid, found))
        shares = masks.masks(size, objects.masks.size).share_inside(
            objects[~objects.is_crowd].masks
        )
        owners = np.insert(shares, 0, SHARE_ON_OBJECT, axis=1).argmax(axis=1) - 1
        return cls(pyramid, found, pooled.mean(dim=(2, 3)), torch.from_numpy(owners))

    def local(self) -> Tensor:
        boxes = grow(self.found.boxes, 0.1)[None]
        return local_affinity(self.descriptors[None], boxes, boxes[..., 0].isfinite())[0]

    def true(self) -> Tensor:
        return ((self.owners[:, None] == self.owners) & (self.owners >= 0)).float()

    def pairs(self) -> tuple[tuple[Tensor, ...], Tensor]:
        """Return the P pairs that touch, and (P, D) measures of their looks and geometry."""
        local, boxes = self.local(), self.found.boxes
        i, j = (local != 0).triu(1).nonzero(as_tuple=True)
        areas, iou = sides(boxes).prod(dim=1).log(), pairwise_iou(boxes, boxes)[i, j]
        hull = boxes[i].maximum(boxes[j])[:, 2:] - boxes[i].minimum(boxes[j])[:, :2]
        fill = areas[i].maximum(areas[j]) - hull.prod(dim=1).log()
        measures = [local[i, j], iou, fill, (areas[i] - areas[j]).abs(), (areas[i] + areas[j]) / 16]
        unit = F.normalize(self.descriptors - self.descriptors.mean(dim=0)) * 4
        looks = [(unit[i] - unit[j]).abs(), unit[i] * unit[j]]
        return (i, j), torch.column_stack([*measures, *looks])

    def learned(self, classifier: nn.Module) -> Tensor:
        (i, j), measures = self.pairs()
        affinity = torch.zeros(len(self.owners), len(self.owners))
        affinity[i, j] = affinity[j, i] = classifier(measures)[:, 0].sigmoid()
        return affinity


def training_images(network: Udos, cache: FeatureCache, samples: list[Sample]) -> Iterator[Parts]:
    side = network.config.image_size
    for sample in samples[:PHOTOS]:
        size = input_size(sample.size, side)
        yield Parts.of(network, cache.features(sample), size, sample.objects)
    library = Library(samples, lambda sample: Instances.empty(sample.size))
    for seed in range(SCENES):
        scene = compose(library, np.random.default_rng(seed), side, 0.45)
        pixels = network_input(Image.open(io.BytesIO(scene.jpeg)), side)
        features = as_float32(cache.encode([pixels])[0])
        yield Parts.of(network, features, pixels.shape[:2], scene.objects)


def fit_classifier(images: Iterator[Parts]) -> nn.Module:
    """Two parts that lie on no annotation teach nothing, since they may share an unseen object."""
    torch.manual_seed(0)
    inputs, labels = [], []
    for parts in images:
        (i, j), measures = parts.pairs()
        known = (parts.owners[i].maximum(parts.owners[j]) >= 0).nonzero()[:, 0]
        drawn = known[torch.randperm(len(known))[:PAIRS_PER_IMAGE]]
        inputs.append(measures[drawn])
        labels.append(parts.true()[i, j][drawn])
    measures, truth = torch.cat(inputs), torch.cat(labels)
    classifier = nn.Sequential(nn.Linear(measures.shape[1], 64), nn.ReLU(), nn.Linear(64, 1))
    optimizer = torch.optim.AdamW(classifier.parameters(), 0.003)
    with torch.enable_grad():
        for some in torch.randint(len(truth), (STEPS, 512)):
            logits = classifier(measures[some])[:, 0]
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(logits, truth[some]).backward()
            optimizer.step()
    return classifier


def proposals(network: Udos, parts: Parts, firsts: Tensor, photo: Size) -> Instances:
    grouping = Grouping(parts.local, firsts, firsts >= 0)
    rois = with_groups([parts.found], grouping)
    refined = refine(network.refiner, parts.pyramid, rois, classify=False)
    best = by_image(network.segment(network.refiner, parts.pyramid, refined))[0].best(150)
    masks = best.masks(parts.pyramid.size, photo)
    return Instances(masks, masks.boxes(), best.scores)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("coco", type=Path)
    parser.add_argument("training")
    parser.add_argument("--work", type=Path, default=Path("runs/small"))
    options = parser.parse_args()
    folder = options.work / "runs" / f"{options.training}-0" / "model"
    config, encoder, network = open_network(folder, read_record(folder), {})
    cache = FeatureCache(options.work / "features", CACHE_GB, encoder, config, torch.device("cpu"))
    train = read_dataset(options.coco / "train.json", photos=True)
    learned = fit_classifier(
        training_images(network.eval(), cache, training_samples(train, VOC, snap=True))
    )
    rules: dict[str, tuple[Callable[[Parts], Tensor], float]] = {
        "none": (Parts.local, -1),
        "the authors'": (lambda parts: part_affinity(parts.descriptors), 0.5),
        "local": (Parts.local, config.grouping_distance),
        "learned": (lambda parts: parts.learned(learned), 0.7),
        "true groups": (Parts.true, 0.5),
    }
    pairs: dict[str, list[tuple[Instances, Instances]]] = {name: [] for name in rules}
    for sample in unlearned(train).samples:
        size = input_size(sample.size, config.image_size)
        parts = Parts.of(network, cache.features(sample), size, sample.objects)
        for name, (affinity, distance) in rules.items():
            firsts = cluster(affinity(parts)[None], distance)
            pairs[name].append((sample.objects, proposals(network, parts, firsts, sample.size)))
    for name, own in pairs.items():
        masks = tallies(own, PROTOCOLS["oln"], VOC)[0]
        print(f"{name:<14}unseen mask AR@100 {masks.figures()['AR@100']:.1f}")


if __name__ == "__main__":
    main()
