"""When the Numba path is taken, and how its kernels are compiled and cached."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import pathlib
import sys
import types
import warnings
from collections.abc import Callable
from typing import Any

from chainer_lite.configuration import config

# Below this many elements NumPy is about as fast, and nobody should wait for a compiler.
MIN_ELEMENTS = 1 << 16


@functools.cache
def is_installed() -> bool:
    """Tell whether the extra `fast` is there, without importing it."""
    return all(importlib.util.find_spec(name) for name in ("numba", "threadpoolctl"))


def is_enabled() -> bool:
    mode = config.use_numba
    if mode not in ("auto", "never"):
        raise ValueError(f"config.use_numba must be 'auto' or 'never', not {mode!r}.")
    return mode == "auto" and is_installed()


def is_worthwhile(elements: int) -> bool:
    """Tell whether a job that touches this many elements should run a Numba kernel."""
    return elements > 0 and elements >= MIN_ELEMENTS and is_enabled() and _imports()


@functools.cache
def _imports() -> bool:
    try:
        importlib.import_module("numba")
    except ImportError as error:
        message = f"Numba is installed but cannot be imported, so only NumPy is used: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return False
    if hasattr(os, "register_at_fork"):  # or a child could inherit the lock from another thread
        lock = importlib.import_module("numba.core.compiler_lock").global_compiler_lock
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return True


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function at its first call. The result releases the GIL and is cached on disk."""
    import numba

    # NumPy's error model leaves out the tests for division by zero, which prevent vectorization.
    dispatcher: Callable[..., Any]
    try:
        dispatcher = numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # there is nowhere to write a cache
        dispatcher = numba.njit(function, nogil=True, error_model="numpy")
    return dispatcher


def compiled_from_source(source: str, name: str) -> Callable[..., Any]:
    """Compile the function `name` of a generated module."""
    # Numba caches only functions that come from a file, and finds them again by module name.
    module = types.ModuleType(f"chainer_lite_{hashlib.sha256(source.encode()).hexdigest()[:24]}")
    path = _stored(source, f"{module.__name__}.py")
    exec(compile(source, path, "exec"), vars(module))
    sys.modules[module.__name__] = module
    return compiled(getattr(module, name))


def _stored(source: str, filename: str) -> str:
    """Put the source in the user's cache folder if possible, and return its name for tracebacks."""
    try:
        cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache")
        path = cache / "chainer_lite" / "kernels" / filename
        path.parent.mkdir(parents=True, exist_ok=True)
        # Only the file's presence and age matter, so a half-written one does no harm.
        if not path.exists():
            path.write_text(source, encoding="utf-8")
    except (OSError, RuntimeError):
        return "<generated kernel>"
    return str(path)
