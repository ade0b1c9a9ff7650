"""Measure `with_words`, given the names of a dataset's classes as the words.

python benchmarks/words.py DATA... [--model M] [--photos N] [--word W] [--all-classes] [--timed N]

"Found" is the share of the objects of at least 32 x 32 px that a mask matches at an IoU of 0.5, and
"right" the share of those that have their own name. "AP" is COCO's class-aware mask AP. "Absent" is
how many masks a photo gets from three of the words, drawn from those that it has no label of.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import owseg
from owseg import Instances
from owseg.core.sample import Sample
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import matched_masks
from owseg.naming.chooser import MIN_SCORE
from owseg.naming.vocabulary import Vocabulary, plain
from owseg.naming.words import Words

LEAST_AREA = 32 * 32
DRAWS = 5


def subset(words: Words, names: Sequence[str]) -> Words:
    """Keep some of the words, without running the text tower again."""
    indices = [[*words.class_ids].index(name) for name in names]
    is_kept = np.isin(words.owners, indices)
    owners = np.array([indices.index(owner) for owner in words.owners[is_kept]])
    return replace(
        words, phrases=words.phrases[is_kept], owners=owners, class_ids=dict.fromkeys(names, 1)
    )


def class_aware_ap(found: list[Instances], truths: list[Instances], ids: dict[str, int]) -> float:
    def as_coco(photos: list[Instances]) -> COCO:
        records = [
            {
                "image_id": photo,
                "category_id": ids[each.categories[i]],
                "segmentation": mask,
                "area": int(each.masks[i].areas()[0]),
                "iscrowd": int(each.is_crowd[i]),
                "score": 1 if each.scores is None else each.scores[i],
            }
            for photo, each in enumerate(photos)
            for i, mask in enumerate(each.masks.to_coco())
        ]
        coco, sizes = COCO(), [each.masks.size for each in photos]
        coco.dataset = {
            "images": [{"id": i, "height": h, "width": w} for i, (h, w) in enumerate(sizes)],
            "annotations": [record | {"id": i} for i, record in enumerate(records, start=1)],
            "categories": [{"id": i} for i in ids.values()],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(as_coco(truths), as_coco(found), "segm")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return 100 * evaluator.stats[0]


def measure(model: owseg.Model, samples: Sequence[Sample]) -> None:
    words, random = model.examples, np.random.default_rng(0)
    found, absent, rows = [], [], []
    for sample in samples:
        objects, choices = words.find(model.encode(sample.photo()), MIN_SCORE, MIN_SCORE, False)
        found.append(objects)
        truth = sample.objects
        others = [name for name in words.class_ids if name not in truth.categories]
        for _ in range(DRAWS if len(others) >= 3 else 0):
            drawn = random.choice(others, 3, replace=False).tolist()
            absent.append(len(subset(words, drawn).objects(choices)))
        truth = truth[~truth.is_crowd & (truth.masks.areas() >= LEAST_AREA)]
        taken = matched_masks(objects.masks, truth.masks)
        given = dict(zip(taken.tolist(), objects.categories, strict=True))
        rows += [(name, given.get(i)) for i, name in enumerate(truth.categories)]
    vocabulary = Vocabulary.shipped()
    common = {*vocabulary.broad, *vocabulary.things}
    for title, part in {
        "all": rows,
        "all but people": [row for row in rows if row[0] != "person"],
        "words outside the vocabulary": [row for row in rows if plain(row[0]) not in common],
    }.items():
        right = [true == name for true, name in part if name]
        found_share, right_share = len(right) / max(len(part), 1), sum(right) / max(len(right), 1)
        print(f"  {title}: {len(part)} objects, found {found_share:.1%}, right {right_share:.1%}")
    ap = class_aware_ap(found, [each.objects for each in samples], words.class_ids)
    print(f"  AP {ap:.1f}, absent {np.mean(absent or [np.nan]):.2f}", flush=True)


def time_ratio(plain_model: owseg.Model, model: owseg.Model, samples: Sequence[Sample]) -> float:
    seconds = np.zeros((len(samples), 2))
    for row, sample in zip(seconds, samples, strict=True):
        photo = sample.photo()
        for i, each in enumerate((plain_model, model)):
            start = time.process_time()
            each.predict(photo)
            row[i] = time.process_time() - start
    return seconds[:, 1].sum() / seconds[:, 0].sum()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--photos", type=int, help="score only the first so many")
    parser.add_argument("--word", help="one word for all of the classes")
    parser.add_argument("--all-classes", action="store_true", help="also those without a label")
    parser.add_argument("--timed", type=int, default=0, help="photos to time, beside no words")
    options = parser.parse_args()
    plain_model = owseg.load(options.model)
    for data in options.data:
        dataset = read_dataset(data, photos=True)
        samples = dataset.samples
        if options.word:
            samples = [
                replace(
                    s, objects=replace(s.objects, categories=np.full(len(s.objects), options.word))
                )
                for s in samples
            ]
        names = sorted({str(name) for each in samples for name in each.objects.categories})
        names = list(dataset.class_ids) if options.all_classes else names
        print(f"{data}: {len(names)} words")
        model = plain_model.with_words(names)
        measure(model, samples[: options.photos])
        if timed := samples[: options.timed]:
            print(f"  time {time_ratio(plain_model, model, timed):.2f} of that without words")


if __name__ == "__main__":
    main()
