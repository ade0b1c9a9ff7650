import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("platform", "allowed"), [("darwin", ["2.13"]), ("linux", ["2.11", "2.12", "2.13"])]
)
def test_a_mac_gets_a_torch_that_trains_through_grid_sample(platform, allowed):
    versions = ["2.10", "2.11", "2.12", "2.13"]
    for each in map(Requirement, PROJECT["optional-dependencies"]["train"]):
        applies = not each.marker or each.marker.evaluate({"sys_platform": platform})
        if each.name == "torch" and applies:
            versions = list(each.specifier.filter(versions))
    assert versions == allowed
