"""Datasets that are arguments of `predict`, which has none of the options for reading them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from owseg.core.errors import OwsegError

READING_ARGUMENT = re.compile(r"`(images|split|exif|crowds)\b")


@contextmanager
def advising_convert(argument: str) -> Iterator[None]:
    """Add to an error that asks for one of those options, that `convert` has it."""
    try:
        yield
    except OwsegError as error:
        if not READING_ARGUMENT.search(str(error)):
            raise
        raise type(error)(
            f"{str(error).splitlines()[0]}\n"
            f"That is an option of `owseg convert`, whose output can then be given as `{argument}`."
        ) from error
