"""Recognizing arguments of a known kind by generated code, which is quicker than a `Signature`.

It knows only the usual arguments. Where it says yes, a `Signature` would have the same key and the
same inputs. Where it says no, the caller makes one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy import ndarray

from chainer_lite.autograd.variable import Variable
from chainer_lite.compiler.signature import PLAIN, Signature, compares_by_identity
from chainer_lite.support import generated

# It takes `args` and `kwargs`, and returns the inputs or None.
Recognizer = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | None]

_MAX_PARTS = 64


class _Unusual(Exception):
    pass


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {}
        self.inputs: list[str] = []
        self.by_identity: list[str] = []  # the inputs that the key tells apart
        self._count = 0

    def _constant(self, value: Any) -> str:
        self.namespace[name := f"constant{len(self.namespace)}"] = value
        return name

    def require(self, *tests: str) -> None:
        self.lines.append(f"if not ({' and '.join(tests)}): return None")

    def items(self, expression: str, values: Any) -> None:
        names = [f"x{self._count + number}" for number in range(len(values))]
        self._count += len(values)
        if self._count > _MAX_PARTS:
            raise _Unusual
        if names:
            self.lines.append(f"{', '.join(names)}, = {expression}")
        for name, value in zip(names, values, strict=True):
            self._part(name, value)

    def entries(self, name: str, table: dict[Any, Any]) -> None:
        if not all(type(key) is str for key in table):
            raise _Unusual
        self.require(f"len({name}) == {len(table)}")
        self.items(name, list(table))
        self.items(f"{name}.values()", list(table.values()))

    def _array(self, name: str, array: Any) -> None:
        if type(array) is not ndarray:
            raise _Unusual
        self.require(
            f"type({name}) is {self._constant(ndarray)}",
            f"{name}.dtype == {self._constant(array.dtype)}",
            f"{name}.shape == {array.shape} and {name}.strides == {array.strides}",
        )
        self.inputs.append(name)

    def _part(self, name: str, value: Any) -> None:
        kind = type(value)
        if kind is ndarray:
            self._array(name, value)
            self.by_identity.append(name)
            return
        self.require(f"type({name}) is {self._constant(kind)}")
        if kind in PLAIN:
            self.require(f"{name} == {self._constant(value)}")
        elif kind is tuple:
            self.require(f"len({name}) == {len(value)}")
            self.items(name, value)
        elif kind is dict:
            self.inputs.append(name)
            self.by_identity.append(name)
            self.entries(name, value)
        elif issubclass(kind, Variable):
            self.lines.append(f"{name}_array, node = {name}._array, {name}._node")
            self._array(f"{name}_array", value._array)
            self.inputs.append(name)
            self.by_identity.append(name)
            self.require(f"node.requires_grad == {bool(value._node.requires_grad)}")
            if value._node.requires_grad:
                self.require(f"(node._creator is None) == {value._node._creator is None}")
        elif compares_by_identity(kind):
            self.require(f"{name} is {self._constant(value)}")
        else:
            raise _Unusual


def _never(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    return None


def recognizer(args: tuple[Any, ...], kwargs: dict[str, Any], signature: Signature) -> Recognizer:
    """Return the test for arguments like these, whose signature that is."""
    writer = _Writer()
    try:
        writer.require(f"len(args) == {len(args)}")
        writer.items("args", args)
        writer.entries("kwargs", kwargs)
    except _Unusual:
        return _never
    if len(writer.inputs) != len(signature.inputs):  # one was given twice
        return _never
    if len(names := writer.by_identity) > 1:
        writer.require(f"len({{{', '.join(f'id({name})' for name in names)}}}) == {len(names)}")
    result = f"return ({''.join(f'{name}, ' for name in writer.inputs)})"
    source = "\n    ".join(["def recognize(args, kwargs):", *writer.lines, result]) + "\n"
    generated.execute(source, "recognizer", writer.namespace)
    recognize: Recognizer = writer.namespace.pop("recognize")  # or it would be in a cycle
    return recognize
