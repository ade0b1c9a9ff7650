"""Time each verb and Python entry point against a peer or a baseline, on small and large inputs.

    python benchmarks/interfaces/run.py WORK [PART...] [--only TEXT]

WORK is a folder for the generated inputs, which later runs reuse. A PART is `data`, `models`, or
one of the names that --help lists. The output is a Markdown table, in CPU time on one
thread, without Python's start-up.
"""

import argparse
import io
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

# The time of worker processes would go uncounted, and that of idle threads would count.
os.environ |= {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import data_cases
import model_cases
from timing import Case

PARTS = data_cases.PARTS | model_cases.PARTS
GROUPS = {"data": data_cases.PARTS, "models": model_cases.PARTS}


def rows(cases: Iterable[Case], only: str) -> list[str]:
    """Time the cases, and join the two of each interface into a row."""
    cells = defaultdict(list)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for case in cases:
            if only in case.interface:
                cells[case.interface, case.baseline_name].append(case.cell())
    return [f"| {' | '.join([*names, *own])} |" for names, own in cells.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join([*GROUPS, *PARTS]))
    parser.add_argument("--only", default="", help="time only the interfaces with this text")
    options = parser.parse_args()
    names = [name for each in options.parts or GROUPS for name in GROUPS.get(each, [each])]
    if unknown := set(names) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()}.")
    print("| Interface | Baseline | Small input | Large input |\n|---|---|---|---|")
    for name in names:
        for row in rows(PARTS[name](options.work), options.only):
            print(row, flush=True)


if __name__ == "__main__":
    main()
