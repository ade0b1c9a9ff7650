import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_pages_tables_are_those_of_the_stored_results():
    printed = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/small/table.py"], encoding="utf-8"
    )
    tables = printed.strip().split("\n\n")
    page = (ROOT / "docs/benchmark.md").read_text(encoding="utf-8")
    assert [page.split("\n\n").count(table) for table in tables] == [1, 1, 1]
