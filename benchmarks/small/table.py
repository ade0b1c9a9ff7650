"""Print the small benchmark's table, in Markdown, from the hit counts in results/.

    python benchmarks/small/table.py

A row with several seeds is their mean. Its intervals come from drawing the scored photos again
with replacement, the same draws for every row, so they cover the photos and not the seeds.
"""

import json

import numpy as np
from numpy.typing import NDArray
from rows import BASELINE, BUDGETS, HEADLINE, RESULTS, ROWS

DRAWS = 10_000
THRESHOLDS = 10
MAIN = "mask AR@100"
FIGURES = [f"{kind} AR@{budget}" for kind in ("box", "mask") for budget in BUDGETS]

Counts = NDArray[np.float64]


def recall(hits: Counts, objects: Counts) -> Counts:
    """Give AR in percent from counts with the photos on their last axis."""
    return 100 * hits.sum(axis=-1) / objects.sum(axis=-1) / THRESHOLDS


def difference(hits: Counts, others: Counts, objects: Counts) -> tuple[float, float, float]:
    """Give the difference in AR, and its 95% paired bootstrap interval."""
    draws = np.random.default_rng(0).integers(len(objects), size=(DRAWS, len(objects)))
    draws = draws[objects[draws].any(axis=1)]
    low, high = np.percentile(recall((hits - others)[draws], objects[draws]), [2.5, 97.5])
    return float(recall(hits - others, objects)), float(low), float(high)


def cells(name: str, results: dict[str, dict[int, dict]]) -> list[str]:
    row, seeds = ROWS[name], results[name]
    objects = np.array(seeds[min(seeds)]["objects"])

    def hits(of: str, figure: str, among: list[int]) -> Counts:
        return np.mean([results[of][seed][figure] for seed in among], axis=0)

    def against(other: str) -> str:
        # Seed against seed, so that an ablation meets the very weights that it came from.
        both = sorted(seeds.keys() & results.get(other, {}).keys())
        if other == name or not both:
            return ""
        change = difference(hits(name, MAIN, both), hits(other, MAIN, both), objects)
        return "{:+.1f} ({:+.1f} to {:+.1f})".format(*change)

    figures = [f"{recall(hits(name, figure, list(seeds)), objects):.1f}" for figure in FIGURES]
    each = ", ".join(f"{recall(hits(name, MAIN, [seed]), objects):.1f}" for seed in sorted(seeds))
    figures[FIGURES.index(MAIN)] += f" ({each})" * (len(seeds) > 1)
    precision = np.mean([result["mask AP"] for result in seeds.values()])
    paper = "{}, {}".format(*row.paper) if row.paper else ""
    return [row.title, *figures, f"{precision:.1f}", against(BASELINE), against(HEADLINE), paper]


def main() -> None:
    results: dict[str, dict[int, dict]] = {}
    for path in sorted(RESULTS.glob("*.json")):
        name, _, seed = path.stem.rpartition(".")
        results.setdefault(name, {})[int(seed)] = json.loads(path.read_bytes())
    if len({tuple(each["objects"]) for seeds in results.values() for each in seeds.values()}) > 1:
        raise SystemExit(f"The files in {RESULTS} were scored on different photos.")
    against = [f"Against {ROWS[name].title}" for name in (BASELINE, HEADLINE)]
    figures = [figure[0].upper() + figure[1:] for figure in FIGURES]
    header = ["Row", *figures, "Mask AP", *against, "Paper: box, mask AR@100"]
    lines = [header, ["---"] * len(header)]
    lines += [cells(name, results) for name in ROWS if name in results]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


if __name__ == "__main__":
    main()
