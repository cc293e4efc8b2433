"""The versions and devices in use."""

from __future__ import annotations

import platform
import sys
from typing import TextIO

from chainer_lite.backends.cupy_loader import load_cupy, why_no_gpu
from chainer_lite.kernels import jit
from chainer_lite.kernels.threads import thread_count
from chainer_lite.version import __version__


def print_runtime_info(out: TextIO | None = None) -> None:
    """Print versions, and whether the Numba and CuPy paths are on, for a bug report."""
    from importlib.metadata import version  # slow to import

    if jit.is_enabled():
        numba = f"{version('numba')}, {thread_count()} threads"
    else:
        numba = "off (config.use_numba)" if jit.is_installed() else "off (needs the extra `fast`)"
    facts = {
        "Platform": platform.platform(),
        "Python": platform.python_version(),
        "chainer_lite": __version__,
        "NumPy": version("numpy"),
        "Numba": numba,
        "CuPy": why_no_gpu() or load_cupy().__version__,
    }
    for name, fact in facts.items():
        print(f"{name}: {fact}", file=out or sys.stdout)
