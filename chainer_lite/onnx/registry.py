"""The converters: for each op, kernel and NumPy routine, the ONNX nodes that do its work.

A converter takes a `Graph`, and then the call's arguments with a `Tensor` for each array. It
returns a Tensor for each result. That of an op gets the op first.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from chainer_lite.autograd.elementwise import Elementwise
from chainer_lite.autograd.function import Function, FunctionAdapter
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.fused import FusedOp
from chainer_lite.autograd.modes import Arrays
from chainer_lite.support.declarations import is_ours
from chainer_lite.support.types import AnyFunction

_Function = TypeVar("_Function", bound=AnyFunction)

# Takes the op, its inputs' arrays and the opset.
Condition = Callable[[Any, Arrays, int], bool]

_converters: dict[Any, AnyFunction] = {}
_conditions: dict[Any, Condition] = {}
_decompositions: dict[type, AnyFunction] = {}


def register(op_class: type[FunctionNode] | type[Function]) -> Callable[[_Function], _Function]:
    """Decorate the function that writes an op of your own as ONNX nodes. Subclasses need their own.

    It takes a `Graph`, the op, and a `Tensor` for each input. It returns a Tensor, or a tuple with
    one for each output. The op has the attributes that it had when it was applied.

    ```python
    class Scaled(Function):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, inputs):
            return (inputs[0] * self.factor,)

    @onnx.register(Scaled)
    def _(graph, op, x):
        return graph.Mul(x, float(op.factor))
    ```
    """
    if not (isinstance(op_class, type) and issubclass(op_class, FunctionNode | Function)):
        raise TypeError(f"register takes a subclass of FunctionNode or Function, not {op_class!r}.")

    def add(converter: _Function) -> _Function:
        _converters[op_class] = converter
        _conditions.pop(op_class, None)
        return converter

    return add


def converts(*keys: Any, when: Condition | None = None) -> Callable[[_Function], _Function]:
    """Decorate the converter of some op classes, kernels, NumPy routines or names of methods.

    Unless `when` holds, an op's decomposition is exported in its place.
    """

    def add(converter: _Function) -> _Function:
        for key in keys:
            is_kernel = is_ours(key) and hasattr(key, "__wrapped__")
            _converters[key.__wrapped__ if is_kernel else key] = converter
            if when is not None:
                _conditions[key] = when
        return converter

    return add


def decomposes(*op_classes: type) -> Callable[[_Function], _Function]:
    """Decorate a function of an op and its input Variables, which does its work with other ops."""

    def add(decomposition: _Function) -> _Function:
        _decompositions.update(dict.fromkeys(op_classes, decomposition))
        return decomposition

    return add


@dataclasses.dataclass(frozen=True)
class Overridden:
    """The key of one of our ops that has a patch or a hook, which no converter knows of."""

    op_class: type

    @staticmethod
    def applies_to(node: FunctionNode) -> bool:
        is_plain = node._is_built_in or isinstance(node, FunctionAdapter)
        return not is_plain and is_ours(converter_of(type(node)))


def converter_of(key: Any) -> AnyFunction | None:
    """A class has none of its bases', since it may compute something else. A formula is itself."""
    if key in _converters:
        return _converters[key]
    is_formula = isinstance(key, type) and issubclass(key, Elementwise)
    return _converters[Elementwise] if is_formula and key.compute is Elementwise.compute else None


def decomposition_of(node: FunctionNode, inputs: Arrays, opset: int) -> AnyFunction | None:
    """The function to trace in place of an op, if the op has no converter that serves."""
    kind = type(node)
    condition = _conditions.get(kind)
    if not node._is_built_in or (
        kind in _converters and (condition is None or condition(node, inputs, opset))
    ):
        return None
    return _decompositions.get(kind) or (kind.decomposition if issubclass(kind, FusedOp) else None)
