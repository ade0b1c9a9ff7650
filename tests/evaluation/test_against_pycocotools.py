import copy

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import owseg
from builders import coco_rle, write_json

SIZE = (160, 200)
POSITION_IN_STATS = {
    "AP": 0, "AP50": 1, "AP75": 2, "AR@1": 6, "AR@10": 7, "AR@100": 8,
    "AR_small": 9, "AR_medium": 10, "AR_large": 11,
}  # fmt: skip


def ellipse(image_id, box):
    x, y, width, height = box
    rows, columns = np.indices(SIZE)
    mask = np.hypot((columns - x) / width - 0.5, (rows - y) / height - 0.5) < 0.55
    record = {"image_id": image_id, "category_id": 1, "bbox": list(box), "area": int(mask.sum())}
    return record | {"segmentation": coco_rle(mask)}


def random_case(seed):
    """Overlapping objects of all sizes, crowds, near misses, tied scores and bare images."""
    random = np.random.default_rng(seed)
    annotations, results = [], []
    for image_id in range(1, 5):
        count = random.integers(image_id == 1, 8)
        sides = random.choice([12, 32, 60, 125], (count, 1)) + random.integers(0, 4, (count, 2))
        boxes = np.hstack([random.integers(0, 30, (count, 2)), sides])
        for box in [*boxes.tolist(), *boxes[:1].tolist()]:
            extra = {"id": len(annotations) + 1, "iscrowd": int(random.random() < 0.15)}
            annotations.append(ellipse(image_id, box) | extra)
        for _ in range(random.choice([3, 15, 120] if image_id == 1 else [0, 3, 15])):
            box = boxes[random.integers(count)] if count else np.array([9, 9, 30, 30])
            moved = box + np.rint(random.normal(0, random.choice([0, 0.1]), 4) * box[2])
            results.append(
                ellipse(image_id, moved.clip(1).tolist()) | {"score": random.integers(20) / 20}
            )
    images = [{"id": i, "height": SIZE[0], "width": SIZE[1]} for i in range(1, 5)]
    categories = [{"id": 1, "name": "thing"}]
    return {"images": images, "annotations": annotations, "categories": categories}, results


def cocoeval(data_path, results, kind, budgets):
    truth = COCO(data_path)
    oracle = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
    oracle.params.useCats, oracle.params.maxDets = 0, budgets
    oracle.evaluate()
    oracle.accumulate()
    return oracle


@pytest.mark.parametrize("seed", range(30))
def test_random_cases_agree(tmp_path, seed):
    data, results = random_case(seed)
    data_path = write_json(tmp_path / "data.json", data)
    ours = owseg.evaluate(data_path, predictions=write_json(tmp_path / "results.json", results))

    for kind, figures in (("segm", ours.mask), ("bbox", ours.box)):
        oracle = cocoeval(data_path, results, kind, [1, 10, 100])
        oracle.summarize()
        for name, position in POSITION_IN_STATS.items():
            expected = oracle.stats[position]
            assert figures[name] == (None if expected < 0 else pytest.approx(100 * expected)), name
        oracle = cocoeval(data_path, results, kind, [300])
        assert figures["AR@300"] == pytest.approx(100 * oracle.eval["recall"][:, 0, 0, 0].mean())
