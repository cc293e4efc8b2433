"""What becomes of the memory that one training step frees."""

from __future__ import annotations

import ctypes
import sys

import numpy as np


def keep_freed_memory() -> None:
    """glibc gives freed memory back to the system, which faults it in again page by page.

    But it keeps twice as much as the largest block under 32 MiB that it has seen freed. So free
    one. Its pages are never touched, and glibc's own variables for this still win.
    """
    np.empty(31 << 20, np.uint8)


def release_freed_memory() -> None:
    """Make glibc give back the free pages in the middle of its heap too, which it would keep."""
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(ctypes.c_size_t(0))
