"""The record of one run of a model: the calls whose results depend on its inputs."""

from __future__ import annotations

import dataclasses
import hashlib
import operator
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from chainer_lite.backends.arrays import Array, Shape, to_host
from chainer_lite.backends.dtypes import DType
from chainer_lite.onnx.errors import ExportError
from chainer_lite.support.declarations import PACKAGE
from chainer_lite.support.identities import Identities
from chainer_lite.tracing.lines import Role, current_line, is_asked_by_users_code, role_of

_GO_BETWEENS = f"{PACKAGE}.numpy.", f"{PACKAGE}.tracing."


@dataclasses.dataclass(eq=False)
class Value:
    """An array that depends on the inputs. Without `has_data`, only their sizes matter."""

    shape: Shape
    dtype: DType
    has_data: bool = True
    is_python_number: bool = False  # as a length is, which takes the dtype of any array beside it
    numbers: Any = None  # those of a single size, or of an array like `np.array(x.shape)`


@dataclasses.dataclass(eq=False)
class Constant:
    """An array that does not depend on the inputs' numbers. Equal arrays are one Constant."""

    array: Array
    name: str | None = None


@dataclasses.dataclass(eq=False)
class Number:
    """A value that was computed from sizes, and was passed on as a Python number."""

    value: Value
    number: Any


Stack = tuple[tuple[CodeType, int], ...]  # each frame's code and line, from the innermost


class Place(NamedTuple):
    """Where a call was made."""

    stack: Stack
    line: str  # the user's, for messages


@dataclasses.dataclass(eq=False)
class Call:
    """An op, a kernel or a NumPy routine. `key` is its class or function, and finds its converter.

    The arguments have a Value or a Constant in place of each array. The first of an op is a dict of
    its attributes. `numbers` are those that the function which made the call was given.
    """

    key: Any
    label: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: tuple[Any, ...]
    place: Place
    numbers: tuple[Any, ...] = ()

    @property
    def is_elementwise(self) -> bool:
        is_operator = getattr(self.key, "__module__", "") == operator.add.__module__
        is_other = self.key in (operator.getitem, operator.matmul, np.matmul)
        return (is_operator or isinstance(self.key, np.ufunc)) and not is_other


@dataclasses.dataclass
class Tape:
    """One run. `sizes` has the length of each named axis."""

    sizes: dict[str, int]
    inputs: list[Value] = dataclasses.field(default_factory=list)
    calls: list[Call] = dataclasses.field(default_factory=list)
    outputs: list[Value | Constant] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        return " and ".join(f"{name}={size}" for name, size in self.sizes.items())


def frames_inside(boundary: FrameType) -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not boundary:
        yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    return role_of(frame.f_globals) is Role.USER


def is_asked_by_user(giver: FrameType) -> bool:
    """Tell whether a result goes to users' code, directly or through `chainer_lite.numpy`."""
    frame: FrameType | None = giver
    while frame is not None and not is_asked_by_users_code(frame):
        frame = frame.f_back
        while frame is not None and role_of(frame.f_globals) is Role.ARRAYS:
            frame = frame.f_back
        module = frame.f_globals.get("__name__", "") if frame else ""
        if not module.startswith(_GO_BETWEENS):
            return False
    return frame is not None


def place_inside(boundary: FrameType) -> Place:
    stack = tuple([(frame.f_code, frame.f_lineno) for frame in frames_inside(boundary)])
    return Place(stack, current_line(boundary))


def _key(array: Array) -> tuple[Any, ...]:
    memory = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return array.shape, array.dtype, hashlib.sha256(memory.data).digest()


class Constants:
    """The constants of all the runs. Parameters are not copied, and are read only once."""

    def __init__(self, names: dict[int, str]) -> None:
        self._names = names  # of parameters, by id
        self._by_contents: dict[tuple[Any, ...], Constant] = {}
        self._weights: Identities[Constant] = Identities()
        self._borrowed: list[tuple[Constant, tuple[Any, ...]]] = []

    def add_parameter(self, param: Any) -> None:
        if (array := param._array) is None or self._weights.get(array) is not None:
            return
        key = _key(on_host := to_host(array))
        if key not in self._by_contents:
            self._by_contents[key] = Constant(on_host, self._names.get(id(param), param.name))
            self._borrowed.append((self._by_contents[key], key))
        self._weights.put(array, self._by_contents[key])

    def of(self, array: Array) -> Constant:
        """The Constant with the numbers that the array has now."""
        if (weight := self._weights.get(array)) is not None:
            return weight
        key = _key(on_host := to_host(array))
        if key not in self._by_contents:
            self._by_contents[key] = Constant(on_host.copy())
        return self._by_contents[key]

    def check_parameters_are_unchanged(self) -> None:
        for constant, key in self._borrowed:
            if _key(constant.array) != key:
                raise ExportError(
                    f"The model cannot be exported, because it writes to its parameter "
                    f"{constant.name!r}. Do that before the export."
                )
