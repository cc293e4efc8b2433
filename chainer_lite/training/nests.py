"""Saving a nest: numbers, text, arrays and Variables, alone or in tuples, lists and dicts."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from chainer_lite.autograd.variable import Variable, as_array
from chainer_lite.backends.arrays import is_array, to_host
from chainer_lite.backends.devices import Device
from chainer_lite.model.parameter import Parameter
from chainer_lite.model.serializer import AbstractSerializer, optional

MISSING: Any = object()

_MAX_LEAVES = 256  # more are a history or a cache, rather than a state
_CONTAINERS = {"tuple": tuple, "list": list}


def is_scalar(value: Any) -> bool:
    is_pythons = value is None or type(value) in (bool, int, float, str)
    return is_pythons or issubclass(type(value), np.bool_ | np.integer | np.floating)


def leaves(nest: Any) -> list[Any] | None:
    """The leaves of a nest, or None if it is no nest or too large a one."""
    found, parts = [], [nest]
    for part in parts:
        kind = type(part)
        if kind in (tuple, list, dict):
            if len(parts) + len(part) > _MAX_LEAVES:
                return None
            if kind is dict and not all(type(key) in (str, int) for key in part):
                return None
            parts += part.values() if kind is dict else part
        elif is_scalar(part) or _is_tensor(part):
            found.append(part)
        else:
            return None
    return found


def _is_tensor(value: Any) -> bool:
    array = as_array(value) if issubclass(type(value), Variable) else value
    return is_array(array) and not array.dtype.hasobject


def checksum(nest: Any) -> str:
    """Equal for equal nests, in any process."""
    if leaves(nest) is None:
        return ""
    if is_scalar(nest):
        return repr(nest)
    if type(nest) is dict:
        parts = [(key, checksum(value)) for key, value in nest.items()]
    elif type(nest) in (tuple, list):
        parts = [(None, checksum(value)) for value in nest]
    else:
        array = to_host(as_array(nest))
        contents = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        parts = [((array.shape, str(array.dtype)), str(contents))]
    return hashlib.sha256(repr((type(nest).__name__, parts)).encode()).hexdigest()[:16]


class _Loaded:
    """An array that has not been sent to its owner's device yet."""

    def __init__(self, array: Any, is_variable: bool) -> None:
        self.array, self.is_variable = array, is_variable


def sent(nest: Any, device: Device) -> Any:
    """What `NestStore.load` gave, with the arrays that were on a link's device on this one."""
    if type(nest) is _Loaded:
        return Variable(device.send(nest.array)) if nest.is_variable else device.send(nest.array)
    if type(nest) is dict:
        return {key: sent(value, device) for key, value in nest.items()}
    return type(nest)(sent(x, device) for x in nest) if type(nest) in (tuple, list) else nest


class NestStore:
    """Keeps arrays under `<folder>/<number>`, and describes a nest as a form that JSON can hold.

    The form of a Variable is its key, and that of one of `params` is its path there.
    """

    def __init__(
        self, serializer: AbstractSerializer, folder: str, params: Mapping[str, Parameter]
    ) -> None:
        self._serializer, self._folder, self._params = serializer, folder, params
        self._paths = {id(param): path for path, param in params.items()}
        self._count = 0

    def save(self, nest: Any) -> Any:
        if id(nest) in self._paths:
            return self._paths[id(nest)]
        if isinstance(nest, np.generic):
            return ["scalar", nest.item(), nest.dtype.name]
        if is_scalar(nest):
            return ["text", nest] if type(nest) is str else nest
        if type(nest) is dict:
            return ["dict", *([key, self.save(value)] for key, value in nest.items())]
        if type(nest) in (tuple, list):
            return [type(nest).__name__, *map(self.save, nest)]
        self._serializer(key := f"{self._folder}/{self._count}", array := as_array(nest))
        self._count += 1
        if isinstance(nest, Variable):
            return key
        return ["host" if isinstance(array, np.ndarray) else "device", key, array.dtype.name]

    def load(self, form: Any, translate: Callable[[str], str]) -> Any:
        """The nest, to be passed to `sent`, or MISSING if the file lacks a part of it."""
        try:
            return self._load(form, translate)
        except KeyError:
            return MISSING

    def _load(self, form: Any, translate: Callable[[str], str]) -> Any:
        if type(form) is str:
            param = self._params.get(translate(form))
            return _Loaded(self._array(form), True) if param is None else param
        if type(form) is not list:
            return form
        kind, *rest = form
        if kind == "dict":
            return {key: self._load(value, translate) for key, value in rest}
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](self._load(value, translate) for value in rest)
        if kind in ("host", "device"):
            array = self._array(rest[0]).astype(rest[1], copy=False)  # a file has no bfloat16
            return array if kind == "host" else _Loaded(array, False)
        return np.dtype(rest[1]).type(rest[0]) if kind == "scalar" else rest[0]

    def _array(self, key: str) -> Any:
        if (stored := optional(self._serializer, key, None)) is None:
            raise KeyError(key)
        return np.array(to_host(as_array(stored)))
