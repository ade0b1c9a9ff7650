"""`owseg train`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import owseg
from owseg.cli import options
from owseg.evaluation.table import as_table


def train(
    data: options.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The run's folder.")],
    recipe: Annotated[
        str | None,
        Option(
            metavar="R",
            help="A TOML file or a recipe's name. Default: fine-tune.",
            rich_help_panel=options.RESEARCH,
        ),
    ] = None,
    init: Annotated[
        str | None, Option(metavar="M", help="Start from this model. Without --recipe: default.")
    ] = None,
    seen: Annotated[
        str | None,
        Option(
            metavar="voc|NAME,...",
            help="Learn only from these classes.",
            rich_help_panel=options.RESEARCH,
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
        int | None,
        Option(metavar="N", help="Seeds all that is random.", rich_help_panel=options.RESEARCH),
    ] = None,
    settings: options.Changes = None,
    resume: options.Resume = False,
    images: options.Images = None,
    split: options.Split = None,
    exif: options.Exif = "apply",
    crowds: options.Crowds = "auto",
    without: options.Without = None,
    device: options.Device = None,
) -> None:
    """Fine-tune the shipped model on annotated photos, or train a recipe, into RUN/model."""
    run = owseg.train(**options.forwarded(locals()))
    if run.scores and seen:
        print(as_table(run.scores), end="\n\n")
    if run.after:
        print(run.comparison(), end="\n\n")
        print(f"Overlays: {output / 'samples'}\nCurves: {output / 'curves.png'}")
    if not run.is_trained:
        print(
            f"Kept the initial model, whose AP is higher. The trained one is {output / 'last'}.\n"
            "Look for missing or loose labels in the overlays, or label more photos."
        )
    print(f"Steps: {run.steps}\nModel: {run.model}")
    if run.after:
        print(f"Use it: owseg predict PHOTOS -o DIR --model {shlex.quote(str(run.model))}")
