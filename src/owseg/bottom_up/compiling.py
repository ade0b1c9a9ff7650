"""Compiling the loops of the part algorithms."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from numba import njit

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compile a function at its first call, and keep the machine code on disk where possible."""
    try:
        return njit(cache=True)(function)
    except RuntimeError:  # Neither the installation nor the home folder can be written to.
        return njit()(function)
