"""Derivatives of the incomplete gamma and beta functions and their logarithms, of any order.

Each function is the mass of a density's lower or upper *tail*. A derivative by the shapes, divided
by that mass, is the tail's mean of a polynomial in the density's statistics. Gauss-Legendre
quadrature gives that mean on the *outer* tail, which does not hold the mode. No term of it
underflows, so the logarithm has derivatives where the mass itself is too small for a float.
"""

from __future__ import annotations

import math

import numpy as np

from chainer_lite.backends.arrays import Array
from chainer_lite.kernels.special import leibniz
from chainer_lite.kernels.special.densities import BY_NAME, Density, Shapes
from chainer_lite.kernels.special.leibniz import Orders
from chainer_lite.kernels.special.pointwise import check_on_cpu, times

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_NEGLIGIBLE = -50  # the logarithm of a share of the density that adds nothing
_CHUNK = 256  # elements at a time, so that memory does not grow with the number of nodes
# Over a long tail, terms of the size `shape ** -order` cancel. This leaves six digits.
_SMALLEST_POWER = 1e-10


def derivative(family: str, is_upper: bool, is_log: bool, orders: Orders, *arrays: Array) -> Array:
    """A derivative of a tail's mass or its logarithm. The arrays are the shapes and then x."""
    density, (*shapes, x) = BY_NAME[family], arrays
    check_on_cpu(f"The derivative of {density.name}", x)
    y = np.full_like(x, np.nan)
    is_valid = np.all([(shape > 0) & (shape < math.inf) for shape in shapes], axis=0)
    for chosen, function in (
        (is_valid & (x > 0) & (x < density.end), _of_log_mass if is_log else _of_mass),
        (is_valid & ((x == 0) | (x == density.end)), _of_log_at_edge if is_log else _at_edge),
    ):
        if chosen.any():
            y[chosen] = function(density, is_upper, orders, _picked(shapes, chosen), x[chosen])
    return y


def _picked(shapes: Shapes, index: Array | slice) -> Shapes:
    return [shape[index] for shape in shapes]


def _by_x(
    density: Density, is_upper: bool, orders: Orders, shapes: Shapes, x: Array, log_level: Array
) -> Array:
    y = density.derivative((*orders[:-1], orders[-1] - 1), shapes, x, log_level)
    return -y if is_upper else y


def _at_edge(density: Density, is_upper: bool, orders: Orders, shapes: Shapes, x: Array) -> Array:
    if not orders[-1]:
        return np.zeros_like(x)
    return np.where(x == math.inf, 0, _by_x(density, is_upper, orders, shapes, x, np.zeros_like(x)))


def _of_log_at_edge(
    density: Density, is_upper: bool, orders: Orders, shapes: Shapes, x: Array
) -> Array:
    is_empty = (x != 0) == is_upper
    if not orders[-1]:
        return np.where(is_empty & (not any(orders)), -math.inf, 0)
    ratios = {each: _at_edge(density, is_upper, each, shapes, x) for each in leibniz.up_to(orders)}
    sign = -1 if is_upper else (-1) ** (orders[-1] - 1)
    steep = math.nan if any(orders[:-1]) else sign * math.inf
    return np.where(is_empty, steep, leibniz.of_log(orders, ratios))


def _of_mass(density: Density, is_upper: bool, orders: Orders, shapes: Shapes, x: Array) -> Array:
    if orders[-1]:
        return _by_x(density, is_upper, orders, shapes, x, density.log(shapes, x))
    outer_is_upper = density.locally(shapes, x)[0] <= 0
    log_width, means = _outer_tail(density, orders[:-1], shapes, x)
    mass = np.exp(density.log(shapes, x) + log_width)
    return np.where(outer_is_upper == is_upper, 1, -1) * times(mass, means[orders[:-1]])


def _of_log_mass(
    density: Density, is_upper: bool, orders: Orders, shapes: Shapes, x: Array
) -> Array:
    is_outer = (density.locally(shapes, x)[0] <= 0) == is_upper
    mass, log_density = density.tails(shapes, x)[is_upper], density.log(shapes, x)
    log_mass = np.log(mass)
    log_hazard = log_density - log_mass
    is_far = is_outer & (mass < 1e-10)
    chosen = is_far | any(orders[:-1])
    log_width, means = _outer_tail(density, orders[:-1], _picked(shapes, chosen), x[chosen])
    log_hazard[is_far] = -log_width[is_far[chosen]]
    if not any(orders):
        return np.where(is_far, log_density - log_hazard, log_mass)
    ratios = {}
    for each in list(leibniz.up_to(orders))[1:]:
        if each[-1]:
            ratios[each] = _by_x(density, is_upper, each, shapes, x, log_hazard)
        else:
            share = np.where(is_outer, 1, -np.exp(log_hazard + log_width))
            ratios[each] = times(share, means[each[:-1]])
    return leibniz.of_log(orders, ratios)


def _outer_tail(
    density: Density, orders: Orders, shapes: Shapes, x: Array
) -> tuple[Array, dict[Orders, Array]]:
    """The logarithm of its mass over the density at x, and the mass's derivatives over the mass."""
    log_width = np.empty_like(x)
    means = {each: np.empty_like(x) for each in leibniz.up_to(orders)}
    for start in range(0, len(x), _CHUNK):
        part = slice(start, start + _CHUNK)
        log_width[part], found = _integrate(density, orders, _picked(shapes, part), x[part])
        for each, mean in found.items():
            means[each][part] = mean
    return log_width, means


def _integrate(
    density: Density, orders: Orders, shapes: Shapes, x: Array
) -> tuple[Array, dict[Orders, Array]]:
    slope, curvature, stretch = density.locally(shapes, x)
    _check_digits(density, orders, shapes, slope)
    unit = np.where(slope <= 0, 1, -1) / (1 + abs(slope) + np.sqrt(curvature))
    reach = np.full_like(x, 4)
    while (is_short := density.moved(shapes, x, unit * reach)[0] > _NEGLIGIBLE).any():
        reach[is_short] *= 2

    # The panels grow geometrically, since a small shape gives the tail two scales.
    span = np.log1p(reach)
    count = math.ceil(span.max() / (0.7 if np.min(shapes) >= 0.5 else 0.25))
    positions = (np.arange(count)[:, None] + (1 + _NODES) / 2).reshape(-1, 1) / count
    steps = np.expm1(positions * span)
    change, statistics = density.moved(shapes, x, unit * steps)
    weights = np.tile(_WEIGHTS / (2 * count), count)[:, None] * (1 + steps) * np.exp(change)
    total = weights.sum(axis=0)

    def score(each: Orders) -> Array:
        constant = density.of_log_constant(each, shapes)
        return constant + statistics[each.index(1)] if sum(each) == 1 else constant

    ratios = leibniz.of_exp(orders, score)
    means = {each: (weights * ratio).sum(axis=0) / total for each, ratio in ratios.items()}
    return np.log(total * span * abs(unit)) + np.log(stretch), means


def _check_digits(density: Density, orders: Orders, shapes: Shapes, slope: Array) -> None:
    # The first shape draws out the lower tail, and the second the upper one.
    for at, (shape, order) in enumerate(zip(shapes, orders, strict=True)):
        is_long = (slope <= 0) == bool(at)
        if np.any(shape ** np.where(is_long, order, max(order - 1, 0)) < _SMALLEST_POWER):
            raise FloatingPointError(
                f"A derivative of order {order} of {density.name} by a shape parameter as small "
                f"as {shape.min():.3g} would be lost to rounding."
            )
