"""Functions through which no gradient passes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from chainer_lite.autograd.numpy_dispatch import (
    as_constant,
    has_no_gradient,
    implements,
    on_arrays,
)
from chainer_lite.autograd.variable import Variable
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.functions.numpy_adapters import complex_numbers
from chainer_lite.support.types import AnyFunction

has_no_gradient(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj)
has_no_gradient(np.shares_memory, np.may_share_memory)
has_no_gradient(np.zeros_like, np.ones_like, np.empty_like)
has_no_gradient(np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf, np.signbit)
has_no_gradient(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
has_no_gradient(np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.any, np.all)
has_no_gradient(np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isin)
has_no_gradient(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition)
has_no_gradient(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero)
has_no_gradient(np.lexsort, np.spacing, np.can_cast, np.common_type)
has_no_gradient(np.searchsorted, np.digitize, np.linalg.matrix_rank)
has_no_gradient(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)


def _stepwise(function: AnyFunction, x: Variable) -> Any:
    """Step functions give Variables, as `functions.floor` does."""
    return as_constant(on_arrays(function, x))


for _step in (np.floor, np.ceil, np.trunc, np.rint):
    implements(_step)(functools.partial(_stepwise, _step))
if hasattr(np, "fix"):  # deprecated since NumPy 2.5
    implements(np.fix)(functools.partial(_stepwise, np.trunc))


@implements(np.sign)
def _sign(x: Variable) -> Any:
    return complex_numbers.sign(x) if is_complex(x.dtype) else _stepwise(np.sign, x)


@implements(np.round, np.around)
def _round(a: Variable, decimals: int = 0) -> Any:
    return as_constant(on_arrays(np.round, a, decimals))
