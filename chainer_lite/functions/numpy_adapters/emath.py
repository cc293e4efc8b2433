"""`numpy.emath`, whose results are complex if any element is outside the real domain."""

from __future__ import annotations

from typing import Any

import numpy as np

from chainer_lite.autograd.batched import Batched
from chainer_lite.autograd.numpy_dispatch import has_fractions, implements, on_arrays
from chainer_lite.autograd.ops.shaping import cast
from chainer_lite.autograd.variable import Variable, as_variable
from chainer_lite.backends.dtypes import is_complex
from chainer_lite.functions.numpy_adapters.operands import as_arrays, together


def _holds_anywhere(condition: Any) -> bool:
    """Under `vmap` the examples share a dtype, so all of them count."""
    mask = as_variable(condition)
    while type(mask._array) is Batched:
        mask = mask._array.stacked
    return bool(on_arrays(np.any, mask))


def _in_domain(x: Variable, is_bounded: bool = False) -> Any:
    """x, as complex numbers if it leaves [0, inf], or [-1, 1] for a bounded domain."""
    if is_complex(x.dtype) or not _holds_anywhere(abs(x) > 1 if is_bounded else x < 0):
        return x
    return cast(x, np.complex64 if x.dtype == np.float32 else np.complex128)


def _add(name: str, is_bounded: bool) -> None:
    @implements(getattr(np.emath, name))
    def adapter(x: Variable) -> Any:
        return getattr(np, name)(_in_domain(x, is_bounded))


for _name in ("sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh"):
    _add(_name, is_bounded=_name.startswith("arc"))


@implements(np.emath.logn)
def _logn(n: Any, x: Any) -> Any:
    pairs = zip(as_arrays(n, x), (n, x), strict=True)
    of_n, of_x = (np.log(_in_domain(together(v)[0] if has_fractions([v]) else y)) for y, v in pairs)
    of_x, of_n = together(of_x, of_n)
    return of_x / of_n


@implements(np.emath.power)
def _power(x: Any, p: Any) -> Any:
    x, p = as_arrays(x, p)
    return np.power(_in_domain(x), p)
