"""The `train` verb."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from owseg.api.distillation import teacher_labels
from owseg.api.seen import warn_of_learned_classes
from owseg.core.distributed import check_same_job, on_rank_zero
from owseg.core.errors import UsageError
from owseg.core.storage.files import remove_partial_files, write_json
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.loading import Reading
from owseg.evaluation.metrics import Scores
from owseg.inference.model_folder import read_record
from owseg.nn.devices import pick_training_device
from owseg.training.data.splits import read_splits
from owseg.training.learned_parts import LEARNED, check_parts
from owseg.training.plan import RunPlan, plan_new_run, plan_resumed_run
from owseg.training.preparation import prepare
from owseg.training.run_folder import RunFolder
from owseg.training.threshold import AnswerTally

FEW_OBJECTS = 50


@dataclass(frozen=True)
class TrainingRun:
    """What `train` made.

    Attributes:
        model: the folder of the model to use.
        scores: that model's, if there were images to score. With `seen`, on the other classes.
        before: the initial model's scores on the classes that were learned.
        after: the trained weights' scores on those classes.
        tallies: for the initial and the trained model, how its default answer does there.
        is_trained: false if the initial model scored better, and `model` is that one.
    """

    model: Path
    steps: int
    scores: Scores | None
    before: Scores | None
    after: Scores | None
    is_trained: bool
    tallies: tuple[AnswerTally | None, AnswerTally | None]

    def comparison(self) -> str:
        """Say in a small table how the model did on the scored photos, before and after."""
        if not self.after:
            return "No photos were scored."
        heading = f"Scored photos: {self.after.images}"
        columns = [
            [
                heading,
                "Labelled objects found",
                "Masks on no label",
                "At the threshold",
                "Mask AP, out of 100",
            ]
        ]
        both = zip(("before", "after"), (self.before, self.after), self.tallies, strict=True)
        for title, scores, tally in both:
            answer = tally.as_text() if tally else ["-"] * 3
            columns += [[title, *answer, f"{scores.mask['AP'] or 0:.1f}"]] if scores else []
        rows = zip(*columns, strict=True)
        lines = [f"{name:<24}" + "".join(f"{cell:>10}" for cell in cells) for name, *cells in rows]
        if self.after.objects < FEW_OBJECTS:
            lines.append("So few objects give only a rough idea. Score more photos to be sure.")
        return "\n".join(lines)


def train(
    data: PathLike,
    output: PathLike,
    *,
    recipe: PathLike | None = None,
    init: PathLike | None = None,
    seen: str | Sequence[str] | None = None,
    val: PathLike | None = None,
    unlabelled: PathLike | None = None,
    distil: PathLike | None = None,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    device: str | None = None,
    **reading: Unpack[Reading],
) -> TrainingRun:
    """Train a model, leaving it in `output/model` and the latest checkpoint in `output/last`.

    Args:
        data: an annotation file or dataset folder.
        output: the run's folder.
        recipe: a shipped recipe's name or a TOML file. By default `fine-tune`.
        init: a model whose weights to start from, as for `load`. For `fine-tune`, `default`.
        seen: a split such as `voc`, or class names. Only they are learned, and the others scored.
        val: a dataset to score the model on.
        unlabelled: a folder of further photos, which a teacher labels as the run goes.
        distil: a model, as for `load`, whose answers `fast` learns. `data` is then a folder of
            photos, and needs no labels.
        steps: the most steps to take. The schedule is fitted to them.
        seed: of the initial weights, the order of images and all sampling.
        settings: changes to the recipe.
        resume: continue the run in `output`. The other arguments are its own by default.
        device: as for `load`.
    """
    run, target = RunFolder(Path(output)), pick_training_device(device)
    changes = dict(settings or {})
    changes |= {key: n for key, n in (("max_steps", steps), ("seed", seed)) if n is not None}
    if distil is not None:
        # Resuming reads it from the run's recipe, perhaps in another working folder.
        changes["distil"] = str(Path(distil).absolute() if Path(distil).is_dir() else distil)
    with OutputFolder(run.path, shared=True):
        if earlier := on_rank_zero(lambda: run.earlier_record(resume)):
            plan = plan_resumed_run(run, earlier, recipe, init, changes)
            seen = seen if seen is not None else earlier.training.seen or None
            inputs = run.earlier_inputs()
            val, unlabelled = val or inputs.get("val"), unlabelled or inputs.get("unlabelled")
        else:
            plan = plan_new_run(recipe, init, changes, val is not None, unlabelled is not None)
        _check(plan, run, unlabelled is not None)
        job = (data, seen, val, unlabelled, reading, plan.init_name, plan.recipe.values())
        check_same_job(list(map(str, job)), "the same data and settings")
        if teacher := plan.recipe.loop.distil:
            data = teacher_labels(
                data, run, teacher, str(target), resume=resume, has_checkpoint=bool(earlier)
            )
        # Reading decodes every photo, which need not be done once for each process.
        splits = on_rank_zero(
            lambda: read_splits(data, seen, val, unlabelled, reading, plan.recipe.loop)
        )
        if plan.start:
            warn_of_learned_classes(
                str(init or "default"), read_record(plan.start).training, splits.seen
            )
        on_rank_zero(lambda: remove_partial_files(run.path))
        trainer = prepare(run, plan, splits, target)
        paths = {"val": val, "unlabelled": unlabelled}
        inputs = {key: str(Path(path).absolute()) for key, path in paths.items() if path}
        on_rank_zero(lambda: write_json(run.inputs, inputs))
        if earlier:
            trainer.resume()
        else:
            # A network that took only some of its weights is no model to compare with or to keep.
            trainer.begin(None if plan.is_transfer else plan.start)
        outcome = trainer.finish()
    before, after = (each.learned if each else None for each in (outcome.before, outcome.after))
    scores = outcome.kept.scores if outcome.kept else None
    first, last = (each.tally if each else None for each in (outcome.before, outcome.after))
    steps = trainer.schedule.steps
    return TrainingRun(run.model, steps, scores, before, after, outcome.is_trained, (first, last))


def _check(plan: RunPlan, run: RunFolder, has_unlabelled: bool) -> None:
    check_parts(plan.recipe)
    if has_unlabelled and not plan.recipe.network.learns_unlabelled:
        raise UsageError(
            "`unlabelled` needs the method owsegnet, which is the default, "
            "or tois with its consistency loss."
        )
    if not plan.earlier and plan.recipe.loop.parts not in LEARNED and run.part_model.exists():
        raise UsageError(
            f"{run.path} stopped in its first stage. Repeat its command with `resume=True`."
        )
