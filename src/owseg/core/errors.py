"""Errors that a user can mend. The command line prints them without a traceback."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

Schema = TypeVar("Schema", bound=BaseModel)


class OwsegError(Exception):
    """Something owseg was given cannot be used. The message names the cause."""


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
