"""Undocumented names of Chainer that public code uses. `old_paths` says where each appears."""

from __future__ import annotations

import collections.abc as collections_abc
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.checked_path import device_context
from chainer_lite.autograd.checks import as_axes, as_axis, float_input
from chainer_lite.autograd.function_node import FunctionNode
from chainer_lite.autograd.hooks import (
    FinishedLinkCall,
    LinkCall,
    function_hooks_table,
    link_hooks_table,
)
from chainer_lite.autograd.variable import Operand, Variable, as_variable
from chainer_lite.backends import cuda
from chainer_lite.backends.arrays import Array, array_module
from chainer_lite.functions.activation.pointwise import ReLU, sigmoid, tanh
from chainer_lite.functions.connection.linear import linear
from chainer_lite.functions.pooling.average_pooling import average_pooling_2d
from chainer_lite.kernels.activation import softmax
from chainer_lite.utils.array import array_input

__all__ = ["ReLU", "collections_abc"]

_ForwardPreprocessCallbackArgs = LinkCall
_ForwardPostprocessCallbackArgs = FinishedLinkCall
_get_link_hooks = link_hooks_table
get_function_hooks = function_hooks_table
size_of_shape = math.prod


def get_cpu_array_types() -> tuple[type, ...]:
    return (np.ndarray,)


def get_array_types() -> tuple[type, ...]:
    return (np.ndarray, cuda.ndarray) if cuda.available else (np.ndarray,)


def should_use_cudnn(level: str, lowest_version: int = 0) -> bool:
    return False


def as_tuple(x: Any, n: int) -> tuple[Any, ...]:
    values = tuple(x) if isinstance(x, Iterable) else (x,) * n
    if len(values) != n:
        raise ValueError(f"Expected one value or {n}, but got {x!r}.")
    return values


def _as_function(method: Callable[[Variable, Any], Variable]) -> Callable[..., Variable]:
    return lambda self, rhs: method(as_variable(self), rhs)


div, mul = _as_function(Variable.__truediv__), _as_function(Variable.__mul__)
pow, sub = _as_function(Variable.__pow__), _as_function(Variable.__sub__)


def neg(self: Operand) -> Variable:
    return -as_variable(self)


def _log_softmax(x: Array, axis: Any = 1) -> Array:
    """`log_softmax` of an array, as an array in C order. `axis` may be a tuple."""
    op = "_log_softmax"
    x = float_input(op, "x", array_input(op, "x", x)).array
    axis = as_axes(op, axis, x.ndim) if isinstance(axis, tuple) else as_axis(op, axis, x.ndim)
    with device_context(op, [x]):
        y: Array = array_module(x).ascontiguousarray(softmax.log_softmax(x, axis))
        return y


def logsumexp(x: Array, axis: Any) -> Array:
    """What `_log_softmax` subtracts: an array, which keeps the summed axes."""
    x = float_input("logsumexp", "x", array_input("logsumexp", "x", x)).array
    axes = as_axes("logsumexp", axis, x.ndim)
    with device_context("logsumexp", [x]):
        y: Array = array_module(x).expand_dims(softmax.logsumexp(x, axes), axes)
        return y


class AveragePooling2D(FunctionNode):
    """`average_pooling_2d` as a node. As in Chainer, `cover_all` and `return_indices` are inert."""

    def __init__(
        self,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        cover_all: bool = True,
        return_indices: bool = False,
    ) -> None:
        self._settings = (ksize, stride, pad)

    def apply(self, inputs: Iterable[Operand]) -> tuple[Variable, ...]:
        (x,) = inputs
        return (average_pooling_2d(x, *self._settings),)


def _lstm(
    x: Operand, h: Operand, c: Operand, w: Sequence[Operand], b: Sequence[Operand]
) -> tuple[Variable, Variable]:
    """One step of `n_step_lstm` with one layer's weights. Returns h and c."""
    i, f, a, o = (linear(x, w[n], b[n]) + linear(h, w[4 + n], b[4 + n]) for n in range(4))
    c = tanh(a) * sigmoid(i) + sigmoid(f) * c
    return tanh(c) * sigmoid(o), c
