"""Allocator tuning for tensors whose shapes change with every photo."""

import ctypes
import os
import platform

KERNELS = 512
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_is_tuned = False


def tune_for_images() -> None:
    """Set the process's kernel cache and allocator, unless its environment already does.

    Only the command calls this. The library leaves its host's settings alone.
    """
    global _is_tuned
    # oneDNN keeps a kernel for each of the last 1024 shapes. Those of many photos fill 500 MB.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KERNELS))
    # glibc would return each image's memory to the system, and fault it in again for the next.
    if _glibc and not any(name.startswith("MALLOC_") for name in os.environ):
        _glibc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        _glibc.mallopt(M_TRIM_THRESHOLD, 2**30)
        _is_tuned = True


def keeps_freed_memory() -> bool:
    """Tell whether the allocator reuses large blocks, so that libraries need no pools."""
    return _is_tuned


def trim_heap() -> None:
    """Return the holes in glibc's heap to the system. They grow by about 3 MB an image."""
    if _glibc:
        _glibc.malloc_trim(0)
