"""SciPy's minimizers, whose `x` and `fun` have derivatives."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

import numpy as np
import scipy.optimize

from chainer_lite.autograd.errors import LostDerivative
from chainer_lite.autograd.numpy_dispatch import name_of, variables_in
from chainer_lite.autograd.traced.array import has_derivative, traced
from chainer_lite.autograd.traced.computing import has_variables, is_in_any_transform
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.tracers import active_tracer
from chainer_lite.scipy._callbacks.closures import Call, Closure, as_args, calls_back
from chainer_lite.scipy._callbacks.minima import Minimum
from chainer_lite.scipy._callbacks.solutions import byproduct
from chainer_lite.scipy._callbacks.vectors import packed, unpacked
from chainer_lite.support.types import AnyFunction

_CALLBACKS = ("fun", "jac", "hess", "hessp")


class _Withheld:
    """Stands for an estimate of the Hessian that is no array, and must not pass for a constant."""

    def __init__(self, name: str, field: str) -> None:
        self._message = f"{name}: `{field}` has no derivative. Take `hessian` of the function."

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise LostDerivative(self._message)

    todense = toarray = dot = matvec = matmat = _refuse
    __array__ = __call__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = _refuse


def _marked(call: Call, field: str, value: Any, x: Variable) -> Any:
    if type(value) in (list, tuple):
        return type(value)([_marked(call, field, item, x) for item in value])
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return call.result(byproduct(call.name, field, value, x))
    is_operator = hasattr(value, "todense") or hasattr(value, "matvec")
    return _Withheld(call.name, field) if is_operator else value


def _box(bounds: Any, point: Any) -> tuple[Variable, Variable]:
    """The lower and the upper bound of each coordinate."""
    if isinstance(bounds, scipy.optimize.Bounds):
        low, high = (packed(np.broadcast_to(x, point.shape)) for x in (bounds.lb, bounds.ub))
        return low, high
    pairs = [(None, None)] if bounds is None else list(bounds) if point.ndim else [bounds]
    low, high = (
        packed(*[default if pair[at] is None else pair[at] for pair in pairs])
        + np.zeros(point.size)
        for at, default in enumerate([-np.inf, np.inf])
    )
    return low, high


def _minimum(call: Call) -> Any:
    names = [name for name in ("fun", "args", "bounds", "constraints") if name in call.arguments]
    closure = Closure(call, *names) if call.has_derivative else None
    closure = closure if closure and closure.vector.size else None
    if closure and call.arguments.get("constraints"):
        raise TypeError(
            f"{call.name}: the argument `constraints` is not supported with traced values. Use "
            "`bounds`, or give the conditions for a minimum to `optimize.root`."
        )
    with call.on_plain_values() as arguments:
        guarded = {name: call.guarded(x) for name, x in arguments.items() if name in _CALLBACKS}
        found = call.solver(**arguments | guarded)
    if closure is None:
        found.x = call.result(found.x)
        return found
    point, least = np.asarray(found.x), np.asarray(found.fun)
    wide = point.astype(float)
    gives_tuple = arguments.get("jac") is True

    def objective(z: Variable, x: Variable) -> Variable:
        given = closure.at(x)
        y = given["fun"](traced(unpacked(z, [wide])[0], not point.ndim), *as_args(given["args"]))
        return packed(y[0] if gives_tuple else y)

    settings = {**arguments, **(arguments["options"] or {})}
    minimum = Minimum(
        closure,
        np.append(wide, least),
        objective,
        lambda x: _box(closure.at(x)["bounds"], point),
        max([settings.get(name) or 0 for name in ("tol", "xtol", "xatol")]),
        None if found.success else str(found.message),
    )
    for field in found.keys() - {"x", "fun"}:
        found[field] = _marked(call, field, found[field], closure.vector)
    x, fun = unpacked(minimum.of(closure.vector), [point, least])
    found.x, found.fun = call.result(x, not point.ndim), call.result(fun, not least.ndim)
    return found


class _Differentiable(Exception):
    """The objective has returned a value that has a derivative."""


def _minimizer(solver: AnyFunction) -> AnyFunction:
    with_derivatives = calls_back(solver)(_minimum)

    @functools.wraps(with_derivatives)
    def minimize(fun: AnyFunction, *args: Any, **kwargs: Any) -> Any:
        # An objective that trains a model refers to its parameters, and needs the real ones.
        @functools.wraps(fun, updated=())
        def watched(*given: Any, **named: Any) -> Any:
            y = fun(*given, **named)
            if any(map(has_derivative, variables_in([y]))):
                raise _Differentiable
            return y

        active_tracer().graph_break(f"calls `{name_of(solver)}`")
        if not (is_in_any_transform() or has_variables(args, kwargs)):
            try:
                return solver(watched, *args, **kwargs)
            except _Differentiable:
                pass
        return with_derivatives(fun, *args, **kwargs)

    return minimize


minimize = _minimizer(scipy.optimize.minimize)
minimize_scalar = _minimizer(scipy.optimize.minimize_scalar)
