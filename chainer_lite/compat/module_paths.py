"""Chainer's module paths, as names for the modules that hold those things here."""

from __future__ import annotations

import importlib
import sys

_PACKAGE = __name__.partition(".")[0]

# Old path -> the module that has its names. Both are relative to the package.
_PATHS = {
    "backend": "backends",
    "backend.cuda": "backends.cuda",
    "cuda": "backends.cuda",
    "device_resident": "backends.resident",
    "function": "core.function",
    "function_node": "core.function_node",
    "initializer": "initializers.base",
    "link": "core",
    "optimizer": "optimizers",
    "reporter": "core.reporter",
    "utils.type_check": "core.type_check",
    "variable": "core",
}


def register_module_paths() -> None:
    """Make each old path work as an attribute and in an import statement."""
    for old, new in _PATHS.items():
        module = importlib.import_module(f"{_PACKAGE}.{new}")
        parent, _, name = f"{_PACKAGE}.{old}".rpartition(".")
        sys.modules[f"{parent}.{name}"] = module
        setattr(importlib.import_module(parent), name, module)
