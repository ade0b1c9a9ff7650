"""The labels that a teacher model gives the photos of a distillation."""

from pathlib import Path

from owseg.api.predict import predict
from owseg.api.prediction.journal import Journal
from owseg.api.prediction.plan import make_plan
from owseg.core.distributed import on_rank_zero
from owseg.core.errors import InputError, UsageError
from owseg.core.images import read_image
from owseg.core.storage.layout import INSTANCES
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.media import ImageSource, Photos
from owseg.datasets.video import is_video
from owseg.training.run_folder import RunFolder


def teacher_labels(
    data: PathLike, run: RunFolder, teacher: str, device: str, *, resume: bool, has_checkpoint: bool
) -> Path:
    """Return the run's file of labels for `data`. After a checkpoint the teacher is not needed."""
    if Path(data).expanduser().is_file() and not is_video(Path(data).expanduser()):
        raise UsageError(f"`distil` takes a folder of photos or a video, not {data}.")
    if resume:
        on_rank_zero(lambda: _check_same_photos(data, run, has_checkpoint))
    if not has_checkpoint:
        predict(data, run.labels, model=teacher, resume=resume, device=device)
    return run.labels / INSTANCES


def _check_same_photos(data: PathLike, run: RunFolder, has_checkpoint: bool) -> None:
    """Refuse `data` if it lacks a labelled photo or, once training has begun, has any other."""
    journal = Journal(OutputFolder(run.labels))
    if not journal.exists():
        return
    photos, labelled = Photos([data], every=1), journal.entries()
    root = (run.labels / journal.request()["root"]).resolve()
    plan = make_plan(photos, labelled, root, track=False)
    sources = plan.sources(photos)
    changes = [f"it lacks {name}" for name in labelled if name not in sources]
    if has_checkpoint and not changes:
        new = (task.name for task in plan.tasks if _is_readable(photos, sources[task.name]))
        changes = [f"{name} is new or has changed" for name in new]
    if changes:
        raise UsageError(
            f"{run.path} cannot be resumed with {data}: {changes[0]}.\n"
            f"Give the photos that it began with, in {root}, or give `output` another folder."
        )


def _is_readable(photos: Photos, source: ImageSource) -> bool:
    """The teacher skipped a damaged photo, so its lack of labels is no change."""
    try:
        read_image(photos.decoded(source))
    except InputError:
        return False
    return True
