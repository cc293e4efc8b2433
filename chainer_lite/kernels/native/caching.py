"""Keeping compiled code on disk."""

from __future__ import annotations

import functools
import hashlib
import os
import pathlib
import sys
import types
from collections.abc import Callable
from typing import Any

import numba

from chainer_lite.kernels.native.instructions import Compiled
from chainer_lite.kernels.native.vectors import VECTOR_BYTES


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@functools.cache
def _version() -> str:
    """Numba notices a change in a kernel's own file, but not in the helpers that it calls."""
    helpers = sorted(pathlib.Path(__file__).parent.glob("*.py"))
    return _digest(repr([VECTOR_BYTES, *[path.read_bytes() for path in helpers]]))[:8]


def _cached(decorator: Callable[..., Any], function: Any, owner: Any, **constants: Any) -> Any:
    name = f"{owner.__name__}_{_version()}"
    code = function.__code__.replace(
        co_filename=owner.__code__.co_filename, co_name=name, co_qualname=name
    )
    twin = types.FunctionType(code, function.__globals__ | constants)
    twin.__module__ = owner.__module__
    try:
        return decorator(cache=True, error_model="numpy")(twin)
    except RuntimeError:  # there is nowhere to write a cache
        return decorator(error_model="numpy")(twin)


def cached_beside(function: Any, owner: Any, **constants: Any) -> Compiled:
    """Compile a copy of `function`, with some globals replaced, under the name and file of `owner`.

    The result releases Python's lock while it runs.
    """
    decorator = functools.partial(numba.njit, nogil=True, no_cfunc_wrapper=True)
    dispatcher: Compiled = _cached(decorator, function, owner, **constants)
    return dispatcher


def cached_c_function(function: Any, signature: Any) -> Any:
    """Compile a function that other kernels call through its `address`."""
    return _cached(functools.partial(numba.cfunc, signature), function, function)


def function_from_source(source: str, name: str) -> Callable[..., Any]:
    """Return the function `name` of a generated module, such that Numba can cache it."""
    # Numba caches only functions that come from a file, and finds them again by module name.
    module = types.ModuleType(f"chainer_lite_{_digest(source)}")
    path = _stored(source, f"{module.__name__}.py")
    exec(compile(source, path, "exec"), vars(module))
    sys.modules[module.__name__] = module
    function: Callable[..., Any] = getattr(module, name)
    return function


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
