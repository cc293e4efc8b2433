"""`vmap`: a function of one example, applied to a whole batch."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.mode import Batching
from chainer_lite.autograd.batching.rules import moved
from chainer_lite.autograd.checks import any_input, kind_of
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import Identity
from chainer_lite.autograd.traced.array import has_derivative, is_real_variable, traced
from chainer_lite.autograd.traced.layouts import order_of
from chainer_lite.autograd.variable import Variable
from chainer_lite.configuration import using_config
from chainer_lite.support.pytree import PrefixError, leaves, map_leaves, map_with_prefix
from chainer_lite.support.types import AnyFunction
from chainer_lite.transforms.values import Nesting, as_leaf, as_result, nesting_of, up_to_date

AxisTree: TypeAlias = "int | Sequence[AxisTree] | Mapping[Any, AxisTree] | None"


def vmap(f: AnyFunction, in_axes: AxisTree = 0, out_axes: AxisTree = 0) -> AnyFunction:
    """Return a function that applies f to each example along an axis, and stacks the results.

    f is called only once, on values that stand for all the examples. So it cannot branch on them
    or take their `.array`, and its Python side effects happen once.

    `in_axes` has the axis to map over, or None to share an argument among the examples. It is one
    value for all positional arguments, or a tuple with an entry for each, which may be nested as
    that argument is. Keyword arguments are mapped over axis 0. Likewise `out_axes` says where the
    examples lie in the results, or with None that a result is the same for all.

    Where f gives a Variable, the result is one too if it needs a gradient, if any argument is a
    Variable, or inside a derivative. Every other result is an array.

    ```python
    dots = vmap(np.dot, in_axes=(0, None))(np.ones((5, 3)), np.arange(3.0))
    assert dots.shape == (5,)
    ```
    """
    if not callable(f):
        raise TypeError(f"vmap: f must be callable, but is {kind_of(f)}.")
    for name, tree in (("in_axes", in_axes), ("out_axes", out_axes)):
        for axis in leaves(tree):
            if not isinstance(axis, numbers.Integral) or isinstance(axis, bool):
                raise InvalidType(f"vmap: {name} may hold only integers and None, not {axis!r}.")

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        sizes: dict[int, str] = {}

        def note_size(axis: int | None, tree: Any) -> Any:
            for x in () if axis is None else map(_argument, leaves(tree)):
                sizes[x.shape[_checked_axis("in_axes", axis, x.ndim)]] = f"axis {axis} of {x.shape}"

        _along("in_axes", note_size, (in_axes, 0), (args, kwargs))
        if len(sizes) != 1:
            found = f"these differ: {', '.join(sizes.values())}" if sizes else "there is none"
            raise InvalidType(f"vmap: the axes to map over must have one length, but {found}.")
        level, nested = Batching(next(iter(sizes))), nesting_of(args, kwargs)

        def batch(axis: int | None, tree: Any) -> Any:
            return tree if axis is None else map_leaves(lambda x: _batched(level, x, axis), tree)

        def stack(axis: int | None, tree: Any) -> Any:
            return map_leaves(lambda y: _stacked(level, y, axis, nested), tree)

        args, kwargs = _along("in_axes", batch, (in_axes, 0), (args, kwargs))
        with level.active():
            results = up_to_date(f(*args, **kwargs))
        return _along("out_axes", stack, out_axes, results)

    return mapped


def _along(name: str, function: Callable[[Any, Any], Any], axes: AxisTree, tree: Any) -> Any:
    try:
        return map_with_prefix(function, axes, tree)
    except PrefixError as error:
        raise InvalidType(f"vmap: {name} does not fit: {error}.") from None


def _argument(value: Any) -> Variable:
    if isinstance(value, Variable):
        return any_input("vmap", "an argument", value)
    with using_config("_transform_constants", None):  # only `_batched` needs a copy
        return as_leaf("vmap", "an argument that is mapped over", value)


def _checked_axis(name: str, axis: Any, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        hint = " Give None to share an argument among the examples." * (name == "in_axes")
        raise InvalidType(f"vmap: {name} has axis {axis} for an array of {ndim} dimensions.{hint}")
    return int(axis % ndim)


def _batched(level: Batching, value: Any, axis: int) -> Any:
    x = as_leaf("vmap", "an argument", value)
    batched = level.batched(moved(Identity().of(x), axis % x.ndim, 0))
    if is_real_variable(value):
        return batched
    is_in_c_order = axis % x.ndim == 0 and order_of(value) == ()
    return traced(batched, x.ndim == 1 and x.xp is np, () if is_in_c_order else None)


def _stacked(level: Batching, value: Any, axis: int | None, nested: Nesting) -> Any:
    if axis is None:
        if level.owns(value):
            raise InvalidType(
                "vmap: out_axes is None for a result that differs between the examples."
            )
        return value
    y = level.stacked(as_leaf("vmap", "the function's result", value))
    y = moved(y, 0, _checked_axis("out_axes", axis, y.ndim))
    if is_real_variable(value):
        return as_result(y, Nesting.VARIABLES if nested or y.requires_grad else Nesting.PLAIN)
    if not has_derivative(y):
        return as_result(y, Nesting.PLAIN)
    return as_result(y, nested or (Nesting.TRACED if is_batched(y) else Nesting.VARIABLES))
