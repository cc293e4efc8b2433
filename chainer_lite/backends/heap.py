"""Keeping the memory that one training step frees for the next."""

from __future__ import annotations

import numpy as np


def keep_freed_memory() -> None:
    """glibc gives freed memory back to the system, which faults it in again page by page.

    But it keeps twice as much as the largest block under 32 MiB that it has seen freed. So free
    one. Its pages are never touched, and glibc's own variables for this still win.
    """
    np.empty(31 << 20, np.uint8)
