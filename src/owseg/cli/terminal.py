"""What the command prints: flags in place of Python arguments, and no control characters."""

import io
import logging
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import wraps
from typing import Any, TextIO, cast

from owseg.core.distributed import is_rank_zero
from owseg.core.errors import printable

ARGUMENT = re.compile(r"`(\w+)(?:=([^`\n]+))?`")


def with_flags(message: str, flags: Mapping[str, str]) -> str:
    """Rewrite `proposals`, `exif="ignore"` and `resume=True` as the command spells them.

    Args:
        message: an error or a warning. Other text in backticks stays as it is.
        flags: the flag for each Python argument.
    """

    def rewrite(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in flags:
            return match[0]
        if value in (None, "True"):
            return flags[name]
        if value == "False":
            return f"--no-{flags[name].removeprefix('--')}"
        flag = "--tile-size" if name == "tile" else flags[name]
        return flag + " " + value.strip("\"'")

    return ARGUMENT.sub(rewrite, message)


class Notices(logging.Handler):
    """Writes to whatever standard error is now, since a progress bar takes it over."""

    def __init__(self, flags: Mapping[str, str]) -> None:
        super().__init__()
        self._flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show(self, message: str) -> None:
        print(printable(with_flags(message, self._flags)), file=sys.stderr)


class _PrintableStream(io.TextIOBase):
    """Passes text on with its control characters escaped."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(printable(text)) if is_rank_zero() else len(text)

    def flush(self) -> None:
        if not self._stream.closed:
            self._stream.flush()

    def isatty(self) -> bool:
        return self._stream.isatty()


def printing_text(verb: Callable[..., None]) -> Callable[..., None]:
    """Wrap a verb, so that only rank 0 prints its results and no label can drive the terminal."""

    @wraps(verb)
    def wrapped(**arguments: Any) -> None:
        with redirect_stdout(cast(TextIO, _PrintableStream(sys.stdout))):
            verb(**arguments)

    return wrapped
