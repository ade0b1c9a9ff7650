import json

import pytest
from scipy.ndimage import binary_erosion

import owseg
from builders import instances
from owseg import UsageError
from owseg.datasets.loading import read_dataset
from owseg.training.data.dataset import TrainingDataset
from owseg.training.recipe import LoopSettings
from owseg.training.trainer import Trainer


@pytest.fixture
def train(shapes, tiny_rcnn_settings, tmp_path):
    def run(recipe, steps=2, settings=(), folder="run", **options):
        settings = tiny_rcnn_settings | {"detections": 30} | dict(settings)
        return owseg.train(
            shapes, tmp_path / folder, recipe=recipe, steps=steps, settings=settings, **options
        )

    return run


@pytest.mark.parametrize(
    ("recipe", "changes", "least"),
    [
        ("oln-paper", {"batch_size": 4}, 70),
        pytest.param("ldet-paper", {"batch_size": 2}, 50, marks=pytest.mark.slow),
        # Every shape is annotated, so each pseudo-label is a piece of background. Three would
        # outnumber the two objects, and take most of the tiny mask head's samples.
        pytest.param(
            "ggn-paper",
            {"batch_size": 2, "novel_parts": 1, "masks_per_image": 8},
            70,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_each_overfits(train, shapes, recipe, changes, least):
    run = train(recipe, 100, {"flip": False, "rate_drops": []} | changes, val=shapes)
    assert run.scores.mask["AR@100"] > least
    assert owseg.evaluate(shapes, model=run.model, proposals=100) == run.scores


def test_regions_are_learned_with_the_heads_and_are_interleaved_with_their_masks(
    train, shapes, tmp_path
):
    run = train("udos-regions", 100, {"flip": False, "rate_drops": [], "affinity_width": 16})
    photo, truth = shapes.parent / "train/0.png", read_dataset(shapes).samples[0].objects.masks
    both, alone = (owseg.load(run.model, settings={"regions": on}) for on in (True, False))
    stages, found = both.stages(photo), both.predict(photo, 4).masks
    assert found[0::2] == alone.predict(photo, 2).masks
    assert found[1::2] == stages["Regions"].masks[:2]
    objects = truth.union().dense()[0, ::2, ::2]
    outline, inside = objects & ~binary_erosion(objects), binary_erosion(objects, iterations=4)
    assert stages["Affinity"][outline].mean() < stages["Affinity"][inside].mean() - 0.3
    with pytest.raises(UsageError, match="Set regions=false"):
        owseg.export(tmp_path / "onnx", model=run.model)


@pytest.mark.parametrize(("parts", "method"), [("ggn", "affinity"), ("ssn", "ssn")])
def test_a_part_model_learns_the_seen_classes_for_the_same_steps(train, tmp_path, parts, method):
    train("udos-paper", 2, {"parts": parts}, seen=["square"])
    record = json.loads((tmp_path / "run/part-model/model/model.json").read_bytes())
    assert record["method"] == method
    assert [record["training"][key] for key in ("seen", "objects", "steps")] == [["square"], 4, 2]
    with pytest.raises(UsageError, match="cannot be exported"):
        owseg.export(tmp_path / "onnx", model=tmp_path / "run/part-model")

    train("udos-paper", 2, {"parts": str(tmp_path / "run/part-model")}, "other", seen=["square"])
    weights = [tmp_path / name / "model/model.safetensors" for name in ("run", "other")]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_a_run_that_stops_in_its_first_stage_resumes(train, shapes, tmp_path, monkeypatch):
    whole, checkpoint = train("ggn-paper", 3, folder="whole"), Trainer._checkpoint

    def crash(self, step):
        checkpoint(self, step)
        if step == 2:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_checkpoint", crash)
        with pytest.raises(MemoryError):
            train("ggn-paper", 3, {"checkpoint_every": 1})
    with pytest.raises(UsageError, match="Pass `resume=True`"):
        train("ggn-paper", 3)
    with pytest.raises(UsageError, match="Repeat its command"):
        owseg.train(shapes, tmp_path / "run", resume=True)
    weights = [
        run.model / "model.safetensors" for run in (whole, train("ggn-paper", 3, resume=True))
    ]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_ggn_takes_the_best_parts_that_repeat_no_annotation():
    class Stored:
        objects = instances([(0, 0, 10, 10)])

        def read(self, sample):
            return instances([(0, 0, 10, 20), (0, 0, 10, 21), (50, 50, 60, 60), (70, 70, 80, 80)])

    dataset = TrainingDataset([], [], Stored(), [], None, LoopSettings(novel_parts=2))
    assert dataset._parts(Stored()).boxes.tolist() == [[0, 0, 10, 21], [50, 50, 60, 60]]
