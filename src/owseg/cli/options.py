"""Options that several verbs share."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from owseg.core.errors import UsageError
from owseg.formats.writers import WRITERS

RESEARCH = "Research"
"""The panel of `--help` for the options that reproducing or comparing methods needs."""

Data = Annotated[Path, Argument(metavar="DATA", help="An annotation file, or a dataset's folder.")]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Where to write.")]
ModelName = Annotated[
    str | None,
    Option(
        "--model", metavar="M", help="default, fast, accurate, tois, a model's folder, or a Hub id."
    ),
]
Examples = Annotated[
    Path | None,
    Option(metavar="DATA", help="Labelled photos. Find only such objects, and name them."),
]


def _all_words(given: list[str] | None) -> list[str] | None:
    """Join the words of each `--find`, so that a second one does not replace the first."""
    if not given:
        return None
    from owseg.naming.vocabulary import read_words  # It is slow to import.

    return [word for each in given for word in read_words(each, "find")]


Find = Annotated[
    list[str] | None,
    Option(
        metavar="WORD,...",
        callback=_all_words,
        help="Find only these, and name them. A .txt file may list them. Downloads 815 MB once.",
    ),
]
Images = Annotated[
    Path | None, Option(metavar="DIR", help="The images' folder, if it is not in a usual place.")
]
Split = Annotated[
    str | None,
    Option(metavar="train|val|test|all", help="The part to read, of a dataset that holds several."),
]
Exif = Annotated[
    str,
    Option(metavar="apply|ignore", help="Whether the photos were annotated upright, or as stored."),
]
Crowds = Annotated[
    str,
    Option(
        metavar="auto|ignore|objects",
        help="What crowds are. auto: objects if CVAT or supervision flagged them.",
    ),
]
Without = Annotated[
    Path | None, Option(metavar="DATA", help="Leave out the objects that this dataset also has.")
]
Formats = Annotated[
    list[str] | None,
    Option("--format", metavar="F", help=f"May be repeated: {', '.join(WRITERS)}."),
]
MEASURING = "Counting and measuring"
PixelSize = Annotated[
    str | None,
    Option(metavar="SIZE", help="A pixel's side, such as 0.5um.", rich_help_panel=MEASURING),
]
MinArea = Annotated[
    float | None, Option(metavar="PX", help="Leave out smaller objects.", rich_help_panel=MEASURING)
]
MaxArea = Annotated[
    float | None, Option(metavar="PX", help="Leave out larger objects.", rich_help_panel=MEASURING)
]
DropBorder = Annotated[
    bool | None,
    Option("--drop-border", help="Leave out objects at the border.", rich_help_panel=MEASURING),
]
UrlPrefix = Annotated[
    str | None,
    Option(metavar="URL", help="What turns a photo's name into its address in Label Studio."),
]
Resume = Annotated[bool, Option("--resume", help="Go on from where an earlier call stopped.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[
    str | None,
    Option(metavar="D", help="cpu, cuda, cuda:1 or mps. By default cuda, if there is one."),
]
Changes = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting. May be repeated.",
        rich_help_panel=RESEARCH,
    ),
]


COMMAND_ONLY = ("as_json", "tile_size")
"""The options that no Python verb has."""


def forwarded(given: dict[str, Any], **converted: Any) -> dict[str, Any]:
    """Turn a command's `locals()` into the arguments of its Python verb, which has the same names.

    An option that was left out is `None`, and is not passed on.

    Args:
        converted: the arguments that Python takes in another form than the command does.
    """
    arguments = given | converted
    if "settings" in arguments:
        arguments["settings"] = parse_changes(arguments["settings"])
    return {k: v for k, v in arguments.items() if v is not None and k not in COMMAND_ONLY}


def images_line(images: int, failures: list[str]) -> str:
    return f"Images:   {images}" + (f" ({len(failures)} skipped)" if failures else "")


def parse_changes(changes: list[str] | None) -> dict[str, Any]:
    """Read KEY=VALUE pairs. Lists are TOML. Other values stay text, for the setting to parse."""
    settings: dict[str, Any] = {}
    for change in changes or ():
        key, equals, text = (part.strip() for part in change.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, not {change!r}.")
        try:
            settings[key] = tomllib.loads(f"list = {text}")["list"] if text[:1] == "[" else text
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise UsageError(f"""--set {key}: write a list as '{key}=["a", "b"]'.""") from error
    return settings
