"""The function transforms, with JAX's conventions.

Arguments and results are arrays or numbers, alone or in tuples, lists and dicts. Inside another
transform, or given Variables, the results are Variables and can be differentiated in turn.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_integers, kind_of
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import is_float
from chainer_lite.configuration import force_backprop_mode
from chainer_lite.functions.array.joining import stack
from chainer_lite.kernels.arrays import basic
from chainer_lite.support.pytree import leaves, map_leaves, with_leaves
from chainer_lite.transforms.tracing import Trace, as_result, is_nested, matching, zeros_like

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _results(tree: Any, variables: Sequence[Variable], nested: bool) -> Any:
    return with_leaves(tree, [as_result(variable, nested) for variable in variables])


def _trace(
    transform: str, f: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Trace, Any]:
    """Trace f in the chosen arguments. Also return the tree that their derivatives form."""
    positions = as_integers(transform, "argnums", argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise InvalidType(
            f"{transform}: argnums is {argnums}, but there are {len(args)} positional arguments."
        )
    positions = tuple(position % len(args) for position in positions)
    if len(set(positions)) < len(positions):
        raise InvalidType(f"{transform}: argnums {argnums} names an argument twice.")

    def of_chosen(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return f(*(replaced.get(position, arg) for position, arg in enumerate(args)), **kwargs)

    trace = Trace(transform, of_chosen, [args[position] for position in positions])
    return trace, trace.inputs if np.ndim(argnums) else trace.inputs[0]


def _value_and_grad(transform: str, f: Function, argnums: Argnums) -> Function:
    @functools.wraps(f)
    def transformed(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        trace, inputs = _trace(transform, f, argnums, args, kwargs)
        y, nested = trace.outputs, is_nested(args, kwargs)
        if not (isinstance(y, Variable) and y.shape == () and is_float(y.dtype)):
            got = f"{y.dtype} of shape {y.shape}" if isinstance(y, Variable) else kind_of(y)
            raise InvalidType(
                f"{transform}: the function must return one float of shape (), but returned {got}."
            )
        one = as_variable(basic.full((), 1, y.dtype, y.device))
        return as_result(y, nested), _results(inputs, trace.pull_back([one], nested), nested)

    return transformed


def _gradient(transform: str, f: Function, argnums: Argnums) -> Function:
    both = _value_and_grad(transform, f, argnums)
    return functools.wraps(f)(lambda *args, **kwargs: both(*args, **kwargs)[1])


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """Return a function that gives `f(*args)`, one float, and its gradient by `args[argnums]`.

    With a sequence of `argnums`, the gradient is a tuple.
    """
    return _value_and_grad("value_and_grad", f, argnums)


def _jacobian_blocks(trace: Trace, y: Variable, nested: bool) -> list[Variable]:
    """The derivative of one output by each input, from a backward pass for each element."""
    inputs, rows = leaves(trace.inputs), []
    position = [output is y for output in leaves(trace.outputs)].index(True)
    for index in np.ndindex(y.shape):
        unit = Variable(basic.one_hot(y.shape, index, y.dtype, y.device), requires_grad=False)
        seeds = [unit if at == position else None for at in range(len(leaves(trace.outputs)))]
        rows.append(trace.pull_back(seeds, nested))
    if not rows:
        return [as_variable(basic.full(y.shape + x.shape, 0, x.dtype, x.device)) for x in inputs]
    with force_backprop_mode():
        columns = zip(zip(*rows, strict=True), inputs, strict=True)
        return [stack(column).reshape(y.shape + x.shape) for column, x in columns]


def _jacobian(transform: str, f: Function, argnums: Argnums) -> Function:
    @functools.wraps(f)
    def transformed(*args: Any, **kwargs: Any) -> Any:
        trace, inputs = _trace(transform, f, argnums, args, kwargs)
        nested = is_nested(args, kwargs)
        return map_leaves(
            lambda y: _results(inputs, _jacobian_blocks(trace, y, nested), nested), trace.outputs
        )

    return transformed


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """Return a function that gives the derivative of `f(*args)` by `args[argnums]`.

    Its shape is the result's followed by the argument's. It costs a backward pass for each element
    of the result.
    """
    return _jacobian("jacobian", f, argnums)


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """Like `jacobian`, for the second derivative. The argument's shape comes twice."""
    return _jacobian("hessian", _jacobian("hessian", f, argnums), argnums)


def vjp(f: Function, *primals: Any) -> tuple[Any, Function]:
    """Return `f(*primals)`, and a function from its cotangent to a tuple of the primals'."""
    trace, was_nested = Trace("vjp", f, primals), is_nested(primals)

    def pull_back(cotangent: Any) -> Any:
        nested = was_nested or is_nested(cotangent)
        gradients = trace.pull_back(matching("vjp", "cotangent", trace.outputs, cotangent), nested)
        return _results(trace.inputs, gradients, nested)

    return _results(trace.outputs, leaves(trace.outputs), was_nested), pull_back


def _check_sequences(transform: str, primals: Any, tangents: Any) -> None:
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise InvalidType(
            f"{transform}: primals and tangents are tuples, with an entry for each argument. "
            f"Write {transform}(f, (x,), (v,))."
        )


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """Return `f(*primals)` and its derivative in the direction of `tangents`.

    It differentiates the backward pass, so each op's `backward` must work on Variables. Where one
    does not, this raises.
    """
    _check_sequences("jvp", primals, tangents)
    trace, nested = Trace("jvp", f, primals), is_nested(primals, tangents)
    directions = matching("jvp", "tangents", trace.inputs, tangents)
    outputs = leaves(trace.outputs)
    # Any seeds would do, but with zeros a `backward` that cuts the graph would go unnoticed.
    rng = np.random.default_rng(0)
    probes = [
        y.device.send(rng.uniform(0.5, 1, y.shape).astype(y.dtype)) if is_float(y.dtype) else None
        for y in outputs
    ]
    # The backward pass is linear in its seeds, so its own backward pass is the forward derivative.
    backward = Trace("jvp", lambda *seeds: trace.pull_back(seeds, True), probes)
    remaining = iter(backward.pull_back(directions, nested))
    changes = [next(remaining) if is_float(y.dtype) else zeros_like(y) for y in outputs]
    return _results(trace.outputs, outputs, nested), _results(trace.outputs, changes, nested)


def hvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """The Hessian of f, which returns one float, at `primals`, times `tangents`.

    With several arguments the result is a tuple. It costs about two gradients.
    """
    _check_sequences("hvp", primals, tangents)
    trace = Trace("hvp", _gradient("hvp", f, tuple(range(len(primals)))), primals)
    nested = is_nested(primals, tangents)
    products = trace.pull_back(matching("hvp", "tangents", trace.inputs, tangents), nested)
    return _results(trace.inputs[0] if len(primals) == 1 else trace.inputs, products, nested)
