"""Show where a trained row gains and loses objects: its box recall after each stage.

    python benchmarks/small/stages.py COCO_FOLDER TRAINING... [--work DIR]

An object counts by the best IoU of any box, averaged over the thresholds 0.5 to 0.95. So a row
tells what the later stages could reach at best, whatever the ranking.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from rows import TRAININGS

from owseg.core.images import input_size
from owseg.datasets.classes import VOC
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import THRESHOLDS
from owseg.inference.model_folder import read_record
from owseg.inference.weights import open_network
from owseg.methods.mask_rcnn.model import Rcnn, corrected
from owseg.nn.boxes import best_match
from owseg.nn.example import Example
from owseg.training.data.examples import make_example
from owseg.training.data.feature_cache import FeatureCache

CPU = torch.device("cpu")
RCNNS = [name for name, training in TRAININGS.items() if training.recipe == "rcnn"]


@torch.inference_mode()
def boxes_by_stage(network: Rcnn, example: Example) -> dict[str, torch.Tensor]:
    scene, parts, _, _ = network.first_stage(example.features, example.size)
    stages = {
        "1000 proposals": network.rpn(scene).proposals(scene.size, 1000)[0],
        "300 parts": parts,
    }
    if network.config.refinement:
        given = stages["with groups"] = network.group(scene, parts).with_boxes(parts)
        stages["refined"] = corrected(given, network.refiner.boxes(scene, given), scene.size)
    return stages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("coco", type=Path)
    parser.add_argument("trainings", nargs="+", choices=RCNNS)
    parser.add_argument("--work", type=Path, default=Path("runs/small"))
    options = parser.parse_args()

    samples = read_dataset(options.coco / "val.json", photos=True).samples
    is_seen = np.concatenate(
        [np.isin(s.objects.categories, VOC)[~s.objects.is_crowd] for s in samples]
    )
    for name in options.trainings:
        folder = options.work / "runs" / f"{name}-0" / "model"
        config, encoder, network = open_network(folder, read_record(folder), {})
        cache, ious = (
            FeatureCache(options.work / "features", 0, encoder, config, CPU),
            defaultdict(list),
        )
        for sample in samples:
            size = input_size(sample.size, config.image_size)
            example = make_example(sample.objects, np.zeros((0, 4)), cache.features(sample), size)
            for stage, boxes in boxes_by_stage(network.eval(), example).items():
                ious[stage] += best_match(example.boxes, boxes)[0].tolist()
        for stage, best in ious.items():
            hits = 100 * (np.array(best)[:, None] >= THRESHOLDS)
            seen, unseen = hits[is_seen].mean(), hits[~is_seen].mean()
            print(f"{name:<12}{stage:<16}seen {seen:.1f}, unseen {unseen:.1f}")


if __name__ == "__main__":
    main()
