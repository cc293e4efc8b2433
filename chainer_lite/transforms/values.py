"""How the transforms take their arguments and give their results."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from chainer_lite.autograd.batched import is_batched
from chainer_lite.autograd.batching.constants import stop_gradient
from chainer_lite.autograd.checks import kind_of
from chainer_lite.autograd.constants import in_transform
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.ops.shaping import Identity, cast
from chainer_lite.autograd.traced.array import has_derivative, is_real_variable, traced
from chainer_lite.autograd.traced.computing import as_traced
from chainer_lite.autograd.traced.layouts import order_of
from chainer_lite.autograd.traced.views import under_backprop_setting
from chainer_lite.autograd.variable import Variable, as_variable, new_variable
from chainer_lite.backends.arrays import force_array, is_array
from chainer_lite.backends.dtypes import is_inexact
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.pytree import leaves, leaves_like, with_leaves

Tree: TypeAlias = Any  # arrays, numbers or Variables, alone or in tuples, lists and dicts


class Nesting(enum.IntEnum):
    """What a transform gives. All but plain arrays can be differentiated in turn."""

    PLAIN = 0
    TRACED = 1
    VARIABLES = 2


def nesting_of(*trees: Any) -> Nesting:
    """The kind of results that suits these arguments."""
    given = [leaf for leaf in leaves(trees) if isinstance(leaf, Variable)]
    if any(map(is_real_variable, given)):
        return Nesting.VARIABLES
    return Nesting(in_transform() or any(map(has_derivative, given)))


def as_result(variable: Variable, nesting: Nesting) -> Any:
    """A plain result is the caller's own: writable, and no view of anything."""
    if nesting:  # a transform builds a graph in any mode, which must not leak out of this one
        variable = under_backprop_setting(as_variable(variable))
        return variable if nesting is Nesting.VARIABLES else as_traced(variable)
    if is_batched(variable):
        return stop_gradient(variable)
    return active_tracer().proxy(basic.copy(variable.array))


def as_results(tree: Any, variables: Sequence[Variable], nesting: Nesting) -> Any:
    """The Variables as results, in the structure of `tree`."""
    return with_leaves(tree, [as_result(variable, nesting) for variable in variables])


def as_arguments(primals: Any, inputs: Any) -> Any:
    """What the function gets: a traced array for each input, of the kind that its primal is."""
    pairs = zip(leaves(primals), leaves(inputs), strict=True)
    return with_leaves(inputs, [traced(x, _is_immutable(p), order_of(p)) for p, x in pairs])


def up_to_date(results: Any) -> Any:
    """Read the views among a function's results, while its transform still sees the ops."""
    for y in leaves(results):
        if isinstance(y, Variable):
            y._as_variable()
    return results


def _is_immutable(value: Any) -> bool:
    if isinstance(value, Variable):
        return value.ndim == 0 and getattr(value, "_is_number", True)
    return isinstance(value, numbers.Number | np.generic)


def as_input(transform: str, value: Any) -> Variable:
    """An argument to differentiate by, with a node of its own.

    So an outer transform's use of the same Variable does not count.
    """
    x = as_leaf(transform, "an argument", value)
    if not is_inexact(x.dtype):
        raise InvalidType(
            f"{transform}: an argument is {x.dtype}, but only floats have derivatives. "
            "Convert it, or leave it out of those to differentiate by."
        )
    if x.requires_grad:
        return Identity().apply((x,))[0]
    if not is_batched(x):
        return Variable(x.array)
    leaf = new_variable(x._array, True)
    leaf._node._is_declared = True
    return leaf


def check_sequences(transform: str, primals: Any, tangents: Any) -> None:
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise InvalidType(
            f"{transform}: primals and tangents are tuples, with an entry for each argument. "
            f"Write {transform}(f, (x,), (v,))."
        )


def as_leaf(transform: str, what: str, value: Any) -> Variable:
    if not (isinstance(value, Variable | numbers.Number | np.generic) or is_array(value)):
        raise InvalidType(
            f"{transform}: {what} holds {kind_of(value)}, but may hold only arrays and numbers, "
            "in tuples, lists and dicts."
        )
    return as_variable(force_array(value) if isinstance(value, numbers.Number) else value)


def matching(transform: str, what: str, models: Any, tree: Any) -> list[Variable]:
    """A Variable for each of the `models`, a tree of them, with its shape, dtype and device."""
    try:
        values = leaves_like(models, tree)
    except ValueError as error:
        raise InvalidType(f"{transform}: for the {what}, {error}.") from None
    variables = []
    for model, value in zip(leaves(models), values, strict=True):
        variable = as_leaf(transform, f"the {what}", value)
        if variable.dtype.kind == "c" and model.dtype.kind != "c":
            raise InvalidType(f"{transform}: the {what} must be real, not {variable.dtype}.")
        if variable.shape != model.shape:
            raise InvalidType(
                f"{transform}: the {what} must have shape {model.shape}, not {variable.shape}."
            )
        if not isinstance(value, Variable):
            variable = as_variable(basic.send(variable.array, model.device))
        variables.append(cast(variable, model.dtype))
    return variables
