"""Show where a trained row gains and loses objects: its recall after each stage.

    python benchmarks/small/stages.py COCO_FOLDER TRAINING... [--seed N] [--work DIR]

An object counts by the best IoU of any box, averaged over the thresholds 0.5 to 0.95. So a row
tells what the later stages could reach at best, whatever the ranking. The mask heads are tested
apart from the rest: they are given the annotated boxes, and scored by the IoU of their masks.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from rows import TRAININGS

from owseg.core.images import input_size
from owseg.core.masks import Masks
from owseg.datasets.classes import VOC
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import THRESHOLDS
from owseg.inference.model_folder import read_record
from owseg.inference.weights import open_network
from owseg.methods.mask_rcnn.heads import ScoredRois
from owseg.methods.mask_rcnn.model import MaskRcnn, by_image
from owseg.methods.udos.model import Udos
from owseg.methods.udos.refinement import refine, with_groups
from owseg.nn.boxes import best_match
from owseg.nn.pyramid import FeaturePyramid
from owseg.training.data.dataset import target_of
from owseg.training.data.feature_cache import FeatureCache

CPU = torch.device("cpu")
RCNNS = [name for name, training in TRAININGS.items() if training.recipe == "udos"]


def boxes_by_stage(network: MaskRcnn, pyramid: FeaturePyramid) -> dict[str, torch.Tensor]:
    sizes, parts = [pyramid.size], network.detect(pyramid)
    (proposals,) = network.rpn.proposals(network.rpn(pyramid, sizes), sizes, 1000)
    stages = {"1000 proposals": proposals.boxes, "300 parts": parts[0].boxes}
    if isinstance(network, Udos) and network.config.refinement:
        rois = with_groups(parts, network.group(pyramid, parts))
        refined = refine(network.refiner or network.roi_heads, pyramid, rois, classify=False)
        stages |= {"with groups": rois.boxes, "refined": refined.boxes}
    return stages


def mask_ious_by_head(
    network: MaskRcnn, pyramid: FeaturePyramid, boxes: torch.Tensor, truth: Masks
) -> dict[str, list[float]]:
    heads = {"first stage": network.roi_heads, "refiner": getattr(network, "refiner", None)}
    given, ious = ScoredRois.of(boxes, 0, box_iou=torch.ones(len(boxes))), {}
    for name, own in heads.items():
        if own is not None:
            (found,) = by_image(network.segment(own, pyramid, given))
            ious[f"masks: {name}"] = found.masks(pyramid.size, truth.size).iou(truth).diagonal()
    return {name: own.tolist() for name, own in ious.items()}


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("coco", type=Path)
    parser.add_argument("trainings", nargs="+", choices=RCNNS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path, default=Path("runs/small"))
    options = parser.parse_args()

    samples = read_dataset(options.coco / "val.json", photos=True).samples
    pairs = [(sample, sample.objects[~sample.objects.is_crowd]) for sample in samples]
    pairs = [(sample, objects) for sample, objects in pairs if len(objects)]
    is_seen = np.concatenate([np.isin(objects.categories, VOC) for _, objects in pairs])
    for name in options.trainings:
        folder = options.work / "runs" / f"{name}-{options.seed}" / "model"
        config, encoder, network = open_network(folder, read_record(folder), {"regions": False})
        cache = FeatureCache(options.work / "features", 0, encoder, config, CPU)
        ious = defaultdict(list)
        for sample, objects in pairs:
            size = input_size(sample.size, config.image_size)
            annotated = target_of(objects, size).boxes
            pyramid = network.eval().pyramid(cache.features(sample), size)
            for stage, boxes in boxes_by_stage(network, pyramid).items():
                ious[stage] += best_match(annotated, boxes)[0].tolist()
            for head, own in mask_ious_by_head(network, pyramid, annotated, objects.masks).items():
                ious[head] += own
        for stage, best in ious.items():
            hits = 100 * (np.array(best)[:, None] >= THRESHOLDS)
            seen, unseen = hits[is_seen].mean(), hits[~is_seen].mean()
            print(f"{name:<12}{stage:<20}seen {seen:.1f}, unseen {unseen:.1f}")


if __name__ == "__main__":
    main()
