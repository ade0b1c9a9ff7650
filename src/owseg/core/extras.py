"""The optional parts of an installation, and the refusal of work that needs a missing one."""

import shlex
import sys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from owseg.core.errors import UsageError

EXTRAS = {
    "geo": ("rasterio",),
    "plot": ("matplotlib",),
    "train": ("torch", "torchvision", "timm", "numba", "scipy", "tomli_w", "matplotlib"),
    "video": ("av", "cv2"),
}
"""The modules by which each extra of pyproject.toml is known to be there."""


def is_installed(extra: str, modules: Sequence[str] = ()) -> bool:
    """Tell, without importing anything, whether an extra or the given `modules` of it are there."""
    return all(map(find_spec, modules or EXTRAS[extra]))


def require(extra: str, purpose: str, modules: Sequence[str] = ()) -> None:
    """Refuse to go on without an extra. Call this before importing what needs it.

    Args:
        purpose: what needs it, as the subject of a sentence: "Training".
        modules: those that the purpose needs, if it is not the whole extra.
    """
    if not is_installed(extra, modules):
        if extra == "video" and find_spec("cv2"):
            extra = "av"  # The whole extra would overwrite the user's own build of OpenCV.
        # This Python's own pip finds owseg installed and adds only the extra, from any folder.
        raise UsageError(f'{purpose} needs the {extra} extra: {_pip()} install "owseg[{extra}]"')


@cache
def warn_if_overwritten(ours: str, theirs: str) -> None:
    """Give the repair if a package that we require has overwritten another build of itself.

    pip does not know that two such packages hold the same files.
    """
    from importlib.metadata import distributions

    from owseg.core.progress import log

    files = (file for each in distributions(name=theirs) for file in each.files or ())
    recorded = ((Path(file.locate()), file.size) for file in files if file.size)
    is_changed = any(path.is_file() and path.stat().st_size != size for path, size in recorded)
    if is_changed and any(distributions(name=ours)):
        log.warning(
            f"Installing {ours} has overwritten {theirs}, which owseg can use too. To restore it:\n"
            f"{_pip()} uninstall -y {ours} {theirs}; {_pip()} install {theirs}"
        )


def _pip() -> str:
    python = shlex.quote(sys.executable) if sys.platform != "win32" else f'"{sys.executable}"'
    return f"{python} -m pip"
