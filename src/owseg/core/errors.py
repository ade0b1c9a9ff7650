"""Errors that a user can fix. The command line prints them without a traceback."""

import errno
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pydantic import BaseModel

Schema = TypeVar("Schema", bound="BaseModel")

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""All that moves a terminal's cursor or reorders its text, except the tab and the line feed."""

FAILED_ALLOCATION = re.compile(
    r"bad.alloc|out of memory|not enough memory|insufficient memory|_ALLOC_FAILED"
    r"|(cannot|can't|could not|failed to|unable to) allocate"
    # A thread needs memory for its stack, and a shared library for its code.
    r"|can't start new thread|pthread_create failed|failed to map segment",
    re.IGNORECASE,
)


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


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise a failed allocation, which most native libraries report only in their messages."""
    if isinstance(error, OwsegError):
        return False
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError) or FAILED_ALLOCATION.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


def unreadable(path: Path, error: Exception) -> MemoryError | InputError:
    """Return the error to raise when a library could not load a file."""
    if is_out_of_memory(error):
        return MemoryError(f"{path} could not be loaded ({error})")
    check_links(path)
    return InputError(f"{path} is missing or damaged ({error}). Copy it again.")


def check_links(path: Path) -> None:
    """Refuse a path that is, or passes through, a symbolic link that leads nowhere."""
    for each in (path, *path.parents):
        # Unlike the methods of `Path`, these do not raise for a name that is too long or forbidden.
        if os.path.islink(each) and not os.path.exists(each):  # noqa: PTH110, PTH114
            raise InputError(f"{each} is a link to {each.readlink()}, which does not exist.")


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
