"""When the Numba path is taken, and where its kernels are kept."""

from __future__ import annotations

import functools
import importlib.util
import os
import pathlib
import sys
import warnings
from collections.abc import Callable
from typing import Any

from chainer_lite.backends.dtypes import FLOAT32, FLOAT64, DType, working_dtype
from chainer_lite.configuration import current_settings

# Below this many elements NumPy is about as fast, and nobody should wait for a compiler.
MIN_ELEMENTS = 1 << 14
# Apple's BLAS has a matrix unit that compiled loops cannot reach.
PREFERS_BLAS = sys.platform == "darwin"


@functools.cache
def is_installed() -> bool:
    """Tell whether the extra `fast` is there, without importing it."""
    return importlib.util.find_spec("numba") is not None


def is_enabled() -> bool:
    mode = current_settings().use_numba
    if mode not in ("auto", "never"):
        raise ValueError(f"config.use_numba must be 'auto' or 'never', not {mode!r}.")
    return mode == "auto" and is_installed()


def is_usable() -> bool:
    return is_enabled() and _imports()


def is_worthwhile(elements: int, dtype: DType) -> bool:
    """Tell whether a job that touches this many elements should run a Numba kernel."""
    if elements < MIN_ELEMENTS or not elements:
        return False
    is_native = dtype is FLOAT32 or working_dtype(dtype) in (FLOAT32, FLOAT64)
    return is_native and is_enabled() and _imports()


def back_end(package: str, name: str) -> Callable[[], Any]:
    """A function that returns a module of planners. Its first call imports that, and so Numba."""
    return functools.cache(lambda: importlib.import_module(f".{name}", package))


def cache_folder() -> pathlib.Path | None:
    """Return the folder for compiled kernels, which may not exist yet. None if there is no home."""
    root = importlib.import_module("numba").config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME")
    try:
        return pathlib.Path(root or pathlib.Path.home() / ".cache", "chainer_lite", "kernels")
    except RuntimeError:
        return None


@functools.cache
def _imports() -> bool:
    try:
        numba = importlib.import_module("numba")
    except ImportError as error:
        message = f"Numba is installed but cannot be imported, so only NumPy is used: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return False
    if numba.config.DISABLE_JIT:
        return False
    if hasattr(os, "register_at_fork"):  # or a child could inherit the lock from another thread
        lock = importlib.import_module("numba.core.compiler_lock").global_compiler_lock
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return True
