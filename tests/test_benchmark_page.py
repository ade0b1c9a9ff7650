import runpy
import subprocess
import sys
from pathlib import Path

from owseg.training.recipe import read_recipe, resolve

ROOT = Path(__file__).parents[1]


def test_the_pages_tables_are_those_of_the_stored_results():
    printed = subprocess.check_output(
        [sys.executable, ROOT / "benchmarks/small/table.py"], encoding="utf-8"
    )
    tables = printed.strip().split("\n\n")
    page = (ROOT / "docs/reproducing.md").read_text(encoding="utf-8")
    assert [page.split("\n\n").count(table) for table in tables] == [1, 1, 1]


def test_the_settings_of_every_row_are_valid_and_selective_search_has_enough_parts():
    folder = ROOT / "benchmarks/small"
    rows = runpy.run_path(str(folder / "rows.py"))
    for name, row in rows["ROWS"].items():
        training = rows["TRAININGS"][row.training]
        values = read_recipe(folder / f"{training.recipe}.toml") | training.settings | row.changes
        recipe = resolve(values)
        if recipe.loop.parts == "selective-search":
            assert recipe.parts.part_limit == 340, name
