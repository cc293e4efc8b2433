"""Modules that mirror NumPy's and SciPy's: the same names, with each function wrapped."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import inspect
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from chainer_lite.numpy._functions import mirrored
from chainer_lite.support.declarations import PACKAGE

__capture__ = "trusted"

_PREFIX = f"{PACKAGE}."
_LIBRARIES = ("numpy", "scipy")


def mirror(namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of a module that mirrors the library's of the same path.

    What the module defines itself comes first. Classes and constants are the library's own.
    """
    own_name = namespace["__name__"]
    original = importlib.import_module(own_name.removeprefix(_PREFIX))

    def get_attribute(name: str) -> Any:
        value = getattr(original, name)
        if name.startswith("_"):
            return value
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _LIBRARIES:
            value = importlib.import_module(_PREFIX + value.__name__)
        elif _is_function(value):
            value = mirrored(value)
            value.__module__, value.__qualname__ = own_name, name  # so that it can be pickled
        namespace[name] = value
        return value

    return get_attribute, lambda: dir(original)


def _is_function(value: object) -> bool:
    return inspect.isroutine(value) or isinstance(value, np.ufunc | type(np.sum))


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes the mirror of any submodule for which we have no file."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        original = name.removeprefix(_PREFIX)
        if original == name or original.partition(".")[0] not in _LIBRARIES:
            return None
        exists = original in sys.modules or importlib.util.find_spec(original) is not None
        return ModuleSpec(name, self, is_package=True) if exists else None

    def exec_module(self, module: ModuleType) -> None:
        namespace = vars(module)
        namespace["__getattr__"], namespace["__dir__"] = mirror(namespace)


sys.meta_path.append(_Finder())
