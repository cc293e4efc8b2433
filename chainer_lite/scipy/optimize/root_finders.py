"""SciPy's root finders, each with the place of the root in its result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.optimize

from chainer_lite.autograd.traced.array import traced
from chainer_lite.autograd.variable import Variable
from chainer_lite.scipy._callbacks.closures import Arguments, Call, Closure, as_args, calls_back
from chainer_lite.scipy._callbacks.roots import Root
from chainer_lite.scipy._callbacks.solutions import byproduct
from chainer_lite.scipy._callbacks.vectors import packed, unpacked
from chainer_lite.support.types import AnyFunction

_CALLBACKS = ("f", "fun", "func", "jac", "fprime", "fprime2")
_JACOBIAN_FIELDS = ("fjac", "r", "qtf", "jac", "cov_x")


class _Search:
    """Runs SciPy's solver, whose outcome is `found`. `function` names the callback's parameter."""

    def __init__(self, call: Call, function: str) -> None:
        self._call, self._function = call, function
        closure = Closure(call, function, "args") if call.has_derivative else None
        self._closure = closure if closure and closure.vector.size else None
        with call.on_plain_values() as arguments:
            guarded = {name: call.guarded(x) for name, x in arguments.items() if name in _CALLBACKS}
            self.found = call.solver(**arguments | guarded)
        self._tolerance = _tolerance(arguments)
        # Then the function returns its derivatives too.
        self._gives_tuple = any(
            not callable(flag := arguments.get(name)) and flag
            for name in ("jac", "fprime", "fprime2")
        )

    def root(self, value: Any, has_converged: bool = True) -> Any:
        closure, call = self._closure, self._call
        name, gives_tuple = self._function, self._gives_tuple
        if closure is None:
            return call.result(value)
        model, is_number = np.asarray(value), np.isscalar(value)
        is_fixed_point = call.solver is scipy.optimize.fixed_point

        def residual(order: int, z: Variable, x: Variable) -> Variable:
            arguments = closure.at(x)
            point = traced(unpacked(z, [model])[0], not model.ndim)
            y = arguments[name](point, *as_args(arguments["args"]))
            y = packed(y[0] if gives_tuple else y)
            return y - z if is_fixed_point else y

        tolerance = self._tolerance[0] + self._tolerance[1] * np.abs(model).max()
        solution = Root(closure, closure.vector, value, residual, tolerance, has_converged)
        return call.result(solution.of(closure.vector), is_number)

    def mark_byproducts(
        self, fields: dict[str, Any], names: Sequence[str] = _JACOBIAN_FIELDS
    ) -> None:
        """The solver's estimates of the Jacobian must not pass for constants."""
        for name in names:
            if self._closure is not None and isinstance(fields.get(name), np.ndarray):
                value = byproduct(self._call.name, name, fields[name], self._closure.vector)
                fields[name] = self._call.result(value)


def _tolerance(arguments: Arguments) -> tuple[float, float]:
    """The absolute and the relative one. Solvers differ in which of the two `xtol` is."""
    given = {**arguments, **(arguments.get("options") or {})}
    loosest = max([given.get(name) or 0 for name in ("tol", "xtol", "xatol", "ftol", "fatol")])
    return loosest, max(loosest, given.get("rtol") or 0)


def _bracketing(solver: AnyFunction) -> AnyFunction:
    @calls_back(solver)
    def solve(call: Call) -> Any:
        return _with_report(_Search(call, "f"))

    return solve


def _with_report(search: _Search) -> Any:
    """The result of a solver that gives a root, or with `full_output` a tuple."""
    found = search.found
    if not isinstance(found, tuple):
        return search.root(found)
    if hasattr(found, "_replace"):  # `newton`, for an array
        report: Any = found
        return report._replace(root=search.root(report.root, report.converged.all()))
    value, report = found
    report.root = search.root(value, report.converged)
    return report.root, report


bisect = _bracketing(scipy.optimize.bisect)
brenth = _bracketing(scipy.optimize.brenth)
brentq = _bracketing(scipy.optimize.brentq)
ridder = _bracketing(scipy.optimize.ridder)
toms748 = _bracketing(scipy.optimize.toms748)


@calls_back(scipy.optimize.newton)
def newton(call: Call) -> Any:
    return _with_report(_Search(call, "func"))


@calls_back(scipy.optimize.fixed_point)
def fixed_point(call: Call) -> Any:
    return _with_report(_Search(call, "func"))


@calls_back(scipy.optimize.root_scalar)
def root_scalar(call: Call) -> Any:
    search = _Search(call, "f")
    search.found.root = search.root(search.found.root, search.found.converged)
    return search.found


@calls_back(scipy.optimize.root)
def root(call: Call) -> Any:
    search = _Search(call, "fun")
    search.found.x = search.root(search.found.x, search.found.success)
    search.mark_byproducts(search.found)
    if np.size(search.found.fun) != search.found.x.size:  # least squares, so it is not 0
        search.mark_byproducts(search.found, ("fun",))
    return search.found


@calls_back(scipy.optimize.fsolve)
def fsolve(call: Call) -> Any:
    search = _Search(call, "func")
    if not isinstance(search.found, tuple):
        return search.root(search.found)
    value, report, status, message = search.found
    search.mark_byproducts(report)
    return search.root(value, status == 1), report, status, message
