"""Finding the arrays that a function can reach, and copying it with others in their place."""

from __future__ import annotations

import collections
import contextlib
import copy
import functools
import sys
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType
from types import SimpleNamespace as Namespace
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable
from chainer_lite.support.declarations import PACKAGE

_LIBRARIES = frozenset({*sys.stdlib_module_names, "numpy", "scipy", "pandas", "matplotlib"})
_ATOMS = frozenset({int, float, complex, str, bool, type(None), np.float64})
# The objects of these modules hold the user's arrays.
_COPIED = ("numpy.polynomial.", "scipy.interpolate.", "scipy.sparse.")
_DATA = frozenset({np.ndarray, np.matrix, np.recarray, collections.deque, set})
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
_MISSING = object()

Parts = dict[Any, Any]  # what a holder refers to, by index, key or name


class Holders:
    """All that a value refers to: by closures, defaults, globals, containers and attributes."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._parts: dict[int, Parts] = {}
        self._parents: dict[int, list[int]] = collections.defaultdict(list)
        self.variables: list[Variable] = []
        self.data: list[Any] = []
        self.values: list[Any] = []
        pending = [root]
        while pending:
            value = pending.pop()
            if id(value) in self._parts:
                continue
            if isinstance(value, Variable):
                self.variables.append(value)
            elif is_data(value):
                self.data.append(value)
            self.values.append(value)
            parts = self._parts[id(value)] = _parts_of(value)
            for part in parts.values():
                if type(part) not in _ATOMS:
                    self._parents[id(part)].append(id(value))
                    pending.append(part)

    def leaves(self) -> list[Any]:
        """The values and the numbers among their parts, short of what a function's globals hold."""
        found, seen, pending = [], set[int](), [self._root]
        while pending:
            found.append(value := pending.pop())
            if type(value) not in _ATOMS and id(value) not in seen:
                seen.add(id(value))
                parts = self._parts[id(value)].items()
                is_function = type(value) is FunctionType
                pending += [x for name, x in parts if not (is_function and _is_global(name))]
        return found

    def leading_to(self, values: Iterable[Any]) -> set[int]:
        """The ids of the holders through which these values are reached."""
        found, pending = set[int](), list(map(id, values))
        while pending:
            new = set(self._parents.get(pending.pop(), ())) - found
            found |= new
            pending += new
        return found

    def copied(self, replacements: dict[int, Any], which: set[int] | None = None) -> Copy:
        """A copy of the holders in `which`, or of all, with replacements for values, by id."""
        return Copy(self._root, self._parts, replacements, which)


class Copy:
    """A value's copy, as `root`. What it has not copied, it shares."""

    def __init__(
        self, root: Any, parts: dict[int, Parts], known: dict[int, Any], which: set[int] | None
    ) -> None:
        self._parts, self._known, self._which = parts, dict(known), which
        self._mutable: list[tuple[Any, Any, Parts]] = []
        self.root = self._of(root)

    def _of(self, value: Any) -> Any:
        if (key := id(value)) in self._known:
            return self._known[key]
        parts = self._parts.get(key)
        is_holder = parts or type(value) in (list, *_DICTS)
        if parts is None or not is_holder or (self._which is not None and key not in self._which):
            return value
        if isinstance(value, tuple):
            return tuple.__new__(type(value), map(self._of, parts.values()))
        if type(value) is MethodType:
            return MethodType(*map(self._of, parts.values()))
        if type(value) is functools.partial:
            function, args, keywords = map(self._of, parts.values())
            return functools.partial(function, *args, **keywords)
        twin = self._known[key] = _shell(value, self._of)
        own = {name: self._of(part) for name, part in parts.items()}
        for name, part in own.items():
            _put(twin, name, part)
        self._mutable.append((value, twin, own))
        return twin

    def write_back(self) -> None:
        """Repeat on the originals what has been stored in the copies, such as a count of calls."""
        for original, twin, before in self._mutable:
            now = _parts_of(twin)
            for name, part in now.items():
                if part is not before.get(name, _MISSING):
                    _put(original, name, part)
            if type(original) is list:
                del original[len(now) :]
            elif type(original) in _DICTS:
                for name in before.keys() - now.keys():
                    del original[name]


def is_data(value: Any) -> bool:
    """Tell whether this is a mutable collection that `copy.copy` copies as a whole."""
    kind = type(value)
    is_table = kind.__name__ in ("Series", "DataFrame") and _package(kind.__module__) == "pandas"
    return kind in _DATA or is_table


def _parts_of(value: Any) -> Parts:
    kind = type(value)
    if kind is list or kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return dict(enumerate(value))
    if kind in _DICTS:
        return dict(value)
    if kind is FunctionType:
        parts: Parts = dict(enumerate(value.__closure__ or ()))
        parts |= {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
        scope = value.__globals__
        if is_users(scope.get("__name__")):
            parts |= {name: scope[name] for name in names_in(value.__code__) if name in scope}
        return parts
    if kind is CellType:
        with contextlib.suppress(ValueError):  # it is empty
            return {"cell_contents": value.cell_contents}
    if kind is MethodType:
        return {0: value.__func__, 1: value.__self__}
    if kind is functools.partial:
        return {0: value.func, 1: value.args, 2: value.keywords}
    if not _is_plain_class(kind):
        return {}
    slots = {name: getattr(value, name) for name in _slots_of(kind) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def _is_global(name: Any) -> bool:
    """Tell whether a part of a function is a global, and not a cell or its defaults."""
    return type(name) is str and name not in ("__defaults__", "__kwdefaults__")


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def is_users(module: Any) -> bool:
    """Tell whether the module of this name is neither ours nor a known library's."""
    return (package := _package(module)) not in _LIBRARIES and package != PACKAGE


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and the attributes that the code mentions."""
    inner = [name for x in code.co_consts if isinstance(x, CodeType) for name in names_in(x)]
    return tuple(dict.fromkeys([*code.co_names, *inner]))


def _is_plain_class(kind: Any) -> bool:
    """Tell whether an instance is no more than its attributes, and so can be copied by them."""
    module = str(kind.__module__)
    is_opaque = _package(module) in _LIBRARIES and not module.startswith(_COPIED)
    if is_opaque or issubclass(kind, Variable):
        return kind in (Namespace, np.poly1d)
    return kind.__new__ is object.__new__ and not hasattr(kind, "__del__")


def _slots_of(kind: type) -> list[str]:
    members = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values()]
    return [x.__name__ for x in members if type(x) is MemberDescriptorType]


def _shell(value: Any, copy_of: Callable[[Any], Any]) -> Any:
    kind: Any = type(value)
    if kind is FunctionType:
        cells = tuple(map(copy_of, value.__closure__ or ()))
        twin = FunctionType(value.__code__, dict(value.__globals__), value.__name__, None, cells)
        vars(twin).update(vars(value))
        return twin
    return copy.copy(value) if kind is list or kind in _DICTS else kind.__new__(kind)


def _put(holder: Any, name: Any, part: Any) -> None:
    kind = type(holder)
    if kind is list:
        holder[name : name + 1] = [part]
    elif kind in _DICTS:
        holder[name] = part
    elif kind is FunctionType and _is_global(name):
        holder.__globals__[name] = part
    elif kind is CellType or kind is FunctionType:
        if type(name) is str:  # a function has got its cells from `_shell`
            setattr(holder, name, part)
    elif type(getattr(kind, name, None)) is MemberDescriptorType:
        getattr(kind, name).__set__(holder, part)
    else:
        vars(holder)[name] = part
