"""Digests of everything that decides a kernel's machine code, which are the keys of the cache.

A function is described as it is in memory, since its file may have changed after the import. That
cannot work for the types and instructions in this folder, which reach a kernel through Numba's
registries. They are described by the folder's source, as long as that is what was imported.
"""

from __future__ import annotations

import functools
import hashlib
import os
import pathlib
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.extending import is_jitted

_PACKAGE, _FOLDER = __name__.rpartition(".")[0], pathlib.Path(__file__).parent
_LITERALS = (type(None), type(...), int, float, complex, str, bytes, slice, np.generic, np.dtype)
# Their versions are part of each key, so a name says which code is meant.
_LIBRARIES = {"builtins", "math", "numba", "numpy"}
_SETTING_WITH_NO_EFFECT_ON_CODE = re.compile("CACHE|CUDA|THREAD")


def digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()[:32]


def _file_stamps() -> dict[str, tuple[int, int, int]]:
    try:
        with os.scandir(_FOLDER) as entries:
            files = {entry.name: entry.stat() for entry in entries if entry.name.endswith(".py")}
    except OSError:  # the package is in an archive, or was uninstalled
        return {}
    return {name: (s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in files.items()}


_STAMPS_AT_IMPORT = _file_stamps()


@functools.cache
def _source_digest() -> str:
    return digest([(_FOLDER / name).read_text("utf-8") for name in sorted(_STAMPS_AT_IMPORT)])


def of_toolchain(*target: object) -> str | None:
    """The digest of this folder, the libraries and Numba's settings. None if it cannot be known."""
    try:
        source = _source_digest()
    except OSError:
        return None
    if not _STAMPS_AT_IMPORT or _file_stamps() != _STAMPS_AT_IMPORT:
        return None
    settings = [
        (name, value)
        for name, value in sorted(vars(numba.config).items())
        if name.isupper() and not _SETTING_WITH_NO_EFFECT_ON_CODE.search(name)
    ]
    versions = [sys.version, *[library.__version__ for library in (numba, llvmlite, np)]]
    return digest([source, versions, settings, target])


def of_function(function: Any) -> str:
    """The digest of a function's bytecode, and that of every function and constant that it uses."""
    return digest(_describe(function, {}))


def _describe(value: Any, seen: dict[int, int]) -> object:
    """Return something whose `repr` is the same in every process, and differs if the value does."""
    if isinstance(value, _LITERALS):
        return value
    if isinstance(value, tuple):
        return type(value).__name__, [_describe(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return "set", sorted(repr(_describe(item, seen)) for item in value)
    if isinstance(value, dict):
        return {name: _describe(value[name], seen) for name in sorted(value)}
    if isinstance(value, types.CodeType):
        names = value.co_argcount, value.co_varnames, value.co_freevars, value.co_names
        return value.co_code, value.co_exceptiontable, names, _describe(value.co_consts, seen)
    if name := _known_name(value):
        return name
    if isinstance(value, type) and issubclass(value, tuple):
        return value.__name__, value._fields  # type: ignore[attr-defined]
    if hasattr(value, "subroutine"):
        return _describe(value.subroutine, seen)
    if is_jitted(value):
        return _describe(value.targetoptions, seen), _describe(value.py_func, seen)
    if isinstance(value, types.FunctionType):
        if id(value) in seen:
            return "function", seen[id(value)]
        seen[id(value)] = len(seen)
        code, scope = value.__code__, value.__globals__
        used = {name: scope[name] for name in _names_in(code) if name in scope}
        cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
        return _describe((code, used, cells, value.__defaults__), seen)
    raise TypeError(f"A kernel uses {value!r}, in which the kernel cache could not see a change.")


def _known_name(value: Any) -> tuple[str, ...] | None:
    """The name of something that the toolchain's digest covers."""
    if isinstance(value, types.ModuleType):
        return (value.__name__,) if value.__name__.partition(".")[0] in _LIBRARIES else None
    module = getattr(value, "__module__", None) or type(value).__module__
    if module.startswith(f"{_PACKAGE}.") or module.partition(".")[0] in _LIBRARIES:
        for name, member in vars(sys.modules[module]).items():
            if member is value:
                return module, name
    return None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
