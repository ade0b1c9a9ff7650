"""`owseg train`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import owseg
from owseg.cli.options import (
    RESEARCH,
    Changes,
    Crowds,
    Data,
    Device,
    Exif,
    Images,
    Resume,
    Split,
    Without,
    parse_changes,
)
from owseg.evaluation.table import as_table

if TYPE_CHECKING:
    from owseg.api.train import TrainingRun

FEW_OBJECTS = 50


def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The run's folder.")],
    recipe: Annotated[
        str | None,
        Option(
            metavar="R",
            help="A TOML file or a recipe's name. Default: fine-tune.",
            rich_help_panel=RESEARCH,
        ),
    ] = None,
    init: Annotated[
        str | None, Option(metavar="M", help="Start from this model. Without --recipe: default.")
    ] = None,
    seen: Annotated[
        str | None,
        Option(
            metavar="voc|NAME,...", help="Learn only from these classes.", rich_help_panel=RESEARCH
        ),
    ] = None,
    val: Annotated[Path | None, Option(metavar="DATA", help="Score the result on this.")] = None,
    unlabelled: Annotated[
        Path | None, Option(metavar="DIR", help="Also learn from these photos, without labels.")
    ] = None,
    distil: Annotated[
        str | None,
        Option(metavar="M", help="Teach fast to answer as this model does. DATA is then photos."),
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Take at most N steps.")] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="Seeds all that is random.", rich_help_panel=RESEARCH)
    ] = None,
    changes: Changes = None,
    resume: Resume = False,
    images: Images = None,
    split: Split = None,
    exif: Exif = "apply",
    crowds: Crowds = "auto",
    without: Without = None,
    device: Device = None,
) -> None:
    """Fine-tune the shipped model on annotated photos, or train a recipe, into RUN/model."""
    run = owseg.train(
        data,
        output,
        recipe=recipe,
        init=init,
        seen=seen,
        val=val,
        unlabelled=unlabelled,
        distil=distil,
        steps=steps,
        seed=seed,
        settings=parse_changes(changes),
        resume=resume,
        images=images,
        split=split,
        exif=exif,
        crowds=crowds,
        without=without,
        device=device,
    )
    if run.scores and seen:
        print(as_table(run.scores), end="\n\n")
    if run.after:
        print(_progress(run), end="\n\n")
        print(f"Overlays: {output / 'samples'}\nCurves: {output / 'curves.png'}")
    if not run.is_trained:
        print(
            f"Kept the initial model, whose AP is higher. The trained one is {output / 'last'}.\n"
            "Look for missing or loose labels in the overlays, or label more photos."
        )
    print(f"Steps: {run.steps}\nModel: {run.model}")
    if run.after:
        print(f"Use it: owseg predict PHOTOS -o DIR --model {shlex.quote(str(run.model))}")


def _progress(run: "TrainingRun") -> str:
    """Compare the initial model, if there is one, with the trained one, on the learned classes."""
    columns = []
    for title, scores, tally in zip(
        ("before", "after"), (run.before, run.after), run.tallies, strict=True
    ):
        if scores:
            answer = ["-"] * 3
            if tally:
                answer = [
                    f"{tally.found}/{tally.objects}",
                    str(tally.unmatched),
                    f"{tally.min_score:.2f}",
                ]
            columns.append([title, *answer, f"{scores.mask['AP'] or 0:.1f}"])
    assert run.after
    heading = f"Scored photos: {run.after.images}"
    names = (
        heading,
        "Labelled objects found",
        "Masks on no label",
        "At --min-score",
        "Mask quality (AP, to 100)",
    )
    lines = [
        f"{name:<26}" + "".join(f"{cell:>10}" for cell in cells)
        for name, *cells in zip(names, *columns, strict=True)
    ]
    if run.after.objects < FEW_OBJECTS:
        lines.append("So few objects give only a rough idea. Score more photos with --val.")
    return "\n".join(lines)
