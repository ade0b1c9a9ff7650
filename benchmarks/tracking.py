"""Measure tracking on clips with true masks: steady ids, recall and cost.

python benchmarks/tracking.py DOMAINS [--model M] [--clips N] [--key-every N] [--choosing]

DOMAINS holds a NAME/annotations.json for each dataset. Its first N photos become clips, or with
--choosing those after the first 12, on which the tracker's constants were chosen.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from clips import CUTOUTS, FRAMES, Clip, make_clip

import owseg
from owseg import Instances, Masks
from owseg.datasets.loading import read_dataset
from owseg.evaluation.matching import matched_masks

SCORED, CHOOSING = slice(12), slice(12, None)
WINDOW = 10
IN_VIEW = 0.5
COMPARED = range(1, FRAMES, 3)
"""These frames are also segmented as photos. They lie at every distance from a key frame."""

COLUMNS = {
    "kept": ("kept", "windows"),
    "static": ("kept static", "windows static"),
    "moving": ("kept moving", "windows moving"),
    "strict": ("kept strictly", "windows"),
    "recall": ("found by tracking", "objects"),
    "of photos": ("found in photos", "objects"),
    "masks": ("masks of tracking", "masks of photos"),
    "cost": ("seconds a frame", "seconds a photo"),
    "median": ("median seconds a frame", "seconds a photo"),
}
"""Each is one count as a percentage of another."""


def matches(found: Instances, truth: Masks) -> np.ndarray:
    """Return for each true mask the row that matches it at an IoU of 0.5, or -1."""
    rows = np.full(len(truth) + 1, -1)
    taken = matched_masks(found.masks, truth)
    rows[taken] = np.arange(len(found))
    return rows[:-1]


def steadiness(clip: Clip, tracked: Sequence[Instances]) -> Counter:
    """Count the objects that start a window of ten frames, and those that keep their id through it.

    An object starts a window if it is found, and at least half of it is in view. It is kept if the
    same id matches it in every frame in which half of it is in view, and kept strictly if that
    holds wherever any of it is.
    """
    pairs = zip(tracked, clip.masks, strict=True)
    ids = np.array([np.append(each.track_ids, 0)[matches(each, truth)] for each, truth in pairs])
    counts = Counter()
    for start in range(FRAMES - WINDOW + 1):
        visible, differs = clip.visible[start:][:WINDOW], ids[start:][:WINDOW] != ids[start]
        starts = (ids[start] > 0) & (visible[0] >= IN_VIEW)
        kept = starts & ~(differs & (visible >= IN_VIEW)).any(axis=0)
        counts["kept strictly"] += (starts & ~(differs & (visible > 0)).any(axis=0)).sum()
        for kind, own in [
            ("", np.s_[:]),
            (" static", np.s_[:-CUTOUTS]),
            (" moving", np.s_[-CUTOUTS:]),
        ]:
            counts.update({f"windows{kind}": starts[own].sum(), f"kept{kind}": kept[own].sum()})
    return counts


def recall(clip: Clip, t: int, tracked: Instances, alone: Instances) -> Counter:
    """Count the objects with any pixel in a frame, and those that each of two answers finds."""
    counts = Counter({"objects": (clip.visible[t] > 0).sum()})
    for found, masks, answer in [
        ("found by tracking", "masks of tracking", tracked),
        ("found in photos", "masks of photos", alone),
    ]:
        counts.update({found: (matches(answer, clip.masks[t]) >= 0).sum(), masks: len(answer)})
    return counts


def measure(model: owseg.Model, clip: Clip, options: dict[str, int]) -> Counter:
    tracked, times = [], [time.process_time()]
    for objects in model.track(clip.frames, **options):
        tracked.append(objects)
        times.append(time.process_time())
    photos = {t: model.predict(clip.frames[t]) for t in COMPARED}
    seconds = {
        "seconds a frame": np.diff(times).mean(),
        "median seconds a frame": np.median(np.diff(times)),
        "seconds a photo": (time.process_time() - times[-1]) / len(photos),
    }
    recalls = (recall(clip, t, tracked[t], alone) for t, alone in photos.items())
    return sum(recalls, steadiness(clip, tracked) + Counter(seconds))


def clips_of(domains: Path, photos: slice, count: int) -> Iterator[tuple[str, Clip]]:
    files = sorted(domains.glob("*/annotations.json"))
    datasets = {file.parent.name: read_dataset(file, True).samples[photos] for file in files}
    for position, (name, samples) in enumerate(datasets.items()):
        for i, sample in enumerate(samples[:count], start=photos.start or 0):
            others = [each for own in datasets.values() for each in own if each is not sample]
            yield name, make_clip(sample, others, np.random.default_rng([i, position]))


def report(domains: dict[str, Counter]) -> None:
    def shares(counts: Counter) -> list[float]:
        return [100 * counts[a] / counts[b] if counts[b] else np.nan for a, b in COLUMNS.values()]

    rows, total = (
        {name: shares(each) for name, each in domains.items()},
        sum(domains.values(), Counter()),
    )
    rows |= {"mean": np.nanmean(list(rows.values()), axis=0), "pooled": shares(total)}
    print(" " * 10 + "".join(f"{title:>10}" for title in COLUMNS))
    for name, row in rows.items():
        print(f"{name:10}" + "".join(f"{value:10.1f}" for value in row))
    print("Sums over the clips:", ", ".join(f"{name} {count:g}" for name, count in total.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("domains", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--clips", type=int, default=3, help="for each dataset")
    parser.add_argument("--key-every", type=int)
    parser.add_argument("--choosing", action="store_true")
    options = parser.parse_args()
    model, domains = owseg.load(options.model, threads=1), {}
    given = {"key_every": options.key_every} if options.key_every else {}
    list(model.track(np.zeros((2, 480, 640, 3), np.uint8)))  # The first call loads libraries.
    photos = CHOOSING if options.choosing else SCORED
    for name, clip in clips_of(options.domains, photos, options.clips):
        domains[name] = domains.get(name, Counter()) + measure(model, clip, given)
    report(domains)


if __name__ == "__main__":
    main()
