"""Reading JSON records, with errors that name the file and the record."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from owseg.core.errors import InputError


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


@contextmanager
def reading(path: Path, record: str) -> Iterator[None]:
    """Report whatever goes wrong with one record as an `InputError`."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path}, {record}: it has no {error}.") from error
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path}, {record}: {error}.") from error


def id_text(value: Any) -> str:
    """Give an id as text, so that 7, 7.0 and "7" are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int | str):
        raise ValueError(f"the id {value!r} is neither a whole number nor text")
    return str(value)


def number(value: Any, name: str) -> float:
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError):
        pass
    raise ValueError(f"its {name} is {value!r}, not a number")
