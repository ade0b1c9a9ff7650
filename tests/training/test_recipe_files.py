"""What a user's own recipe file gets, now that each method has its own name."""

import pytest

from owseg import UsageError
from owseg.training.plan import plan_new_run


@pytest.fixture
def planned(tmp_path):
    def recipe_of(*lines):
        (tmp_path / "own.toml").write_text("\n".join(lines))
        return plan_new_run(tmp_path / "own.toml", None, {}, has_val=False).recipe

    return recipe_of


@pytest.mark.parametrize(
    ("lines", "method"),
    [
        (["epochs = 3"], "owsegnet"),
        (['method = "udos"', 'mask_head = "sam"'], "owsegnet"),
        (['method = "udos"', "twin_boost = 0.5"], "owsegnet"),
        (['method = "udos"', "shared_weights = true"], "udos"),
        (['method = "rcnn"'], "udos"),
        (['method = "rcnn"', "grouping = false", "refinement = false"], "maskrcnn"),
        (['method = "tois"', "foreground_weight = 0", "consistency_weight = 0"], "mask2former"),
    ],
)
def test_a_file_that_can_mean_only_one_network_gets_it(planned, caplog, lines, method):
    assert planned(*lines).method == method
    assert not caplog.text


def test_udos_alone_is_the_papers_and_says_so(planned, caplog):
    assert planned('method = "udos"', "epochs = 3").method == "udos"
    assert 'write method = "owsegnet"' in caplog.text


def test_a_removed_setting_is_named_and_an_unknown_one_refused(planned, caplog):
    assert planned("transfer = true", "epochs = 3").loop.epochs == 3
    assert "no longer exist: transfer" in caplog.text
    with pytest.raises(UsageError, match="transfers: no such setting"):
        planned("transfers = true")
