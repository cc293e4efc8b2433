"""Helpers that take and return plain arrays, for use inside an op."""

from __future__ import annotations

from typing import Any

from chainer_lite.autograd.checks import any_input
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends import arrays
from chainer_lite.backends.arrays import Array, Shape
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.kernels.reductions import reduction
from chainer_lite.tracing.proxy import ArrayProxy


def array_input(op: str, name: str, value: Array) -> Array:
    """The input of a helper whose result has no graph, and which `compile` cannot follow."""
    if isinstance(value, Variable):
        raise InvalidType(
            f"{op}: {name} is a Variable, whose gradient would be lost. "
            "Pass its `.array`, or use `functions`."
        )
    active_tracer().graph_break(f"calls {op} outside an op")
    return any_input(op, name, value).array


def sum_to(x: Array, shape: Shape) -> Array:
    """Sum an array down to `shape`, undoing a broadcast."""
    given: object = x  # in a compiled function, a proxy stands for the array
    if type(given) is ArrayProxy:
        proxy: Array = active_tracer().proxy(reduction.sum_to(given._array, shape))
        return proxy
    return reduction.sum_to(x, shape)


def force_type(dtype: Any, value: Any) -> Any:
    """Return a scalar or an array in this dtype, converted only if it has another."""
    return arrays.force_type(dtype, value)
