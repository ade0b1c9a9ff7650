"""Reading a user's files, with faults that name the file and the record."""

import json
import math
import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from owseg.core.errors import InputError, check_links
from owseg.core.images import MOST_PIXELS
from owseg.core.types import Size

MOST_BYTES = 8 * 10**9
"""Of one annotation file. LVIS's largest has 1.1 billion."""

DEEPEST_XML = 100
"""CVAT's files nest elements 10 deep."""

_FAULTS = (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Problem:
    """An `error` stops training and evaluation. After a `warning` they go on, as it says."""

    severity: Literal["error", "warning"]
    file: str
    record: str
    cause: str

    def __str__(self) -> str:
        return f"{self.file}{', ' if self.record else ''}{self.record}: {self.cause}."


@dataclass(frozen=True)
class LeftOut(Problem):
    """A warning about a shape that was not read. Those of one cause are reported as a count."""


class Problems(list[Problem]):
    def error(self, file: Path, record: str, cause: str) -> None:
        self.append(Problem("error", str(file), record, cause.rstrip(".")))

    def warn(self, file: Path, record: str, cause: str) -> None:
        self.append(Problem("warning", str(file), record, cause))

    def leave_out(self, file: Path, record: str, cause: str) -> None:
        """Note a shape that is no outline, with a cause such as "a point has no area"."""
        self.append(LeftOut("warning", str(file), record, cause))

    @contextmanager
    def reading(self, file: Path, record: str = "") -> Iterator[None]:
        """Note whatever goes wrong with one record, and go on after it."""
        try:
            yield
        except (InputError, *_FAULTS) as error:
            self.error(file, record, _cause(error).replace(f"{file} ", "it ", 1))


@contextmanager
def reading(path: Path, record: str) -> Iterator[None]:
    """Report whatever goes wrong with one record as an `InputError`."""
    try:
        yield
    except _FAULTS as error:
        raise InputError(f"{path}, {record}: {_cause(error)}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over {MOST_BYTES // 10**9} GB. Split it by images.")
        return path.read_bytes()
    except OSError as error:
        check_links(path)
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def read_text(path: Path) -> str:
    data = read_bytes(path)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_start(path: Path) -> str:
    """Read enough of any file to tell its format by. One that cannot be opened is empty."""
    try:
        with path.open("rb") as file:
            data = file.read(4096)
    except OSError:
        return ""
    return data.decode(json.detect_encoding(data), "replace")


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(read_bytes(path), object_hook=object_hook)
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply: about 1,000 levels or more.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def read_xml(path: Path) -> Element:
    """Parse an XML file, unless it nests too deeply or declares entities, which can be huge."""
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > DEEPEST_XML:
            raise InputError(f"{path} is nested too deeply: over {DEEPEST_XML} levels.")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse(*_: object) -> None:
        raise InputError(f"{path} declares XML entities or defaults. Remove its DOCTYPE.")

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = refuse
    try:
        parser.Parse(read_bytes(path), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}.") from error
    return builder.close()


def id_text(value: Any) -> str:
    """Return an id as text, so that 7, 7.0 and "7" are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int | str):
        raise ValueError(f"the id {reprlib.repr(value)} is neither a whole number nor text")
    return str(value)


def number(value: Any, name: str) -> float:
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError):
        pass
    raise ValueError(f"its {name} is {reprlib.repr(value)}, not a number")


def is_set(flag: Any) -> bool:
    """Read a flag that may be a boolean, a number or either of them as text."""
    return str(flag).strip().lower() not in ("none", "false", "0", "0.0", "")


def stated_class(value: Any) -> str:
    """Read a class's name. Without one, the object is unnamed."""
    return "" if value is None else str(value)


def optional_score(value: Any) -> float | None:
    """Read a score from a field that tools also leave empty, or use for something else."""
    try:
        return None if value is None or isinstance(value, bool) else number(value, "score")
    except (ValueError, OverflowError):
        return None


def image_size(height: Any, width: Any) -> Size:
    size = int(number(height, "height")), int(number(width, "width"))
    if min(size) < 1 or size[0] * size[1] > MOST_PIXELS:
        limit = MOST_PIXELS // 10**6
        raise ValueError(
            f"its size, {size[1]}x{size[0]}, is not from 1 pixel to {limit:,} megapixels"
        )
    return size


def stated_id(text: str) -> int | str:
    """Undo `id_text`."""
    return int(text) if text.isascii() and text.isdecimal() and str(int(text)) == text else text
