"""`owseg train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import owseg
from owseg.cli.options import (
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
from owseg.evaluation.table import as_table, before_and_after


def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The run's folder.")],
    recipe: Annotated[
        str | None, Option(metavar="R", help="A TOML file or a recipe's name. Default: fine-tune.")
    ] = None,
    init: Annotated[
        str | None, Option(metavar="M", help="Start from this model. Without --recipe: default.")
    ] = None,
    seen: Annotated[
        str | None, Option(metavar="voc|NAME,...", help="Learn only from these classes.")
    ] = None,
    val: Annotated[Path | None, Option(metavar="DATA", help="Score the result on this.")] = None,
    unlabelled: Annotated[
        Path | None, Option(metavar="DIR", help="Further photos, without labels, for TOIS.")
    ] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Take at most N steps.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds all that is random.")] = None,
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
    if run.scores:
        print(as_table(run.scores), end="\n\n")
    if run.before and run.after:
        print(before_and_after(run.before, run.after, "the learned classes"), end="\n\n")
    if not run.is_trained:
        print(f"Kept the initial model, whose AP is higher. The trained one is {output / 'last'}.")
    print(f"Steps: {run.steps}\nModel: {run.model}")
