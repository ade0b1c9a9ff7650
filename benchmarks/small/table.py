"""Print the small benchmark's tables, in Markdown, from the hit counts in results/.

    python benchmarks/small/table.py

A row with several seeds is their mean. Its intervals come from drawing the scored photos again
with replacement, the same draws for every row, so they cover the photos and not the seeds.
"""

import json
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from rows import (
    BASELINE,
    HEADLINE,
    METHOD_ROWS,
    RESULTS,
    TOIS_ROWS,
    UDOS_ROWS,
    Row,
)

DRAWS = 10_000
THRESHOLDS = 10
MAIN = "mask AR@100"
RESAMPLED = "resampled AP"
FIGURES = ["box AR@100", MAIN, "mask AP"]

Counts = NDArray[np.float64]
Seeds = dict[int, dict]


def recall(hits: Counts, objects: Counts) -> Counts:
    """Return AR in percent from counts with the photos on their last axis."""
    return 100 * hits.sum(axis=-1) / objects.sum(axis=-1) / THRESHOLDS


def difference(hits: Counts, others: Counts, objects: Counts) -> tuple[float, float, float]:
    """Return the difference in AR, and its 95% paired bootstrap interval."""
    draws = np.random.default_rng(0).integers(len(objects), size=(DRAWS, len(objects)))
    draws = draws[objects[draws].any(axis=1)]
    low, high = np.percentile(recall((hits - others)[draws], objects[draws]), [2.5, 97.5])
    return float(recall(hits - others, objects)), float(low), float(high)


def hits(seeds: Seeds, figure: str, among: Iterable[int]) -> Counts:
    return np.mean([seeds[seed][figure] for seed in among], axis=0)


def objects_of(seeds: Seeds) -> Counts:
    return np.array(seeds[min(seeds)]["objects"])


def figure_cell(seeds: Seeds, figure: str) -> str:
    if figure == "mask AP":
        return f"{np.mean([result[figure] for result in seeds.values()]):.1f}"
    each = [recall(hits(seeds, figure, [seed]), objects_of(seeds)) for seed in sorted(seeds)]
    note = ", ".join(f"{one:.1f}" for one in each) if len(each) > 1 else f"seed {min(seeds)}"
    return f"{np.mean(each):.1f}" + f" ({note})" * (figure == MAIN and set(seeds) != {0})


def change_cell(seeds: Seeds, others: Seeds) -> str:
    """Seed against seed, so that an ablation meets the very weights that it came from."""
    both = sorted(seeds.keys() & others.keys())
    if seeds is others or not both:
        return ""
    change = difference(hits(seeds, MAIN, both), hits(others, MAIN, both), objects_of(seeds))
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*change)


def unseen_table(
    results: dict[str, Seeds], rows: dict[str, Row], other: str
) -> Iterator[list[str]]:
    figures = [figure[0].upper() + figure[1:] for figure in FIGURES]
    against = f"Against {METHOD_ROWS[other].title}"
    yield ["Row", *figures, against, "Published"]
    for name, row in rows.items():
        if seeds := results.get(name):
            cells = [figure_cell(seeds, each) for each in FIGURES]
            cells.append(change_cell(seeds, results.get(other, {})))
            yield [row.title, *cells, "{}/{}".format(*row.paper) if row.paper else ""]


def ap_cell(seeds: Seeds) -> str:
    each = ", ".join(f"{seeds[seed]['mask AP']:.1f}" for seed in sorted(seeds))
    return figure_cell(seeds, "mask AP") + f" ({each})" * (len(seeds) > 1)


def ap_change_cell(seeds: Seeds, others: Seeds) -> str:
    """Give the interval only if every run stored its AP for each draw of the photos."""
    pairs = [(seeds[seed], others[seed]) for seed in sorted(seeds.keys() & others.keys())]
    if not pairs:
        return ""
    change = f"{np.mean([own['mask AP'] - other['mask AP'] for own, other in pairs]):+.1f}"
    if not all(RESAMPLED in each for pair in pairs for each in pair):
        return change
    draws = np.mean([np.subtract(own[RESAMPLED], other[RESAMPLED]) for own, other in pairs], axis=0)
    return "{} ({:+.1f} to {:+.1f})".format(change, *np.percentile(draws, [2.5, 97.5]))


def tois_table(results: dict[str, Seeds]) -> Iterator[list[str]]:
    """Its claims are about AP on all objects, so it has that beside the unseen recall."""
    yield ["Row", "Unseen AR@100", "Change", "All-class AP", "Change"]
    for name, row in TOIS_ROWS.items():
        if name not in results:
            continue
        unseen = results[name], results.get(row.against or "", {})
        every = [{seed: each["all classes"] for seed, each in own.items()} for own in unseen]
        recalls = figure_cell(unseen[0], MAIN), change_cell(*unseen)
        yield [row.title, *recalls, ap_cell(every[0]), ap_change_cell(*every)]


def main() -> None:
    results: dict[str, Seeds] = {}
    for path in sorted(RESULTS.glob("*.json")):
        name, _, seed = path.stem.rpartition(".")
        results.setdefault(name, {})[int(seed)] = json.loads(path.read_bytes())
    if len({tuple(each["objects"]) for seeds in results.values() for each in seeds.values()}) > 1:
        raise SystemExit(f"The files in {RESULTS} were scored on different photos.")
    methods = unseen_table(results, METHOD_ROWS, BASELINE)
    ablations = unseen_table(results, UDOS_ROWS, HEADLINE)
    for header, *lines in (methods, ablations, tois_table(results)):
        print(
            *(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines)),
            "",
            sep="\n",
        )


if __name__ == "__main__":
    main()
