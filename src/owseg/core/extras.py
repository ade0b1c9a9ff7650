"""The optional parts of an installation, and the refusal of work that needs a missing one."""

import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from owseg.core.errors import UsageError

EXTRAS = {
    "train": ("torch", "torchvision", "timm", "numba", "scipy", "tomli_w"),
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
        # This Python's own pip finds owseg installed and adds only the extra, from any folder.
        python = shlex.quote(sys.executable) if sys.platform != "win32" else f'"{sys.executable}"'
        raise UsageError(
            f'{purpose} needs the {extra} extra: {python} -m pip install "owseg[{extra}]"'
        )
