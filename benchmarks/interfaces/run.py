"""Time each verb and Python entry point against a peer or a baseline, on small and large inputs.

    python benchmarks/interfaces/run.py WORK [PART...] [--only TEXT]

WORK is a folder for the generated inputs, which later runs reuse. A PART is `data`, `models`, or
one of the names that --help lists. The output is the table of docs/speed.md, in CPU time on one
thread, without Python's start-up.
"""

import argparse
import io
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

# The time of worker processes would go uncounted, and that of idle threads would count.
os.environ |= {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

import data_cases
import model_cases

PARTS = data_cases.PARTS | model_cases.PARTS
GROUPS = {"data": data_cases.PARTS, "models": model_cases.PARTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join([*GROUPS, *PARTS]))
    parser.add_argument("--only", default="", help="run only the rows that have this text")
    options = parser.parse_args()
    names = [name for each in options.parts or GROUPS for name in GROUPS.get(each, [each])]
    if unknown := set(names) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()}.")
    print("| Interface | Input | Time | Baseline | Its time | Ratio |\n|---|---|---|---|---|---|")
    table = sys.stdout
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for name in names:
            for case in PARTS[name](options.work):
                if options.only in f"{case.interface} {case.input}":
                    print(case.row(), file=table, flush=True)


if __name__ == "__main__":
    main()
