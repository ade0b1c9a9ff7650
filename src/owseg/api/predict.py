"""The `predict` verb."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from owseg.api.migration import migrate_journal
from owseg.api.prediction.examples import with_examples
from owseg.api.prediction.following import Choice, read_followed
from owseg.api.prediction.journal import Journal
from owseg.api.prediction.options import Options, merged, with_model
from owseg.api.prediction.plan import WorkPlan, make_plan
from owseg.api.prediction.results import ResultWriter
from owseg.api.prediction.segmenting import Segmenter
from owseg.core.distributed import check_same_job, gathered, is_rank_zero, on_rank_zero, world_size
from owseg.core.errors import InputError, OwsegError, UsageError
from owseg.core.images import ImageLike
from owseg.core.progress import log
from owseg.core.storage.files import relative_path
from owseg.core.storage.layout import FRAMES, INSTANCES, OVERLAYS, PAGE, PAGE_FILES, STAGES, VIDEOS
from owseg.core.storage.output import OutputFolder
from owseg.core.types import PathLike
from owseg.datasets.media import Photos, file_of
from owseg.formats.annotations import UNNAMED
from owseg.formats.georeferencing import geotiff_header
from owseg.formats.writers import COCO, GEOJSON, output_of
from owseg.formats.writing import Export
from owseg.model import Model
from owseg.naming.storage import write_examples
from owseg.naming.vocabulary import WordList, words_to_find


@dataclass(frozen=True)
class PredictionRun:
    """What `predict` wrote.

    Attributes:
        instances: the COCO file.
        page: the page that shows the masks.
        images: how many images the files hold, with those of earlier calls.
        objects: how many masks they have.
        failures: a message for each source that was skipped.
        outputs: the folder of each further format.
    """

    instances: Path
    page: Path
    images: int
    objects: int
    failures: list[str]
    outputs: dict[str, Path]


def predict(
    sources: ImageLike | Iterable[ImageLike],
    output: PathLike,
    *,
    model: Model | PathLike | None = None,
    examples: PathLike | None = None,
    find: WordList | None = None,
    proposals: int | None = None,
    min_score: float | None = None,
    formats: str | Sequence[str] = (),
    url_prefix: str | None = None,
    tolerance: float | None = None,
    pixel_size: str | None = None,
    min_area: float | None = None,
    max_area: float | None = None,
    drop_border: bool | None = None,
    label: str | None = None,
    tile: bool | int | None = None,
    one_owner: bool | None = None,
    every: int | None = None,
    track: bool | None = None,
    follow: Choice | Sequence[Choice] | None = None,
    key_every: int | None = None,
    stages: bool | None = None,
    resume: bool = False,
    device: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> PredictionRun:
    """Segment images, and write `instances.json`, overlays and `index.html`.

    An image that cannot be read is logged and skipped. After an interrupt or an error, the files
    hold the images that were finished.

    Args:
        sources: files, folders, globs, videos, PIL images and RGB arrays, or one of them.
        output: a folder that holds no earlier results, unless they are resumed.
        model: a loaded model, or anything that `load` takes.
        examples: a dataset, as for `Model.with_examples`. Only its kinds of object are found.
        find: words, as for `Model.with_words`. Only what they name is found.
        proposals: as for `Model.predict`.
        min_score: as for `Model.predict`.
        formats: what to write besides `coco`, each in a folder of its name.
        url_prefix: what turns a photo's name into its address, for Label Studio.
        tolerance: how many pixels a polygon may stray from its mask's outline. By default that
            follows the object's size, and 0 is exact.
        pixel_size: the side of a pixel, such as "0.5um", for `csv`, `geojson` and the page. By
            default a GeoTIFF is measured in metres, and any other image in pixels.
        min_area: leave out objects of fewer pixels.
        max_area: leave out objects of more pixels.
        drop_border: leave out objects that touch the image's border.
        label: the name of the one category that all objects get. By default they have the names
            that the model gives them, or else "object".
        tile: as for `Model.predict`.
        one_owner: as for `Model.predict`.
        every: take every n-th frame of a video.
        track: give each object a `track_id`, as `Model.track` does. Each video is a sequence, and
            so are the photos of each folder, in natural order. No id is in two sequences.
        follow: track only these objects. Each is a point (x, y) or a box (x1, y1, x2, y2) in every
            sequence's first frame, `Instances` of that frame, or a dataset that labels it.
        key_every: as for `Model.track`.
        stages: also draw the steps that lead to each answer, in `stages/`.
        resume: add to the results in `output`, and do only the images that are new or have
            changed. Arguments that are left out keep their earlier values.
        device: as for `load`.
        settings: as for `load`.
    """
    given = locals().copy()
    words = words_to_find(find, examples)
    with OutputFolder(output, shared=True) as folder:
        journal = Journal(folder)
        earlier = on_rank_zero(lambda: _earlier_request(journal) if resume else None)
        options = merged(earlier["options"] if earlier else {}, given, folder.path)
        on_rank_zero(lambda: _check_free(journal, options, earlier))
        photos = _list_photos(sources, options, folder.path)
        options, loaded = with_model(options, folder.path, model, device, settings)
        plan = on_rank_zero(lambda: _plan(journal, photos, earlier, options.track))
        options, loaded = with_examples(options, loaded, examples, words, journal, bool(earlier))
        followed, classes = None, loaded.classes or {UNNAMED: 1}
        if options.follow:
            followed = read_followed(options.follow, folder.path, plan.names, plan.root)
            classes = followed.classes(loaded)
        if options.label is not None:
            classes = {options.label: 1}
        info = {"description": "Model-labelled by owseg", "model": loaded.name}
        export = Export(
            classes,
            info,
            plan.root,
            options.url_prefix,
            tolerance=options.tolerance,
            output=folder.path,
            is_tracked=options.track,
            pixel_size=options.pixel_size,
        )
        on_rank_zero(lambda: _start(journal, options, loaded, plan, is_new=not earlier))
        segmenter = Segmenter(loaded, options, photos, plan, followed)
        return _run(journal, segmenter, photos, plan, options.formats, export)


def _earlier_request(journal: Journal) -> dict[str, Any] | None:
    if not journal.exists():
        return None
    if journal.request()["format_version"] == 1:
        migrate_journal(journal)
    journal.repair()
    return journal.request()


def _written_names(options: Options) -> list[str]:
    names = [*map(output_of, options.formats), PAGE, PAGE_FILES, OVERLAYS, VIDEOS, FRAMES]
    return [*names, STAGES] if options.stages else names


def _check_free(journal: Journal, options: Options, earlier: Mapping[str, Any] | None) -> None:
    if earlier:
        had = earlier["options"]["formats"]
        journal.output.refuse_existing(
            output_of(name) for name in options.formats if name not in had
        )
    else:
        mend = "Pass `resume=True`, give" if journal.exists() else "Give"
        journal.output.refuse_existing(_written_names(options), mend)


def _list_photos(
    sources: ImageLike | Iterable[ImageLike], options: Options, folder: Path
) -> Photos:
    is_single = isinstance(sources, str | os.PathLike | Image.Image | np.ndarray)
    photos = Photos([sources] if is_single else sources, options.every, options.track)  # type: ignore[list-item, arg-type]
    if not photos.images:
        raise InputError("\n".join(photos.problems) or "No images were given.")
    check_same_job([folder.name, *photos.images], "the same photos and `output`")
    written = {folder.resolve() / name for name in _written_names(options)}
    for file in filter(None, dict.fromkeys(map(file_of, photos.images.values()))):
        if written.intersection(Path(os.path.realpath(file)).parents):
            raise UsageError(
                f"{file} lies among the results in {folder}, so it cannot be a source for them.\n"
                "Give the original photos, or give `output` another folder."
            )
        if GEOJSON in options.formats:  # A missing extra is reported before the long work.
            with suppress(InputError):
                geotiff_header(file)
    if is_rank_zero():
        for problem in photos.problems:
            log.warning(f"Skipped: {problem}")
    return photos


def _plan(
    journal: Journal, photos: Photos, earlier: Mapping[str, Any] | None, track: bool
) -> WorkPlan:
    if not earlier:
        return make_plan(photos, {}, None, track)
    root = earlier["root"] and (journal.output.path / earlier["root"]).resolve()
    plan = make_plan(photos, journal.entries(), root, track)
    if plan.tasks:  # These must change, so a correction in them is reported before the long work.
        journal.output.refuse_changed([INSTANCES, PAGE])
    return plan


def _start(journal: Journal, options: Options, model: Model, plan: WorkPlan, is_new: bool) -> None:
    if is_new:
        journal.remove()
        if options.examples and model.examples:
            write_examples(journal.examples, model.examples)
    root = relative_path(plan.root, journal.output.path.resolve()) if plan.root else None
    journal.save_request(asdict(options), root)


def _run(
    journal: Journal,
    segmenter: Segmenter,
    photos: Photos,
    plan: WorkPlan,
    formats: list[str],
    export: Export,
) -> PredictionRun:
    folder = journal.output

    def write(failures: list[str]) -> tuple[int, int]:
        return ResultWriter(journal, photos, plan).write(formats, export, failures)

    def all_failures() -> list[str]:
        failed = {
            name: why for shard in gathered(segmenter.failures) for name, why in shard.items()
        }
        return photos.problems + [failed[name] for name in plan.names if name in failed]

    try:
        segmenter.run(folder, journal)
    except (Exception, KeyboardInterrupt):
        # Several ranks cannot synchronise any more, so they leave the files to a resumed call.
        with suppress(OwsegError, OSError):  # The first error is the one to report.
            if world_size() == 1 and (images := write(all_failures())[0]):
                log.warning(
                    f"Stopped early. {folder.path} holds {images} images. Go on with `resume=True`."
                )
        raise
    failures = all_failures()
    images, objects = on_rank_zero(lambda: write(failures))
    if not images:
        on_rank_zero(lambda: None if journal.entries() else journal.remove())
        raise InputError("No image could be read, so nothing was written.")
    outputs = {name: folder.path / output_of(name) for name in formats if name != COCO}
    instances, page = folder.path / INSTANCES, folder.path / PAGE
    return PredictionRun(instances, page, images, objects, failures, outputs)
