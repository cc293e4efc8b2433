"""A NumPy call that passes no gradient, for all the examples of a `vmap`.

A function with a rule here runs once, on the stacked values. Any other runs for each example.
Axes are counted from the end, where the batch axis does not move them.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import (
    Lift,
    elementwise,
    stackwise,
    stop_gradient,
    without_gradient,
)
from chainer_lite.autograd.ops.shaping import BroadcastTo, Reshape, Transpose
from chainer_lite.autograd.traced.array import TracedArray, is_real_variable
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import Array, as_ndarray, is_array
from chainer_lite.configuration.scopes import using_settings
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.pytree import leaves, map_leaves, with_leaves
from chainer_lite.support.types import AnyFunction
from chainer_lite.tracing import numpy_purity
from chainer_lite.tracing.numpy_purity import functions_named

__capture__ = "relay"


class _Call:
    """One call, in which each array has become a Variable that has no graph.

    `run(function, *args, **kwargs)` makes it on Variables that are not batched.
    """

    def __init__(
        self,
        run: AnyFunction,
        function: AnyFunction,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.run, self.function = run, function
        self.args, self.kwargs = map_leaves(_as_constant, (tuple(args), dict(kwargs)))
        self.gives_numbers = False  # NumPy scalars, where a result has no axes

    def result(
        self, lift: Lift | None, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """Call the function on other arguments: once with a `lift`, or else for each example."""
        tree = (tuple(args), dict(kwargs or {}))
        values = leaves(tree)

        def kernel(*arrays: Array) -> Any:
            given = map(as_variable, arrays)
            args, kwargs = with_leaves(
                tree, [next(given) if isinstance(x, Variable) else x for x in values]
            )
            result = self.run(self.function, *args, **kwargs)
            self.gives_numbers |= not all(map(is_array, leaves(result)))
            return result

        kernel.__name__ = self.function.__name__
        return without_gradient(kernel, *[x for x in values if isinstance(x, Variable)], lift=lift)

    def operand_and_options(self) -> tuple[Any, dict[str, Any]] | None:
        """The first argument, and the others by name. None if they do not divide in that way."""
        named = numpy_purity.by_name(self.function, self.args, {})
        if not self.args or (len(self.args) > 1 and len(named) < len(self.args)):
            return None
        options = dict(list(named.items())[1:]) | self.kwargs
        return None if _has_variable(options) else (self.args[0], options)

    def as_operands(self, values: Iterable[Any]) -> list[Any] | None:
        """The values with each list as an array. None unless they are arrays and numbers then."""
        device = next(filter(is_batched, leaves((self.args, self.kwargs)))).device
        operands = []
        for x in values:
            if isinstance(x, list | tuple | range) and not _has_variable(x):
                x = as_variable(device.send(as_ndarray(x)))
            if not isinstance(x, Variable | numbers.Number | np.generic | None):
                return None
            operands.append(x)
        return operands


def _as_constant(value: Any) -> Any:
    is_operand = isinstance(value, Variable) or is_array(value)
    return as_variable(stop_gradient(value)) if is_operand else value


def _has_variable(tree: Any) -> bool:
    return any(isinstance(x, Variable) for x in leaves(tree))


def _reshaped(x: Any, shape: Sequence[int]) -> Variable:
    return Reshape(tuple(shape)).apply((x,))[0]


Rule = Callable[[_Call], Any]  # it returns None for a call that it does not cover


def _by_element(call: _Call) -> Any:
    options = {name: x for name, x in call.kwargs.items() if name not in ("dtype", "casting")}
    operands = call.as_operands([*call.args, *options.values()])
    if operands is None or (call.function is np.where and len(operands) < 3):
        return None
    args, options = (
        operands[: len(call.args)],
        dict(zip(options, operands[len(call.args) :], strict=True)),
    )
    if not any(map(is_batched, args)) or (call.function is np.round and _has_variable(args[1:])):
        return None
    call.gives_numbers = call.function is not np.where
    return call.result(elementwise, args, call.kwargs | options)


def _along_axes(call: _Call) -> Any:
    """Reductions, scans and sorts."""
    if not (parts := call.operand_and_options()):
        return None
    x, options = parts
    axis = options.pop("axis", _DEFAULT_AXES.get(call.function, 0))
    if (
        not (is_batched(x) and x.ndim)
        or any(isinstance(option, list | tuple | range) for option in options.values())
        or (axis is None and (options.get("ord") is not None or call.function is np.diff))
    ):
        return None
    if axis is None:
        y = call.result(stackwise, [_reshaped(x, [x.size])], options | {"axis": -1})
        y = _reshaped(y, (1,) * x.ndim) if options.get("keepdims") else y
    else:
        axes = tuple([one - x.ndim for one in normalize_axis_tuple(axis, x.ndim)])
        axis = axes if isinstance(axis, list | tuple) else axes[0]
        y = call.result(stackwise, [x], options | {"axis": axis})
    call.gives_numbers = True
    return y


def _joining(call: _Call) -> Any:
    if not 0 < len(call.args) <= 2 or not isinstance(call.args[0], list | tuple):
        return None
    xs, axis = call.as_operands(call.args[0]), [*call.args, call.kwargs.get("axis", 0)][1]
    if not (xs and isinstance(axis, int) and all(isinstance(x, Variable) for x in xs)):
        return None
    ndim = xs[0].ndim + (call.function is np.stack)
    return call.result(
        stackwise, [xs], call.kwargs | {"axis": normalize_axis_index(axis, ndim) - ndim}
    )


def _product(call: _Call) -> Any:
    xs = call.as_operands(call.args)
    if call.kwargs or not xs or len(xs) != 2 or not all(getattr(x, "ndim", 0) for x in xs):
        return None
    a, b = xs
    if call.function is np.dot and b.ndim > 2:
        return None
    call.function, call.gives_numbers = np.matmul, True
    left = a if a.ndim > 1 else _reshaped(a, (1, len(a)))
    y = call.result(elementwise, [left, b if b.ndim > 1 else _reshaped(b, (len(b), 1))])
    *stack, rows, columns = y.shape
    return _reshaped(y, stack + [rows] * (a.ndim > 1) + [columns] * (b.ndim > 1))


def _searching(call: _Call) -> Any:
    """`searchsorted` in a table that the examples share."""
    if len(call.args) < 2 or is_batched(call.args[0]) or not is_batched(call.args[1]):
        return None
    if _has_variable((call.args[2:], call.kwargs)) or any(map(is_batched, leaves(call.args[0]))):
        return None
    table, values, *rest = call.args
    call.gives_numbers = True

    def search(values: Array) -> Any:
        return call.run(np.searchsorted, table, as_variable(values), *rest, **call.kwargs)

    return without_gradient(search, values, lift=stackwise)


def _rearranging(call: _Call) -> Any:
    """Views, whose shape or order of axes NumPy works out on an array that holds nothing."""
    x, *rest = call.args or [None]
    if not is_batched(x) or _has_variable((rest, call.kwargs)):
        return None
    if call.function in _TRANSPOSING:
        order = call.function(np.empty(tuple(range(x.ndim))), *rest, **call.kwargs).shape
        return Transpose(order).apply((x,))[0]
    order = numpy_purity.by_name(call.function, call.args, call.kwargs).get("order") or "C"
    if order.upper() in "AK":
        raise TypeError(f"vmap: the order {order!r} depends on a memory layout that it changes.")
    if order.upper() != "C":
        return None
    shape = call.function(np.broadcast_to(False, x.shape), *rest, **call.kwargs).shape
    return (BroadcastTo if call.function is np.broadcast_to else Reshape)(shape).apply((x,))[0]


def _of_layout(call: _Call) -> Any:
    """The numbers of the arrays do not matter, so all the examples share the result."""
    count = len(call.args) if call.function in (np.result_type, np.common_type) else 1
    if any(map(is_batched, leaves((call.args[count:], call.kwargs)))):
        return None

    def blank(x: Any) -> Any:
        if not is_batched(x):
            return x
        return as_variable(basic.broadcast_to(basic.full((), 0, x.dtype, x.device), x.shape))

    return call.result(
        None, [*map_leaves(blank, call.args[:count]), *call.args[count:]], call.kwargs
    )


_OPERATORS = [
    *numpy_purity.BINARY_OPERATORS,
    *numpy_purity.COMPARISONS,
    *numpy_purity.UNARY_OPERATORS,
]
_TRANSPOSING = [*functions_named("transpose swapaxes moveaxis rollaxis matrix_transpose")]
_DEFAULT_AXES: dict[AnyFunction, int | None] = {
    **dict.fromkeys(
        functions_named("""all any amax amin argmax argmin count_nonzero cumprod cumsum linalg.norm
        max mean median min nanargmax nanargmin nanmax nanmean nanmin nansum prod ptp std sum
        var""")
    ),
    **dict.fromkeys(functions_named("argpartition argsort diff sort"), -1),
}
_FAMILIES: list[tuple[Rule, Iterable[AnyFunction]]] = [
    (_by_element, map(numpy_purity.operator_named, [*_OPERATORS, "abs"])),
    (_by_element, functions_named("clip isclose isneginf isposinf round where")),
    (_along_axes, _DEFAULT_AXES),
    (_joining, [np.concatenate, np.stack]),
    (_product, [operator.matmul, np.matmul, np.dot]),
    (_searching, [np.searchsorted]),
    (
        _rearranging,
        [*_TRANSPOSING, *functions_named("broadcast_to expand_dims ravel reshape squeeze")],
    ),
    (_of_layout, numpy_purity.LAYOUT_FUNCTIONS),
    (_of_layout, functions_named("empty_like full_like ones_like zeros_like")),
    (_of_layout, functions_named("tril_indices_from triu_indices_from diag_indices_from")),
]
_RULES = {function: rule for rule, functions in _FAMILIES for function in functions}


def _rule_of(function: AnyFunction) -> Rule | None:
    if rule := _RULES.get(function):
        return rule
    if isinstance(function, np.ufunc):
        return None if function.signature else _by_element
    is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
    return _along_axes if is_method and function.__name__ == "reduce" else None


def for_all_examples(
    run: AnyFunction, function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """What a pure function gives each example, with a TracedArray for each array that differs.

    `run(function, *args, **kwargs)` calls it on Variables that are not batched.
    """
    given = leaves((tuple(args), dict(kwargs)))
    with using_settings(enable_backprop=False, _transform_constants=None):
        call, rule = _Call(run, function, args, kwargs), _rule_of(function)
        result = rule(call) if rule else None
        if result is None:
            result = call.result(None, call.args, call.kwargs)
    gives_numbers = call.gives_numbers
    if rule is _by_element and any(map(is_real_variable, given)):
        gives_numbers = False  # a Variable's comparisons and ufuncs give arrays

    def finished(y: Any) -> Any:
        if not isinstance(y, Variable):
            return y
        y = cast(TracedArray, stop_gradient(y))
        y._is_number = gives_numbers and y.ndim == 0 and y.xp is np
        return y

    return map_leaves(finished, result) if _has_variable(result) else result
