"""Errors that a user can fix. The command line prints them without a traceback."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

Schema = TypeVar("Schema", bound="BaseModel")

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""All that moves a terminal's cursor or reorders its text, except the tab and the line feed."""


def printable(text: str) -> str:
    """Escape the control characters that a label or a file name may have brought into a message."""
    return CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class OwsegError(Exception):
    """Something owseg was given cannot be used. The message names the cause.

    A message writes a Python argument in backticks, as `exif="ignore"`, and the command prints
    the flag in its place.
    """

    def __str__(self) -> str:
        return printable(super().__str__())


class InputError(OwsegError):
    """An image, annotation file or model is missing or unreadable."""


class UsageError(OwsegError, ValueError):
    """An argument or setting is wrong, whatever the files hold."""


def validated(
    schema: type[Schema],
    values: Mapping[str, Any],
    subject: str,
    failure: type[OwsegError] = UsageError,
) -> Schema:
    """Check `values` against a schema, and report every fault on one line."""
    from pydantic import ValidationError  # Not at the top, which `import owseg` runs.

    try:
        return schema.model_validate(values)
    except ValidationError as error:
        faults = [
            (f"{'.'.join(map(str, fault['loc']))}: " if fault["loc"] else "")
            + (
                "no such setting"
                if fault["type"] == "extra_forbidden"
                else fault["msg"].removeprefix("Value error, ")
            )
            for fault in error.errors()
        ]
        raise failure(f"{subject}: {'; '.join(faults)}.") from error
