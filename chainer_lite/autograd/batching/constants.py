"""Array work that no gradient passes through, such as masks, labels and random draws.

Outside `vmap` these functions simply call a kernel on the Variables' arrays. Inside, they do that
for each example, and return a `TracedArray` in place of each array.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from chainer_lite.autograd.batched import Batched, newest_level
from chainer_lite.autograd.ops.shaping import with_example_ndim
from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Operand, Variable, as_array, new_variable
from chainer_lite.backends.arrays import force_array, is_array
from chainer_lite.backends.tracers import active_tracer, active_tracers
from chainer_lite.configuration import current_settings
from chainer_lite.support.pytree import leaves, map_leaves, with_leaves
from chainer_lite.tracing.proxy import without_proxies

if TYPE_CHECKING:
    from chainer_lite.autograd.batching.mode import Batching

# Takes a kernel's arguments, with a batch axis in front of each Variable, and returns the arguments
# with which one call serves all the examples.
Lift = Callable[..., Sequence[Any]]


def stop_gradient(x: Operand) -> Operand:
    """The array of `x` or, if `vmap` has batched it, a TracedArray."""
    if not isinstance(x, Variable):
        return x
    if type(x._array) is not Batched:  # a link that `compile` watches needs a proxy, as of `.array`
        return active_tracer().expose(x._array, x) if active_tracers else x._array
    return traced(_detached(x))


def _detached(x: Variable) -> Variable:
    array = x._array
    if type(array) is Batched:
        return new_variable(Batched(array.level, _detached(array.stacked)), False)
    return new_variable(as_array(x), False)


def without_gradient(function: Callable[..., Any], *args: Any, lift: Lift | None = None) -> Any:
    """Call a function with an array in place of each Variable among the arguments.

    Under `vmap` it is called for each example, or only once if `lift` says how.
    """
    level = newest_level(args) if current_settings()._transforms else None
    if level is None:
        return function(*map(as_array, args))
    return _for_all_examples(level, without_gradient, function, args, lift)


def drawn(function: Callable[..., Any], *args: Any, lift: Lift | None = None) -> Any:
    """Call a random kernel on the Variables' arrays. Under `vmap`, each example draws anew."""
    if (level := innermost_vmap()) is None:
        return function(*map(as_array, args))
    return _for_all_examples(level, drawn, function, args, lift)


def innermost_vmap() -> Batching | None:
    """The `vmap` that is running, if there is one."""
    for mode in reversed(current_settings()._transforms):
        if mode.batches:
            return mode  # type: ignore[no-any-return]
    return None


def stackwise(*args: Any) -> Sequence[Any]:
    """The `lift` of a kernel that treats any leading axes as a stack."""
    return args


def elementwise(*args: Any) -> Sequence[Any]:
    """The `lift` of a kernel whose arrays broadcast together."""
    ndim = max(
        [x.ndim - isinstance(x, Variable) for x in args if isinstance(x, Variable) or is_array(x)]
    )
    return [with_example_ndim(x, ndim) if isinstance(x, Variable) else x for x in args]


def _for_all_examples(
    level: Batching,
    call: Callable[..., Any],
    function: Callable[..., Any],
    args: Sequence[Any],
    lift: Lift | None,
) -> Any:
    name = getattr(function, "__name__", "a function")
    with level.outside(enable_backprop=False):
        if lift is not None:
            stacked = [level.stacked(x) if isinstance(x, Variable) else x for x in args]
            result = map_leaves(_constant, call(function, *lift(*stacked), lift=lift))
        else:
            results = [call(function, *example) for example in level.examples(name, args)]
            columns = zip(*map(leaves, results), strict=True)
            result = with_leaves(results[0], [_joined(level, name, column) for column in columns])
    return map_leaves(lambda y: traced(level.batched(y)) if isinstance(y, Variable) else y, result)


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Variable | np.generic) or is_array(value)


def _constant(value: Any) -> Any:
    if not _is_numeric(value):
        return value
    is_variable = isinstance(value, Variable)
    return new_variable(value._array if is_variable else force_array(without_proxies(value)), False)


def _joined(level: Batching, name: str, column: Sequence[Any]) -> Any:
    """One result for each example, stacked. A Python value that all agree on stays as it is."""
    if not _is_numeric(column[0]):
        if all(operator.eq(value, column[0]) for value in column):
            return column[0]
        column = list(map(np.asarray, column))
    return level.joined(name, list(map(_constant, column)))
