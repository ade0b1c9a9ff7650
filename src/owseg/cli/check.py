"""`owseg check`."""

import json
from dataclasses import asdict

from typer import Exit

import owseg
from owseg.cli.options import AsJson, Crowds, Data, Exif, Images, Split, Without

MOST_CLASSES_SHOWN = 10


def check(
    data: Data,
    as_json: AsJson = False,
    images: Images = None,
    split: Split = None,
    exif: Exif = "apply",
    crowds: Crowds = "auto",
    without: Without = None,
) -> None:
    """Count a dataset's images and objects, and list every problem with its file and record."""
    report = owseg.check(
        data, images=images, split=split, exif=exif, crowds=crowds, without=without
    )
    if as_json:
        print(json.dumps(asdict(report), indent=2))
    else:
        classes = [f"{name or '(none)'} {count}" for name, count in report.classes.items()]
        shown = ", ".join(classes[:MOST_CLASSES_SHOWN]) + ", ..." * (
            len(classes) > MOST_CLASSES_SHOWN
        )
        print(f"Format:    {report.format}\nImages:    {report.images}")
        print(f"Instances: {report.instances}, and {report.crowds} regions to ignore")
        print(f"Classes:   {len(classes)}" + f" ({shown})" * bool(classes))
        print(f"Problems:  {report.errors} errors, {len(report.problems) - report.errors} warnings")
        lines = [f"{each.severity}: {each}" for each in report.problems]
        for line in lines + [f"note: {note}" for note in report.notes]:
            print(line)
    if report.errors:
        raise Exit(1)
