"""Listing the files in a folder that a user means by it."""

import errno
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import Path, PurePosixPath

from owseg.core.storage.layout import MARKER, OVERLAYS, PAGE, PAGE_FILES, STATE
from owseg.core.storage.output import read_hashes

NUMBER = re.compile(r"([-+]?)((?<!\d\.)\d+\.\d+(?!\.?\d)|(?<!\d,)\d+,\d+(?![.,]?\d)|\d+)", re.ASCII)
"""A number with or without decimals, after any sign or hyphen.

In a date such as 2024.1.10, each part is a whole number.
"""


def files_under(
    folder: Path, on_error: Callable[[OSError], None] | None = None, with_moved: bool = False
) -> list[Path]:
    """List a folder's files at any depth, without hidden ones or owseg's output within it.

    Links are followed, and each folder is visited once.

    Args:
        on_error: called for each folder that cannot be read, or whose link is broken.
        with_moved: whether to enter a folder of ours that a user has moved out and renamed.
    """

    def is_wanted(each: Path) -> bool:
        return not is_passed_over(each) or (with_moved and _is_moved_out(each))

    found, visited = [], set()
    for here, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := Path(here).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_wanted(Path(here, name)))
        found += [Path(here, name) for name in sorted(files) if not name.startswith(".")]
        # A broken link is listed as a file. One without a suffix most likely led to a folder.
        for path in (Path(here, name) for name in files if "." not in name):
            if on_error and path.is_symlink() and not path.exists():
                cause = f"it is a link to {path.readlink()}, which does not exist"
                on_error(OSError(errno.ENOENT, cause, str(path)))
    return found


def naturally_sorted(names: list[str]) -> list[str]:
    """Sort file names by the numbers in them, so that 2.png comes before 10.png."""
    stems = {name: name.removesuffix(PurePosixPath(name).suffix) for name in names}
    parts = {name: NUMBER.split(stem) for name, stem in stems.items()}
    numbers = {name: [each.replace(",", ".") for each in own[2::3]] for name, own in parts.items()}
    # In take1.9 and take1.10 the point is a separator: times end in 0 only if all are padded.
    counts = Counter(number for own in numbers.values() for number in set(own))
    varying = (number for number, count in counts.items() if count < len(parts))
    tails = {number.partition(".")[2] for number in varying} - {"", "0"}
    is_counter = len(set(map(len, tails))) > 1 and any(tail.endswith("0") for tail in tails)
    signed = _signed_prefixes(stems.values())

    def key(name: str) -> list[str | list[Decimal]]:
        stem, texts = stems[name], parts[name][::3]
        pieces: list[str | list[Decimal]] = []
        for match, text, number in zip(NUMBER.finditer(stem), texts, numbers[name], strict=False):
            is_hyphen = match[1] == "-" and stem[: match.start()] not in signed
            sign = "" if is_hyphen else match[1]
            values = number.split(".") if is_counter else [number]
            pieces += [text + "-" if is_hyphen else text, [Decimal(sign + each) for each in values]]
        return [*pieces, texts[-1]]

    return sorted(names, key=key)


def _signed_prefixes(stems: Iterable[str]) -> set[str]:
    """Return the texts after which a minus is a sign, since the numbers there pass through zero.

    That is so in t-2, t-1 and t0, and not in frame-1, frame-2 and frame3.
    """
    negative: dict[str, list[float]] = defaultdict(list)
    others: dict[str, list[float]] = defaultdict(list)
    for stem in stems:
        for match in NUMBER.finditer(stem):
            side = negative if match[1] == "-" else others
            side[stem[: match.start()]].append(float(match[2].replace(",", ".")))
    return {text for text in negative.keys() & others if min(others[text]) <= min(negative[text])}


def is_passed_over(folder: Path) -> bool:
    """Return whether a folder is hidden, or was filled by an earlier call of owseg."""
    if folder.name.startswith(".") or folder.name == "__MACOSX" or _is_marked(folder):
        return True
    if folder.name != OVERLAYS:
        return False
    if written := read_hashes(folder.parent):
        return any(name.startswith(f"{OVERLAYS}/") for name in written)
    return _is_marked(folder.parent / PAGE_FILES)  # Earlier releases recorded nothing else.


def _is_moved_out(folder: Path) -> bool:
    # Earlier releases of `convert` left no sign beside the folder, so its name must tell.
    if folder.name.startswith(".") or folder.name == "labelme" or not _is_marked(folder):
        return False
    return not any((folder.parent / name).exists() for name in (STATE, PAGE))


def _is_marked(folder: Path) -> bool:
    return os.path.exists(folder / MARKER)  # noqa: PTH110  (It never raises.)
