"""Which methods of which distributions have derivatives, and how a call reaches them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from chainer_lite.autograd.batching.constants import elementwise, without_gradient
from chainer_lite.autograd.numpy_dispatch import variables_in
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.traced import dispatch
from chainer_lite.autograd.traced.array import has_derivative, is_real_variable
from chainer_lite.autograd.traced.computing import (
    as_traced,
    as_variable_of,
    has_variables,
    is_in_any_transform,
)
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.arrays import is_array
from chainer_lite.backends.dtypes import FLOAT64
from chainer_lite.functions.numpy_adapters.operands import has_variable, in_one_precision
from chainer_lite.kernels.arrays import basic
from chainer_lite.kernels.special import distributions as kernels
from chainer_lite.scipy.special.pointwise import check_real, with_value
from chainer_lite.scipy.stats import continuous, discrete, extremes, folded, multivariate
from chainer_lite.scipy.stats.family import Family
from chainer_lite.support.types import AnyFunction

_FAMILIES: dict[str, Family] = {
    **continuous.FAMILIES,
    **extremes.FAMILIES,
    **folded.FAMILIES,
    **discrete.FAMILIES,
    **multivariate.FAMILIES,
}
_POINTS = {"ppf": "q", "isf": "q"}


def has_rule(name: str, method: str) -> bool:
    return name in _FAMILIES and method in _FAMILIES[name].methods


def may_be_traced(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return is_in_any_transform() or has_variables(args, kwargs)


def without_rule(
    name: str, method: str, function: AnyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call SciPy on traced arrays that have no derivative. One that has gets the usual error."""

    def named(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    named.__module__, named.__name__ = f"scipy.stats.{name}", method
    return dispatch.call(named, args, kwargs)


@functools.cache
def _signature(name: str, point: str | None) -> inspect.Signature:
    """Of a method whose first parameter is `point`, or with None, of freezing."""
    family, empty = _FAMILIES[name], inspect.Parameter.empty
    defaults = {**dict.fromkeys([point] if point else [], empty), **family.parameters}
    if point is None and not family.is_elementwise:
        defaults |= family.freezing_options
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(x, kind, default=y) for x, y in defaults.items()])


def _bound(
    name: str, method: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    point = method and _POINTS.get(method, _FAMILIES[name].point)
    try:
        bound = _signature(name, point).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"scipy.stats.{name}{f'.{method}' if method else ''}: {error}") from None
    bound.apply_defaults()
    return bound.arguments


def frozen_arguments(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """The arguments to keep. Later writes show in just those that SciPy would not have copied."""
    if name not in _FAMILIES:
        return args, kwargs
    names = list(_bound(name, None, args, kwargs))
    if _FAMILIES[name].is_elementwise:
        return args, kwargs

    def kept(parameter: str, x: Any) -> Any:
        is_converted = parameter == "mean" and getattr(x, "dtype", None) != FLOAT64
        return _snapshot(x) if parameter == "cov" or is_converted or isinstance(x, list) else x

    return list(map(kept, names, args)), {key: kept(key, x) for key, x in kwargs.items()}


def _snapshot(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_snapshot(part) for part in x]
    is_mutable = not is_real_variable(x) if isinstance(x, Variable) else is_array(x)
    return x.copy() if is_mutable else x


def apply_frozen(
    name: str,
    method: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    frozen_args: Sequence[Any],
    frozen_kwargs: Mapping[str, Any],
) -> Variable:
    if len(args) + len(kwargs) != 1:
        raise TypeError(f"scipy.stats.{name}.{method} takes one argument once it is frozen.")
    frozen = _bound(name, None, frozen_args, frozen_kwargs)
    return apply(
        name, method, args, {**kwargs, **{x: frozen[x] for x in _FAMILIES[name].parameters}}
    )


def apply(name: str, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Variable:
    """SciPy's value, with the derivatives of the family's formula."""
    family, arguments = _FAMILIES[name], _bound(name, method, args, kwargs)
    given = list(variables_in(list(arguments.values())))
    allow_singular = bool(arguments.pop("allow_singular", False))
    operands = _as_variables(family.completed(*arguments.values()), given[0])
    check_real(f"scipy.stats.{name}.{method}", *operands)
    lift = elementwise if family.is_elementwise else None
    y = as_variable(
        without_gradient(kernels.values, name, method, allow_singular, *operands, lift=lift)
    )
    if any(map(has_derivative, operands)):
        wide = [cast(x, FLOAT64) for x in operands]
        formula = family.formula(f"scipy.stats.{name}.{method}", method, y, *wide)
        y = with_value(cast(formula, y.dtype), y)
    result: Variable = y if any(map(is_real_variable, given)) else as_traced(y, is_number=True)
    return result


def _as_variables(values: Sequence[Any], first: Variable) -> list[Variable]:
    """Arrays of float32 stay so, since SciPy's checks of them depend on it."""

    def converted(x: Any) -> Variable:
        if has_variable(x):
            return as_variable_of(x)
        dtype = np.float32 if getattr(x, "dtype", None) == np.float32 else FLOAT64
        return in_one_precision(as_variable(basic.full((), 0, np.dtype(dtype), first.device)), x)[1]

    return [converted(x) for x in values]
