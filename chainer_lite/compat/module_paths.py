"""Making Chainer's module paths work under our own name, each when it is first used."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from chainer_lite.compat.old_members import add_old_members
from chainer_lite.compat.old_paths import EXTRA_NAMES, PACKAGE, SAME_MODULE, sources_of
from chainer_lite.compat.pickles import home_of, is_pickled_path, present_name


def ours(path: str) -> ModuleType:
    return importlib.import_module(f"{PACKAGE}.{path}".rstrip("."))


def is_old_path(path: str) -> bool:
    return path in SAME_MODULE or sources_of(path) is not None


class Redirect(Loader):
    """Makes an import give a module that has another name."""

    def __init__(self, path: str) -> None:
        self._path = path

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = ours(self._path)


class _Extend(Loader):
    """Loads our own module at an old path, if there is one, and then adds the old names."""

    def __init__(self, own_loader: Loader | None) -> None:
        self._own_loader = own_loader

    def exec_module(self, module: ModuleType) -> None:
        if self._own_loader is not None and module.__spec__ is not None:
            module.__loader__ = module.__spec__.loader = self._own_loader
            self._own_loader.exec_module(module)
        _extend_loaded_modules(module.__name__)


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, _, old = fullname.partition(".")
        if top != PACKAGE or not old or not (is_old_path(old) or is_pickled_path(old)):
            return None
        if old in SAME_MODULE:
            return ModuleSpec(fullname, Redirect(SAME_MODULE[old]))
        if (own := PathFinder.find_spec(fullname, path)) is None or own.loader is None:
            return ModuleSpec(fullname, _Extend(None), is_package=True)
        own.loader = _Extend(own.loader)
        return own


class _OldNames:
    """The `__getattr__` of a module at an old path."""

    def __init__(self, module: ModuleType) -> None:
        self._name = module.__name__
        self._path = self._name.partition(".")[2]
        self._own_getattr = vars(module).get("__getattr__")

    def __call__(self, name: str) -> Any:
        if self._own_getattr is not None:
            with contextlib.suppress(AttributeError):
                return self._own_getattr(name)
        if (home := home_of(self._path, name)) is not None:
            return getattr(ours(home), present_name(self._path, name))
        if is_old_path(child := f"{self._path}.{name}".lstrip(".")):
            return ours(child)
        if name == "__all__" and (names := self._star_names()):
            return names
        sources = [] if name.startswith("_") else sources_of(self._path) or []
        if name in EXTRA_NAMES.get(self._path, "").split():
            sources = ["compat.left_out", "compat.old_names", "compat.static"]
        for source in sources:
            with contextlib.suppress(AttributeError):
                return getattr(ours(source), name)
        raise AttributeError(f"module {self._name!r} has no attribute {name!r}")

    def _star_names(self) -> list[str]:
        sources = sources_of(self._path) or []
        names = EXTRA_NAMES.get(self._path, "").split()
        for module in map(ours, [*sources, self._path] if sources else []):
            names += vars(module).get("__all__", vars(module))
        return [name for name in names if not name.startswith("_")]


def _extend_loaded_modules(package: str) -> None:
    for name, module in list(sys.modules.items()):
        is_inside = name == package or name.startswith(f"{package}.")
        path = name.partition(".")[2]
        if is_inside and module.__name__ == name and (is_old_path(path) or is_pickled_path(path)):
            add_old_members(module)
            if not isinstance(vars(module).get("__getattr__"), _OldNames):
                vars(module)["__getattr__"] = _OldNames(module)


def register_module_paths() -> None:
    """Make each old path work as an attribute and in an import statement."""
    sys.meta_path.insert(0, _Finder())
    _extend_loaded_modules(PACKAGE)
