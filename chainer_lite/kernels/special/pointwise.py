"""The kernel that evaluates a special function, and the small ones that SciPy lacks."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from chainer_lite.backends.arrays import Array, array_module, is_gpu_array
from chainer_lite.kernels.registry import PURE, kernel


def _not_on_gpu(name: str) -> NotImplementedError:
    return NotImplementedError(f"{name} has no counterpart in CuPy, so it cannot run on a GPU.")


def check_on_cpu(name: str, x: Array) -> None:
    if is_gpu_array(x):
        raise _not_on_gpu(name)


def library_function(name: str, x: Array) -> Callable[..., Any]:
    """The function of `scipy.special`, or CuPy's if x is on a GPU."""
    if not is_gpu_array(x):
        return getattr(scipy.special, name)
    function = getattr(importlib.import_module("cupyx.scipy.special"), name, None)
    if function is None:
        raise _not_on_gpu(f"scipy.special.{name}")
    return function


@kernel(PURE, "numpy cupy", may_raise=True)
def evaluate(
    function: str | Callable[..., Array], constants: tuple[Any, ...], arrays: tuple[Array, ...]
) -> Array:
    """`function(*constants, *arrays)` in the arrays' dtype. A string names one of SciPy's."""
    xp, dtype = array_module(arrays[0]), np.result_type(*[x.dtype for x in arrays])
    shape = np.broadcast_shapes(*[x.shape for x in arrays])
    with np.errstate(all="ignore"):
        if isinstance(function, str):
            if dtype.kind == "c":
                check_on_cpu(f"scipy.special.{function} of complex numbers", arrays[0])
            y = library_function(function, arrays[0])(*constants, *arrays)
        else:
            wide = [x.astype(np.promote_types(x.dtype, np.float64)) for x in arrays]
            y = function(*constants, *[xp.broadcast_to(x, shape).ravel() for x in wide])
        return xp.asarray(y).astype(dtype, order="C", copy=False).reshape(shape)


@kernel(PURE, "numpy cupy", may_raise=True)
def along_axes(name: str, axes: tuple[int, ...], x: Array) -> Array:
    """SciPy's `softmax` or `log_softmax`."""
    with np.errstate(all="ignore"):
        return array_module(x).asarray(library_function(name, x)(x, axis=axes), order="C")


@kernel(PURE, "numpy cupy", may_raise=True)
def logsumexp(axes: tuple[int, ...], a: Array, b: Array | None) -> tuple[Array, Array]:
    """The logarithm of the sum's size, and its sign."""
    xp = array_module(a)
    with np.errstate(all="ignore"):
        y, sign = library_function("logsumexp", a)(a, axis=axes, b=b, return_sign=True)
    return xp.array(y, a.dtype, order="C"), xp.array(sign, a.dtype, order="C")


# The functions below take flat arrays of one length, in double precision.


def second(first: Array, chosen: Array) -> Array:
    return chosen.copy()


def times(weight: Array, x: Array) -> Array:
    """The product, in which a weight of 0 cancels an infinite x."""
    return array_module(x).where(weight == 0, 0, weight * x)


def weighted_exp(weight: Array, x: Array) -> Array:
    return times(weight, np.exp(x))


def quotient(power: int, x: Array, y: Array) -> Array:
    """`x / y ** power`, which is 0 wherever x is."""
    result = x
    for _ in range(power):
        result = result / y
    return array_module(x).where(x == 0, 0, result)


def polygamma(order: int, x: Array) -> Array:
    if order == 0:
        return library_function("psi", x)(x)
    return (-1.0) ** (order + 1) * math.factorial(order) * library_function("zeta", x)(order + 1, x)


_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def polygamma_step(order: int, x: Array, step: Array) -> Array:
    """`polygamma(x + step) - polygamma(x)`. Over a short step it integrates, not to cancel."""
    y = polygamma(order, x + step) - polygamma(order, x)
    is_short = abs(step) < 0.02 * x
    x, half = x[is_short], step[is_short] / 2
    y[is_short] = half * sum(
        weight * polygamma(order + 1, x + half * (1 + node))
        for node, weight in zip(_NODES.tolist(), _WEIGHTS.tolist(), strict=True)
    )
    return y


def legendre(order: int, n: Array, x: Array) -> Array:
    """A derivative of Legendre's polynomial of degree n."""
    check_on_cpu("scipy.special.eval_legendre", x)
    if np.any(n != np.round(n)):
        raise ValueError("eval_legendre: a derivative needs a degree n that is a whole number.")
    degree = np.where(n < 0, -n - 1, n).astype(np.long)
    if order == 0:
        return scipy.special.eval_legendre(degree, x)
    lowered = scipy.special.eval_gegenbauer(np.maximum(degree - order, 0), order + 0.5, x)
    return np.where(degree < order, 0, math.prod(range(1, 2 * order, 2)) * lowered)


def faddeeva(order: int, z: Array) -> Array:
    """A derivative of `wofz`, of order 1 or more."""
    check_on_cpu("scipy.special.wofz", z)

    def by_recurrence(value: Array, source: complex) -> Array:
        before, y = value, source - 2 * z * value
        for n in range(1, order):
            before, y = y, -2 * (z * y + n * before)
        return y

    # Far from 0 the recurrence cancels, and the asymptotic series is exact.
    term = 1j / math.sqrt(math.pi) * math.factorial(order) * (-1 / z) ** order / z
    series = term
    for k in range(1, 30):
        term = term * ((2 * k + order) * (2 * k + order - 1) / (4 * k)) / z / z
        series = series + term
    bell = np.where(z.imag > 0, 0, np.where(z.imag < 0, 2, 1) * np.exp(-z * z))
    near = by_recurrence(scipy.special.wofz(z), 2j / math.sqrt(math.pi))
    return np.where(abs(z) < 7, near, series + by_recurrence(bell, 0))


def voigt(by_x: int, by_gamma: int, x: Array, sigma: Array, gamma: Array) -> Array:
    """A derivative of `voigt_profile`, of order 1 or more."""
    order, z, width = by_x + by_gamma, x + 1j * gamma, sigma * math.sqrt(2)
    general = faddeeva(order, z / width) / (math.sqrt(math.pi) * width ** (order + 1))
    lorentzian = 1j / math.pi * math.factorial(order) * (-1 / z) ** order / z
    return (1j**by_gamma * np.where(width <= 1e-9 * abs(z), lorentzian, general)).real
