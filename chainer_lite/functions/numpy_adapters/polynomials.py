"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from chainer_lite.autograd.checks import as_integer, check_choice
from chainer_lite.autograd.errors import InvalidType
from chainer_lite.autograd.numpy_dispatch import has_fractions, implements, on_arrays, variables_in
from chainer_lite.autograd.ops.complex_parts import real
from chainer_lite.autograd.ops.shaping import broadcast_to
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.array.joining import concat
from chainer_lite.functions.array.padding import pad
from chainer_lite.functions.math.cumulative import cumprod
from chainer_lite.functions.numpy_adapters.operands import (
    as_arrays,
    constant,
    has_variable,
    in_double,
    require,
    static,
    together,
    with_ndim,
)
from chainer_lite.support.types import AnyFunction

_np: Any = np  # its functions take Variables, which their annotations do not say


def _vector(op: str, x: Variable) -> Variable:
    if x.ndim != 1:
        raise InvalidType(f"{op}: a vector is needed, not an array of shape {x.shape}.")
    return x


def _count(op: str, name: str, value: Any) -> int:
    if (count := as_integer(op, name, value)) < 0:
        raise InvalidType(f"{op}: {name} must not be negative, but is {count}.")
    return count


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Variable:
    p, x = as_arrays(p, x)
    y = broadcast_to(together(x, 0)[1], x.shape)
    for coefficient in p:
        y = y * x + coefficient
    return y


def _termwise(op: str, combine: AnyFunction, a1: Any, a2: Any) -> Any:
    terms = [_vector(op, with_ndim(x, 1)) for x in as_arrays(a1, a2)]
    length = max(map(len, terms))
    return combine(*[pad(x, (length - len(x), 0), "constant") for x in terms])


implements(np.polyadd)(functools.partial(_termwise, "polyadd", operator.add))
implements(np.polysub)(functools.partial(_termwise, "polysub", operator.sub))


@implements(np.polymul)
def _polymul(a1: Any, a2: Any) -> Any:
    factors = []
    for p in (a1, a2):
        if has_variable(p):
            p = together(p)[0] if has_fractions([p]) else p
            p = _vector("polymul", p if p.ndim else p[None])
            require(
                p[: min(len(p) - 1, 1)] != 0,
                "polymul: NumPy drops a leading coefficient of 0, and its derivative with it. "
                "Use np.convolve, which keeps it.",
            )
        else:
            device = next(variables_in([a1, a2])).device
            p = device.send(np.poly1d(static("polymul", "a", p)).coeffs)
        factors.append(p)
    return _np.convolve(*as_arrays(*factors))


@implements(np.polyder)
def _polyder(p: Variable, m: int = 1) -> Variable:
    p = _vector("polyder", p)
    for _ in range(_count("polyder", "m", m)):
        p = in_double(p[:-1]) * p.device.send(np.arange(len(p) - 1, 0, -1))
    return p


@implements(np.polyint)
def _polyint(p: Any, m: int = 1, k: Any = None) -> Variable:
    p, k = as_arrays(p, 0 if k is None else k)
    y, k, m = _vector("polyint", p), with_ndim(k, 1), _count("polyint", "m", m)
    if 1 != len(k) < m:
        raise InvalidType(f"polyint: k must have 1 or at least {m} elements, not {len(k)}.")
    for i in range(m):
        terms = in_double(y) / y.device.send(np.arange(len(y), 0, -1))
        y = concat([terms, in_double(k[i % len(k)][None])], 0)
    return y


@implements(np.poly)
def _poly(seq_of_zeros: Variable) -> Variable:
    is_matrix = seq_of_zeros.ndim == 2
    zeros = _np.linalg.eigvals(seq_of_zeros) if is_matrix else with_ndim(seq_of_zeros, 1)
    p = together(_vector("poly", zeros), 1)[1][None]
    for zero in zeros:
        p = pad(p, (0, 1), "constant") - pad(zero * p, (1, 0), "constant")
    # As in NumPy, zeros in conjugate pairs give real coefficients.
    is_real = p.dtype.kind == "c" and on_arrays(np.poly, zeros).dtype.kind != "c"
    return real(p) if is_real else p


@implements(np.roots)
def _roots(p: Variable) -> Any:
    p = _vector("roots", with_ndim(p, 1))
    if len(p) < 2:
        return in_double(real(p[:0]))
    require(
        p[:: len(p) - 1] != 0,
        "roots: NumPy drops a first or last coefficient of 0, and its derivative with it.",
    )
    shift = together(p, p.device.send(np.eye(len(p) - 2, len(p) - 1, dtype=bool)))[1]
    return _np.linalg.eigvals(concat([-p[None, 1:] / p[0], shift], 0))


@implements(np.vander)
def _vander(x: Variable, N: int | None = None, increasing: bool = False) -> Variable:
    x = in_double(_vector("vander", x))
    count = len(x) if N is None else _count("vander", "N", N)
    factors = broadcast_to(x[:, None], (len(x), max(count - 1, 0)))
    powers = cumprod(pad(factors, ((0, 0), (min(count, 1), 0)), "constant", constant_values=1), 1)
    return powers if increasing else powers[:, ::-1]


@implements(np.polyfit)
def _polyfit(x: Any, y: Any, deg: int, *, w: Any = None, cov: Any = False) -> Any:
    check_choice("polyfit", "cov", cov, False, True, "unscaled")
    x, y, w = as_arrays(x, y, 1 if w is None else w)
    count, tolerance = _count("polyfit", "deg", deg) + 1, x.size * float(np.finfo(x.dtype).eps)
    if y.ndim not in (1, 2) or x.shape != y.shape[:1] or w.shape not in ((), x.shape):
        raise InvalidType(
            "polyfit: x and w must be vectors, and y a vector or a matrix, all of one length "
            f"(x: {x.shape}, y: {y.shape}, w: {w.shape})."
        )
    if cov and x.dtype.kind == "c":
        raise InvalidType("polyfit: `cov` has no rule for complex numbers.")
    if len(x) < count + (cov is True):
        raise InvalidType(f"polyfit: {len(x)} points are too few for the degree {deg}.")
    weights = in_double(w)[..., None]
    design, targets = _vander(x, count) * weights, in_double(y).reshape(len(y), -1) * weights
    scales = constant(np.linalg.norm, design, axis=0)  # they cancel, and help the conditioning
    q, r = _np.linalg.qr(design / scales)
    require(
        constant(np.linalg.cond, r) * tolerance < 1,
        "polyfit: the points do not determine a polynomial of this degree.",
    )
    solution = _np.linalg.solve(r, q.conj().T @ targets) / scales[:, None]
    coefficients = solution.reshape(count, *y.shape[1:])
    if not cov:
        return coefficients
    root = _np.linalg.inv(r) / scales[:, None]
    variance = ((design @ solution - targets) ** 2).sum(0) / max(len(x) - count, 1)
    covariance = (root @ root.T)[..., None] * (1 if cov == "unscaled" else variance)
    return coefficients, covariance if y.ndim == 2 else covariance[..., 0]
