"""`owseg check`."""

import json
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from typer import Exit

import owseg
from owseg.cli import options
from owseg.cli.terminal import with_flags

if TYPE_CHECKING:
    from owseg.api.check import Report

MOST_CLASSES_SHOWN = 10
FLAGS = {name: f"--{name}" for name in ("images", "split", "exif", "crowds", "without")}


def check(
    data: options.Data,
    as_json: options.AsJson = False,
    images: options.Images = None,
    split: options.Split = None,
    exif: options.Exif = "apply",
    crowds: options.Crowds = "auto",
    without: options.Without = None,
) -> None:
    """Count a dataset's images and objects, and list every problem with its file and record."""
    report = owseg.check(**options.forwarded(locals()))
    report = replace(
        report,
        problems=[replace(each, cause=with_flags(each.cause, FLAGS)) for each in report.problems],
        notes=[with_flags(note, FLAGS) for note in report.notes],
    )
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        for line in _lines(report):
            print(line.replace("\n", "\\n"))  # A label cannot pose as a line of the report.
    if report.errors:
        raise Exit(1)


def _lines(report: "Report") -> list[str]:
    classes = [f"{name or '(none)'} {count}" for name, count in report.classes.items()]
    if len(classes) > MOST_CLASSES_SHOWN:
        classes[MOST_CLASSES_SHOWN:] = ["..."]
    return [
        f"Format:    {report.format}",
        f"Images:    {report.images}",
        f"Instances: {report.instances}, and {report.crowds} regions to ignore",
        f"Classes:   {len(report.classes)}" + (f" ({', '.join(classes)})" if classes else ""),
        f"Problems:  {report.errors} errors, {len(report.problems) - report.errors} warnings",
        *(f"{problem.severity}: {problem}" for problem in report.problems),
        *(f"note: {note}" for note in report.notes),
    ]
