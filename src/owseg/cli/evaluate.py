"""`owseg evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import owseg
from owseg.cli import options
from owseg.core.errors import UsageError
from owseg.evaluation.protocols import PROTOCOLS
from owseg.evaluation.table import as_table


def evaluate(
    data: options.Data,
    model: options.ModelName = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="A COCO results list or dataset file to score.")
    ] = None,
    seen: Annotated[
        str | None,
        Option(
            metavar="voc|NAME,...",
            help="Score only the classes other than these.",
            rich_help_panel=options.RESEARCH,
        ),
    ] = None,
    protocol: Annotated[
        str,
        Option(
            metavar="|".join(PROTOCOLS), help="Whose rules apply.", rich_help_panel=options.RESEARCH
        ),
    ] = "oln",
    proposals: Annotated[
        str | None,
        Option(
            metavar="K|all",
            help="Masks for each image. Default: a model's 300, a file's all.",
            rich_help_panel=options.RESEARCH,
        ),
    ] = None,
    as_json: options.AsJson = False,
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Draw recall against budget: .png, .svg or .pdf.",
            rich_help_panel=options.RESEARCH,
        ),
    ] = None,
    images: options.Images = None,
    split: options.Split = None,
    exif: options.Exif = "apply",
    crowds: options.Crowds = "auto",
    device: options.Device = None,
    settings: options.Changes = None,
) -> None:
    """Score a model, or any tool's predictions, by class-agnostic recall and precision."""
    scores = owseg.evaluate(**options.forwarded(locals(), proposals=_count(proposals)))
    print(json.dumps(asdict(scores), indent=2) if as_json else as_table(scores))


def _count(text: str | None) -> int | Literal["all"] | None:
    if text is None:
        return None
    if text == "all":
        return "all"
    if not text.isdecimal():
        raise UsageError(f"--proposals takes a whole number or `all`, not {text!r}.")
    return int(text)
