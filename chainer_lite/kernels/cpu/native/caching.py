"""Keeping compiled code on disk, in one file for each kernel, signature and toolchain.

A file starts with a checksum of its key and its code. So it is either exactly what was asked for,
or it is compiled again, whatever other processes or a power cut have done to the folder. Numba's
own cache cannot promise that: it numbers its files without a lock, and checks none of them.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pathlib
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from chainer_lite.kernels.cpu.jit import cache_folder
from chainer_lite.kernels.cpu.native import fingerprints
from chainer_lite.kernels.cpu.native.target import VECTOR_BYTES
from chainer_lite.support import generated

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def _checksum(path: pathlib.Path, code: bytes) -> bytes:
    return hashlib.sha256(f"{path.parent.name}/{path.name}".encode() + code).digest()


def _read(path: pathlib.Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    code = content[_CHECKSUM_BYTES:]
    return code if content[:_CHECKSUM_BYTES] == _checksum(path, code) else None


def _write(path: pathlib.Path, code: bytes) -> None:
    draft = path.with_suffix(f".{os.urandom(8).hex()}.draft")
    with contextlib.suppress(OSError):  # a full or read-only disk only stops the caching
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(_checksum(path, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@functools.cache
def _announce_compiling(is_kept: bool) -> None:
    """Explain the wait once, if someone is watching."""
    if sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty():
        later = " They are cached, so later runs start faster." if is_kept else ""
        print(f"chainer_lite: compiling CPU kernels.{later}", file=sys.stderr, flush=True)


class _KernelCache(NullCache):  # type: ignore[misc]
    """What Numba asks for a function's code before it compiles, and gives the code afterwards."""

    def __init__(self, function: Any) -> None:
        self._function = function

    def _path(self, signature: Any, codegen: Any) -> pathlib.Path | None:
        folder = cache_folder()
        toolchain = fingerprints.of_toolchain(codegen.magic_tuple(), VECTOR_BYTES)
        if folder is None or toolchain is None:
            return None
        function = self._function
        key = function.__module__, fingerprints.of_function(function), str(signature)
        return folder / toolchain / f"{function.__name__}-{fingerprints.digest(key)}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context.codegen())
        if path is None or (code := _read(path)) is None:
            _announce_compiling(is_kept=path is not None)
            return None
        # Not `context.refresh()`, which imports all that Numba needs to compile, SciPy included.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        path = self._path(signature, result.codegen)
        # Dynamic globals are addresses, which mean nothing to another process.
        if path is not None and not result.library.has_dynamic_globals:
            _write(path, serialize.dumps(result._reduce()))


def cached_kernel(function: Any, owner: Any, **constants: Any) -> Any:
    """Compile a copy of `function`, with some globals replaced, under the name of `owner`.

    The result releases Python's lock while it runs.
    """
    # The linker tells kernels apart by their names, also those that different processes compiled.
    name = f"{owner.__name__}_kernel"
    code = function.__code__.replace(co_name=name, co_qualname=name)
    twin = types.FunctionType(code, function.__globals__ | constants)
    twin.__module__ = owner.__module__
    dispatcher = numba.njit(twin, nogil=True, no_cfunc_wrapper=True, error_model="numpy")
    dispatcher._cache = _KernelCache(twin)
    return dispatcher


def cached_c_function(function: Any, signature: Any) -> Any:
    """Compile a function that other kernels call through its `address`."""
    kinds = signature.args, signature.return_type
    callback: Any = CFunc(function, kinds, locals={}, options={"error_model": "numpy"})
    callback._cache = _KernelCache(function)
    callback.compile()
    return callback


def function_from_source(source: str, name: str, /, **names: Any) -> Callable[..., Any]:
    """Run the source of a generated module with some globals, and return its function `name`."""
    # Cached code finds its module again by name.
    module = types.ModuleType(f"chainer_lite_{fingerprints.digest(source)}")
    vars(module).update(names)
    generated.execute(source, f"kernel {name}", vars(module))
    sys.modules[module.__name__] = module
    function: Callable[..., Any] = getattr(module, name)
    return function
