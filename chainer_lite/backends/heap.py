"""What becomes of the memory that one training step frees."""

from __future__ import annotations

import ctypes
import os
import sys

import numpy as np

_LARGEST_BLOCK = 31 << 20
_M_TRIM_THRESHOLD, _MOST_THRESHOLD = -1, (1 << 31) - 1  # of `mallopt`, which takes C's int

_kept_bytes = 2 * _LARGEST_BLOCK


def keep_freed_memory() -> None:
    """glibc gives freed memory back to the system, which faults it in again page by page.

    But it keeps twice as much as the largest block under 32 MiB that it has seen freed. So free
    one. Its pages are never touched, and glibc's own variables for this still win.
    """
    np.empty(_LARGEST_BLOCK, np.uint8)


def keep_room_for(sizes: list[int]) -> None:
    """Make glibc also keep the bytes of these gradients, which each step frees and takes again."""
    global _kept_bytes
    total = sum([size for size in sizes if size <= _LARGEST_BLOCK])  # others are mapped apart
    wanted = min(2 * _LARGEST_BLOCK + total, _MOST_THRESHOLD)
    if total > _LARGEST_BLOCK and wanted > _kept_bytes and not _is_tuned_by_user():
        _kept_bytes = wanted
        _call_glibc("mallopt", _M_TRIM_THRESHOLD, wanted)


def release_freed_memory() -> None:
    """Make glibc give back the free pages in the middle of its heap too, which it would keep."""
    _call_glibc("malloc_trim", ctypes.c_size_t(0))


def _is_tuned_by_user() -> bool:
    tunables = os.environ.get("GLIBC_TUNABLES", "").upper()
    names = "TRIM_THRESHOLD", "MMAP_THRESHOLD"
    return any(name in tunables or f"MALLOC_{name}_" in os.environ for name in names)


def _call_glibc(name: str, *arguments: object) -> None:
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), name):
        getattr(library, name)(*arguments)
