"""The robust losses, and `softplus`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.special

from chainer_lite.autograd.numpy_dispatch import implements
from chainer_lite.autograd.variable import Variable
from chainer_lite.functions.numpy_adapters.operands import together
from chainer_lite.scipy.special.logarithms import expit
from chainer_lite.scipy.special.pointwise import Special, choose, quotient, ufunc


def _if_valid(delta: Variable, slope: Variable) -> Variable:
    """For a negative delta the loss is infinite everywhere."""
    return choose(delta < 0, 0, slope)


ufunc(
    "huber",
    lambda y, delta, r: _if_valid(delta, choose(abs(r) <= delta, 0, abs(r) - delta)),
    lambda y, delta, r: _if_valid(delta, choose(r > delta, delta, choose(r < -delta, -delta, r))),
)

_hypot = Special(
    "hypot", np.hypot, (lambda h, x, y: quotient()(x, h), lambda h, x, y: quotient()(y, h))
)


def _pseudo_huber_by_delta(y: Variable, delta: Variable, r: Variable) -> Variable:
    length = _hypot(delta, r)
    excess = r * quotient()(r, length + delta)  # length - delta, which would cancel
    return _if_valid(delta, excess * quotient()(excess, length))


ufunc(
    "pseudo_huber",
    _pseudo_huber_by_delta,
    lambda y, delta, r: _if_valid(delta, delta * quotient()(r, _hypot(delta, r))),
)

_softplus = Special("scipy.special.softplus", np.logaddexp, (lambda y, x: expit(x),), (0,))

if hasattr(scipy.special, "softplus"):  # since SciPy 1.15

    @implements(scipy.special.softplus)
    def _softplus_of(x: Any) -> Variable:
        return _softplus(*together(x))
