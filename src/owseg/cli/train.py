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
    Split,
    Without,
    parse_changes,
)
from owseg.evaluation.table import as_table


def train(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The run's folder.")],
    recipe: Annotated[
        str | None, Option(metavar="R", help="A TOML file, or a shipped recipe such as udos-paper.")
    ] = None,
    init: Annotated[
        str | None, Option(metavar="M", help="Start from this model, such as 'default'.")
    ] = None,
    seen: Annotated[
        str | None, Option(metavar="voc|NAME,...", help="Learn only from these classes.")
    ] = None,
    val: Annotated[Path | None, Option(metavar="DATA", help="Score the result on this.")] = None,
    steps: Annotated[int | None, Option(metavar="N", help="Take at most N steps.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Seeds all that is random.")] = None,
    changes: Changes = None,
    resume: Annotated[bool, Option("--resume", help="Go on from RUN's last checkpoint.")] = False,
    images: Images = None,
    split: Split = None,
    exif: Exif = "apply",
    crowds: Crowds = "auto",
    without: Without = None,
    device: Device = None,
) -> None:
    """Train a model on annotated photos, and leave it in RUN/model."""
    run = owseg.train(
        data,
        output,
        recipe=recipe,
        init=init,
        seen=seen,
        val=val,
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
    print(f"Steps: {run.steps}\nModel: {run.model}")
