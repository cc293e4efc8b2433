"""The regularized incomplete gamma and beta functions, their logarithms and their inverses."""

from __future__ import annotations

import functools
from typing import NamedTuple

from chainer_lite.autograd.variable import Variable
from chainer_lite.kernels.special import tails
from chainer_lite.kernels.special.leibniz import Orders
from chainer_lite.scipy.special.pointwise import Special, quotient, reciprocal, ufunc


def _partial(
    family: str, is_upper: bool, is_log: bool, orders: Orders, y: Variable, *inputs: Variable
) -> Variable:
    return _derivative(family, is_upper, is_log, orders)(*inputs)


@functools.cache
def _derivative(family: str, is_upper: bool, is_log: bool, orders: Orders) -> Special:
    higher = [(*orders[:at], n + 1, *orders[at + 1 :]) for at, n in enumerate(orders)]
    partials = [functools.partial(_partial, family, is_upper, is_log, each) for each in higher]
    constants = (family, is_upper, is_log, orders)
    return Special(f"The incomplete {family} function", tails.derivative, (*partials,), constants)


class Tail(NamedTuple):
    """Functions of the shape parameters and then x, about the mass on one side of x."""

    mass: Special
    log_mass: Special  # it has derivatives where the mass underflows
    slope: Special  # of the mass, by x
    inverse: Special


def _tail(family: str, shape_count: int, name: str, is_upper: bool) -> Tail:
    none = (0,) * (shape_count + 1)
    *by_shapes, slope = [
        _derivative(family, is_upper, False, (*none[:at], 1, *none[at + 1 :]))
        for at in range(len(none))
    ]

    # The implicit function theorem gives those of the inverse.
    def by_shape(derivative: Special, x: Variable, *inputs: Variable) -> Variable:
        return -quotient()(derivative(*inputs[:-1], x), slope(*inputs[:-1], x))

    def by_mass(x: Variable, *inputs: Variable) -> Variable:
        return reciprocal(slope(*inputs[:-1], x))

    return Tail(
        ufunc(name, *_derivative(family, is_upper, False, none).partials),
        _derivative(family, is_upper, True, none),
        slope,
        ufunc(f"{name}inv", *[functools.partial(by_shape, each) for each in by_shapes], by_mass),
    )


lower_gamma = _tail("gamma", 1, "gammainc", is_upper=False)
upper_gamma = _tail("gamma", 1, "gammaincc", is_upper=True)
lower_beta = _tail("beta", 2, "betainc", is_upper=False)
upper_beta = _tail("beta", 2, "betaincc", is_upper=True)
